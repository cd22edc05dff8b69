"""From tensors to launches on the current stream."""

from collections.abc import Hashable, Sequence
from contextvars import ContextVar

import torch
from torch import Tensor

from .. import _native
from ._arguments import TABLE_TYPES

# Each `prepare` that this thread is inside has a list here, to which forward passes add their choices.
recordings: ContextVar[tuple[list[_native.Choice], ...]] = ContextVar("recordings", default=())

# Stands for a tensor that a prepared backward pass will have: never read, and aligned as PyTorch's are.
FUTURE_TENSOR = 256

Shapes = Sequence[tuple[int, ...]]

# The fields that every argument struct starts with.
Head = tuple[int, int, int, int, int, int]


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def with_row_stride(matrix: Tensor) -> tuple[Tensor, int]:
    """The matrix itself if its rows are dense and apart, or else a copy. Stride 0 means contiguous."""
    if matrix.is_contiguous():
        return matrix, 0
    row_stride, column_stride = matrix.stride()
    if column_stride == 1 and matrix.shape[1] <= row_stride < 1 << 30:
        return matrix, row_stride
    return matrix.contiguous(), 0


def as_rows(tensor: Tensor) -> tuple[Tensor, int]:
    """`with_row_stride` for a tensor of any shape, whose last axis is the row."""
    return (tensor, 0) if tensor.is_contiguous() else with_row_stride(tensor.reshape(-1, tensor.shape[-1]))


def stream_of(ordinal: int) -> int:
    return 0 if ordinal < 0 else torch._C._cuda_getCurrentRawStream(ordinal)


def head_for(indices: Tensor, table: Tensor, deterministic: bool, accumulate: bool = False) -> Head:
    ordinal = indices.get_device()
    return (
        ordinal,
        TABLE_TYPES[table.dtype],
        indices.dtype is torch.int64,
        accumulate,
        deterministic or torch._C._get_deterministic_algorithms(),
        stream_of(ordinal),
    )


def launch(
    operation: _native.Operation,
    direction: int,
    head: Head,
    indices: Tensor,
    shape: Hashable,
    tail: _native.Tail,
) -> None:
    """`shape` is what else selects the kernels. It only saves asking for the workspace size."""
    rows, max_active = indices.shape
    key = (operation, direction, head[:5], (rows - 1).bit_length(), max_active, shape)
    launch_by_key(operation, direction, head, indices, key, tail)


def launch_by_key(
    operation: _native.Operation,
    direction: int,
    head: Head,
    indices: Tensor,
    key: Hashable,
    tail: _native.Tail,
) -> None:
    """`key` is all that selects the kernels."""
    size = _native.known_workspace(key)
    while True:
        if size is None or recordings.get():
            choice = operation.prepare(direction, head, tail, key)
            size = choice.workspace_bytes
            for recording in recordings.get():
                recording.append(choice)
        workspace = indices.new_empty(size, dtype=torch.uint8) if size else None
        if operation.launch(direction, head, address(workspace), size, tail):
            return
        size = None


def prepare_backward(operation: _native.Operation, head: Head, tail: _native.Tail) -> None:
    choice = operation.prepare(_native.BACKWARD, head, tail, None)
    for recording in recordings.get():
        recording.append(choice)


def table_shapes(inputs: int, width: int, has_bias: bool) -> Shapes:
    """An op cannot return None, so a layer without a bias gets an empty gradient."""
    return (inputs, width), (width if has_bias else 0,)


def table_gradients(like: Tensor, shapes: Shapes) -> tuple[Tensor, Tensor]:
    return like.new_empty(shapes[0]), like.new_empty(shapes[1])
