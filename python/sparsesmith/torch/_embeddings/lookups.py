"""What the embedding operations share: PyTorch's options, and a lookup's shapes."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from ... import _layouts, _native
from ..._layouts import DENSE_GRADIENT, MEAN, NO_GRADIENT, NO_POOLING, SPARSE_GRADIENT, SUM
from ..._messages import say_once
from .._core import arguments
from .._core.arguments import FLOATS, INDICES
from .._core.launch import Launcher, address, bucket_of, dense

# An op's flag for a frozen table whose gradient would be sparse, were it trained. The C interface lacks it.
FROZEN_SPARSE = 3
NO_PADDING = -1

_NATIVE = _native.Operation("embedding")


def pooling_of(mode: str) -> int:
    if mode == "max":
        raise NotImplementedError("only EmbeddingBag and embedding_bag have mode='max'")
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
        return SPARSE_GRADIENT if sparse else DENSE_GRADIENT
    return FROZEN_SPARSE if sparse else NO_GRADIENT


def gradient_now(weight: Tensor, flag: int) -> int:
    """The same, from the flag that an op was given."""
    return gradient_of(weight, flag in (SPARSE_GRADIENT, FROZEN_SPARSE))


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


class Indexing(Protocol):
    """The inputs that say which rows a lookup takes."""

    @property
    def indices(self) -> Tensor: ...
    @property
    def offsets(self) -> Tensor | None: ...
    @property
    def per_sample_weights(self) -> Tensor | None: ...
    @property
    def pooling(self) -> int: ...
    @property
    def include_last_offset(self) -> bool: ...
    @property
    def padding_idx(self) -> int: ...


def require_lookup(given: Indexing, device: torch.device) -> None:
    indices, offsets = given.indices, given.offsets
    arguments.require_like("indices", indices, INDICES, device)
    arguments.require_shape("per_sample_weights", given.per_sample_weights, FLOATS, device, indices.shape)
    if offsets is None:
        if given.pooling != NO_POOLING and indices.dim() != 2:
            raise ValueError(f"without offsets, indices must be [bags, length], not {list(indices.shape)}")
        return
    if given.pooling == NO_POOLING:
        raise ValueError("offsets needs a mode, 'sum' or 'mean'")
    arguments.require_like("offsets", offsets, (indices.dtype,), device)
    if indices.dim() != 1 or offsets.dim() != 1:
        raise ValueError(
            f"indices and offsets must both be flat, not {list(indices.shape)} and {list(offsets.shape)}"
        )
    if given.include_last_offset and offsets.shape[0] == 0:
        raise ValueError("offsets is empty, but include_last_offset needs the end of the last bag")


def batch_shape(given: Indexing) -> tuple[int, ...]:
    """The output's shape without its last axis."""
    if given.offsets is not None:
        return (given.offsets.shape[0] - (1 if given.include_last_offset else 0),)
    return given.indices.shape if given.pooling == NO_POOLING else given.indices.shape[:1]


class Lookup(Launcher):
    """The launcher of one pass of a lookup. `shape` is that of its output."""

    def __init__(
        self,
        direction: int,
        given: Indexing,
        table: Sequence[int],
        dtype: torch.dtype,
        gradient: int = NO_GRADIENT,
        weights_gradient: bool = False,
    ) -> None:
        inputs, width = table
        batch, has_offsets = batch_shape(given), given.offsets is not None
        self.shape, rows = (*batch, width), math.prod(batch)
        self.entries = given.indices.numel() if rows else 0
        options = {
            "inputs": inputs,
            "width": width,
            "pooling": given.pooling,
            "gradient": native_gradient(gradient),
            "weights_gradient": weights_gradient,
            "include_last_offset": given.include_last_offset and has_offsets,
            "has_padding_idx": given.padding_idx != NO_PADDING,
            "padding_idx": given.padding_idx,
        }
        template = _native.sized(_layouts.EmbeddingArgs, rows=rows, entries=self.entries, **options)
        buckets = (bucket_of(rows), bucket_of(-(-self.entries // (rows or 1))))
        selectors = (buckets, *options.values(), has_offsets, given.per_sample_weights is None)
        super().__init__(_NATIVE, direction, template, given.indices, dtype, selectors)

    def args_for(self, given: Indexing) -> tuple[Any, object]:
        """Gives a struct with the indices set, and the tensors that must outlive the call that takes it."""
        args, indices = self.new_args(), given.indices.contiguous()
        args.indices = indices.data_ptr()
        if given.offsets is None and given.per_sample_weights is None:
            return args, indices
        offsets, values = dense(given.offsets), dense(given.per_sample_weights)
        args.offsets, args.per_sample_weights = address(offsets), address(values)
        return args, (indices, offsets, values)
