"""What the embedding operations share: PyTorch's options, a lookup's shapes, and the table's gradient."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from .. import _native
from . import _arguments as arguments
from ._arguments import FLOATS, INDICES, TABLE_TYPES
from ._launch import Head, address, is_plain_eager

NO_POOLING, SUM, MEAN = 0, 1, 2
DENSE, SPARSE, NO_GRADIENT = 0, 1, 2
NO_PADDING = -1


def refuse_options(max_norm: float | None, scale_grad_by_freq: bool) -> None:
    if max_norm is not None:
        raise NotImplementedError("sparsesmith's embeddings have no max_norm")
    if scale_grad_by_freq:
        raise NotImplementedError("sparsesmith's embeddings have no scale_grad_by_freq")


def pooling_of(mode: str) -> int:
    if mode == "max":
        raise NotImplementedError("sparsesmith's bags have no mode='max'")
    if mode not in ("sum", "mean"):
        raise ValueError(f"mode is {mode!r}; use 'sum' or 'mean'")
    return SUM if mode == "sum" else MEAN


def padding_row(padding_idx: int | None, table_shape: tuple[int, ...]) -> int:
    if padding_idx is None:
        return NO_PADDING
    row, inputs = operator.index(padding_idx), table_shape[0] if table_shape else 0
    if not -inputs <= row < inputs:
        raise ValueError(f"padding_idx is {row}, but the table has {inputs} rows")
    return row + inputs if row < 0 else row


def gradient_of(weight: Tensor, sparse: bool) -> int:
    """It ignores `torch.no_grad`, so that validation runs the kernels that were tuned for training."""
    return NO_GRADIENT if not weight.requires_grad else SPARSE if sparse else DENSE


def needs_pytorch(trained: Tensor) -> bool:
    """Whether determinism is asked for where the last bits of this tensor's gradient would vary."""
    return torch.are_deterministic_algorithms_enabled() and trained.is_cuda and trained.requires_grad


def bag_inputs(
    indices: Tensor, offsets: Tensor | None, per_sample_weights: Tensor | None, pooling: int
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """With one integer type and float32 weights."""
    arguments.require_tensors(indices=indices, offsets=offsets, per_sample_weights=per_sample_weights)
    if indices.is_nested:
        raise NotImplementedError("indices is a nested tensor; pass its values and offsets")
    if per_sample_weights is not None:
        if pooling != SUM:
            raise NotImplementedError("per_sample_weights needs mode='sum'")
        per_sample_weights = arguments.widened(per_sample_weights)
    if offsets is not None and {indices.dtype, offsets.dtype} == set(INDICES):
        indices, offsets = indices.long(), offsets.long()
    return indices, offsets, per_sample_weights


def require_lookup(
    indices: Tensor,
    offsets: Tensor | None,
    values: Tensor | None,
    device: torch.device,
    pooling: int,
    include_last_offset: bool,
) -> None:
    arguments.require_like("indices", indices, INDICES, device)
    arguments.require_shape("per_sample_weights", values, FLOATS, device, indices.shape)
    if offsets is None:
        if pooling != NO_POOLING and indices.dim() != 2:
            raise ValueError(f"without offsets, indices must be [bags, length], not {list(indices.shape)}")
        return
    if pooling == NO_POOLING:
        raise ValueError("offsets needs a mode, 'sum' or 'mean'")
    arguments.require_like("offsets", offsets, (indices.dtype,), device)
    if indices.dim() != 1 or offsets.dim() != 1:
        raise ValueError(
            f"indices and offsets must both be flat, not {list(indices.shape)} and {list(offsets.shape)}"
        )
    if include_last_offset and offsets.shape[0] == 0:
        raise ValueError("offsets is empty, but include_last_offset needs the end of the last bag")


def batch_shape(
    indices: Tensor, offsets: Tensor | None, pooling: int, include_last_offset: bool
) -> tuple[int, ...]:
    """The output's shape without its last axis."""
    if offsets is not None:
        return (offsets.shape[0] - (1 if include_last_offset else 0),)
    return indices.shape if pooling == NO_POOLING else indices.shape[:1]


def head_for(ordinal: int, indices: Tensor, dtype: torch.dtype) -> Head:
    stream = 0 if ordinal < 0 else torch._C._cuda_getCurrentRawStream(ordinal)
    return ordinal, TABLE_TYPES[dtype], indices.dtype is torch.int64, False, False, stream


def fields(
    indices: Tensor,
    offsets: Tensor | None,
    values: Tensor | None,
    inputs: int,
    width: int,
    pooling: int,
    include_last_offset: bool,
    padding: int,
    gradient: int = NO_GRADIENT,
    values_gradient: bool = False,
) -> tuple[int, ...]:
    """Those of sparsesmith_embedding_args from `saved` to `per_sample_weights`, for contiguous tensors."""
    rows = math.prod(batch_shape(indices, offsets, pooling, include_last_offset))
    shape = (rows, indices.numel() if rows else 0, inputs, width)
    options = (pooling, gradient, values_gradient, include_last_offset and offsets is not None)
    return (
        0,
        0,
        *shape,
        *options,
        padding >= 0,
        padding,
        indices.data_ptr(),
        address(offsets),
        address(values),
    )


def applier(op: Callable[..., Tensor], eagerly: Callable[..., tuple[Tensor]]) -> Callable[..., Tensor]:
    """Gives a function of the gradient's kind and the op's arguments, of which four tensors come first."""

    def apply(*inputs: Any) -> Tensor:
        return eagerly(*inputs)[0] if is_plain_eager(*inputs[:4]) else op(*inputs)

    # torch.compile cannot trace a sparse gradient.
    untraced = _disable_dynamo(apply)
    return lambda gradient, *inputs: (untraced if gradient == SPARSE else apply)(*inputs)


class TableGradient:
    """Where a backward pass writes the table's gradient. `fields` is `grad_weight` and the next three."""

    def __init__(self, grad_out: Tensor, inputs: int, width: int, kind: int, entries: int) -> None:
        if kind != NO_GRADIENT and grad_out.is_cuda and torch._C._get_deterministic_algorithms():
            raise RuntimeError("torch.use_deterministic_algorithms must be set before an embedding's forward")
        self._shape, self._rows = (inputs, width), None
        if kind != SPARSE:
            self._values = grad_out.new_empty((inputs if kind == DENSE else 0, width))
            self.fields = (self._values.data_ptr(), 0, 0, 0)
            return
        if torch.is_grad_enabled():
            raise NotImplementedError("sparsesmith's operations have no second derivative")
        if grad_out.is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("sparse=True waits to learn the gradient's size, which a CUDA graph cannot")
        room = min(inputs, entries)
        self._values = grad_out.new_empty((room, width))
        self._rows = grad_out.new_empty(room + 1, dtype=torch.int64)
        self.fields = (self._values.data_ptr(), 0, self._rows.data_ptr(), self._rows.data_ptr() + 8 * room)

    def result(self) -> Tensor:
        """Empty where none was wanted. A sparse one waits for the stream."""
        if self._rows is None:
            return self._values
        count = int(self._rows[-1])
        _native.check(self._rows.get_device())
        rows, values = self._rows[None, :count], self._values[:count]
        form = {
            "dtype": values.dtype,
            "layout": torch.sparse_coo,
            "device": values.device,
            "is_coalesced": True,
        }
        # torch.sparse_coo_tensor would warn about invariant checks, even when told to skip them.
        gradient: Tensor = torch.ops.aten._sparse_coo_tensor_with_dims_and_tensors(
            1, 1, self._shape, rows, values, **form
        )
        return gradient
