"""An embedding table's gradient: dense, sparse or none."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import _native
from ... import _torch_private as private
from ..._layouts import DENSE_GRADIENT, NO_GRADIENT, SPARSE_GRADIENT

# torch.compile cannot trace a sparse gradient, so such a call goes through this.
untraced: Callable[..., Tensor] = private.never_traced(lambda op, inputs: op(inputs))


def allocate(args: Any, grad_out: Tensor, entries: int) -> Tensor | tuple[Tensor, Tensor, int]:
    """Points the struct at room for the gradient that it asks for, and gives what `finish` takes."""
    inputs, width, kind = args.inputs, args.width, args.gradient
    if kind != NO_GRADIENT and torch.are_deterministic_algorithms_enabled() and grad_out.is_cuda:
        raise RuntimeError("torch.use_deterministic_algorithms must be set before an embedding's forward")
    if kind != SPARSE_GRADIENT:
        values = grad_out.new_empty(inputs if kind == DENSE_GRADIENT else 0, width)
        args.grad_weight = values.data_ptr()
        return values
    if grad_out.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("sparse=True waits to learn the gradient's size, which a CUDA graph cannot")
    room = min(inputs, entries)
    values, rows = grad_out.new_empty(room, width), grad_out.new_empty(room + 1, dtype=torch.int64)
    args.grad_weight, args.grad_rows, args.grad_row_count = (
        values.data_ptr(),
        rows.data_ptr(),
        rows.data_ptr() + 8 * room,
    )
    return values, rows, inputs


def finish(allocated: Tensor | tuple[Tensor, Tensor, int]) -> Tensor:
    """Gives the gradient, which is empty where none was wanted. A sparse one waits for the stream."""
    if not isinstance(allocated, tuple):
        return allocated
    values, rows, inputs = allocated
    count, shape = int(rows[-1]), (inputs, values.shape[1])
    _native.check_thread(rows.get_device())
    return private.coalesced_sparse(rows[None, :count], values[:count], shape)


def kept_coalesced(ctx: Any, gradient: Tensor | None) -> Tensor | None:
    """Autograd drops the mark as it stores a gradient, and an optimizer would then sort the rows again. So
    the mark is put back after the backward pass, if the table's `grad` still has these very rows."""
    table = getattr(ctx.next_functions[0][0], "variable", None)
    if gradient is None or table is None or table.grad is not None:
        return gradient
    rows = private.sparse_rows(gradient).detach()

    def mark() -> None:
        stored = table.grad
        if stored is not None and stored.is_sparse and private.sparse_rows(stored).is_set_to(rows):
            private.mark_coalesced(stored)

    private.after_backward(mark)
    return gradient
