"""An embedding table's gradient: dense, sparse or none."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from .. import _native
from ._lookups import DENSE, NO_GRADIENT, SPARSE

# torch.compile cannot trace a sparse gradient, so such a call goes through this.
untraced: Callable[..., Tensor] = _disable_dynamo(lambda function, *inputs: function(*inputs))


def allocate(
    grad_out: Tensor, inputs: int, width: int, kind: int, entries: int
) -> tuple[Any, tuple[int, ...]]:
    """What `finish` takes, and the struct fields from `grad_weight` to `grad_row_count`."""
    if kind != NO_GRADIENT and torch._C._get_deterministic_algorithms() and grad_out.is_cuda:
        raise RuntimeError("torch.use_deterministic_algorithms must be set before an embedding's forward")
    if kind != SPARSE:
        values = grad_out.new_empty(inputs if kind == DENSE else 0, width)
        return values, (values.data_ptr(), 0, 0, 0)
    if grad_out.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("sparse=True waits to learn the gradient's size, which a CUDA graph cannot")
    room = min(inputs, entries)
    values, rows = grad_out.new_empty(room, width), grad_out.new_empty(room + 1, dtype=torch.int64)
    return (values, rows, inputs), (values.data_ptr(), 0, rows.data_ptr(), rows.data_ptr() + 8 * room)


def finish(allocated: Tensor | tuple[Tensor, Tensor, int]) -> Tensor:
    """Empty where none was wanted. A sparse one waits for the stream."""
    if not isinstance(allocated, tuple):
        return allocated
    values, rows, inputs = allocated
    count, shape = int(rows[-1]), (inputs, values.shape[1])
    _native.check_thread(rows.get_device())
    form = {"dtype": values.dtype, "layout": torch.sparse_coo, "device": values.device, "is_coalesced": True}
    # torch.sparse_coo_tensor would warn about invariant checks, even when told to skip them.
    build = torch.ops.aten._sparse_coo_tensor_with_dims_and_tensors
    gradient: Tensor = build(1, 1, shape, rows[None, :count], values[:count], **form)
    return gradient
