"""What the embedding operations share: PyTorch's options, and a lookup's shapes."""

import math
import operator

import torch
from torch import Tensor

from .. import _native
from .._native import BACKWARD, FORWARD
from . import _arguments as arguments
from ._arguments import FLOATS, INDICES, TABLE_TYPES
from ._fallbacks import say_once
from ._launch import Head, address, dense, launch_by_key, stream_of

NO_POOLING, SUM, MEAN = 0, 1, 2
DENSE, SPARSE, NO_GRADIENT = 0, 1, 2
# An op's flag for a frozen table whose gradient would be sparse, were it trained. The C interface lacks it.
FROZEN_SPARSE = 3
NO_PADDING = -1

# Its shape, type and device.
Table = tuple[tuple[int, ...], torch.dtype, torch.device]
# The pooling, include_last_offset, the padding row, the table's gradient, and whether values get one.
Options = tuple[int, bool, int, int, bool]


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
    if weight.requires_grad:
        return SPARSE if sparse else DENSE
    return FROZEN_SPARSE if sparse else NO_GRADIENT


def gradient_now(weight: Tensor, flag: int) -> int:
    """The same, from the flag that an op was given."""
    return gradient_of(weight, flag in (SPARSE, FROZEN_SPARSE))


def native_gradient(flag: int) -> int:
    return NO_GRADIENT if flag == FROZEN_SPARSE else flag


def needs_pytorch(trained: Tensor) -> bool:
    """Whether determinism is asked for where the last bits of this tensor's gradient would vary."""
    if not (torch.are_deterministic_algorithms_enabled() and trained.is_cuda and trained.requires_grad):
        return False
    say_once(
        "deterministic mode is on, so embedding tables that are trained on a GPU use PyTorch's operators"
    )
    return True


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


def fixed_head(indices: Tensor, dtype: torch.dtype) -> tuple[int, int, int, int, int]:
    """A Head without its stream. Embeddings neither accumulate nor have deterministic kernels."""
    return indices.get_device(), TABLE_TYPES[dtype], indices.dtype is torch.int64, False, False


class Lookup:
    """All that follows from a lookup's shapes and options. The host's time can exceed the kernels', so it is
    worked out, and checked, through `check_once`."""

    def __init__(
        self, indices: Tensor, offsets: Tensor | None, values: Tensor | None, table: Table, options: Options
    ) -> None:
        shape, dtype, device = table
        self.inputs, self.width = shape
        pooling, last, padding, gradient, self.values_gradient = options
        self.gradient = native_gradient(gradient)
        require_lookup(indices, offsets, values, device, pooling, last)
        batch = batch_shape(indices, offsets, pooling, last)
        self.shape, rows = (*batch, self.width), math.prod(batch)
        self.entries, self._head = indices.numel() if rows else 0, fixed_head(indices, dtype)
        kinds = (pooling, self.gradient, self.values_gradient, last and offsets is not None)
        sizes = (rows, self.entries, self.inputs, self.width)
        self._fields = _native.EMBEDDING_SHAPE.pack(0, 0, *sizes, *kinds, padding >= 0, padding)
        buckets = ((rows - 1).bit_length(), ((self.entries - 1) // (rows or 1)).bit_length())
        key = (self._head, buckets, table, kinds, offsets is None, values is None)
        self._keys = (hash((FORWARD, key)), hash((BACKWARD, key)))

    def head(self) -> Head:
        return *self._head, stream_of(self._head[0])

    def tail(
        self, indices: Tensor, offsets: Tensor | None, values: Tensor | None, *rest: int
    ) -> _native.Tail:
        """The tensors are contiguous. `rest` is the fields from `weight` on."""
        return self._fields, indices.data_ptr(), address(offsets), address(values), *rest

    def launch(
        self, direction: int, indices: Tensor, offsets: Tensor | None, values: Tensor | None, *rest: int
    ) -> None:
        indices, offsets, values = indices.contiguous(), dense(offsets), dense(values)
        tail = self.tail(indices, offsets, values, *rest)
        launch_by_key(_native.EMBEDDING, direction, self.head(), indices, self._keys[direction], tail)
