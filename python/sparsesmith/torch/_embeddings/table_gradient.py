"""An embedding table's gradient: dense, sparse or none."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import _native
from ... import _torch_private as private
from ..._layouts import DENSE_GRADIENT, NO_GRADIENT, SPARSE_GRADIENT

_outside_graphs: Callable[..., Tensor] = private.never_traced(lambda op, inputs: op(inputs))


def look_up(op: Callable[..., Tensor], inputs: Any) -> Tensor:
    """torch.compile cannot trace a sparse gradient."""
    if inputs.gradient == SPARSE_GRADIENT and torch.compiler.is_compiling():
        return _outside_graphs(op, inputs)
    return op(inputs)


class _RowCounts(threading.local):
    """A sparse gradient's size goes straight to host memory, where reading it takes no copy."""

    def __init__(self) -> None:
        self._places: dict[bool, tuple[Tensor, ctypes.c_int64]] = {}

    def place_for(self, like: Tensor) -> ctypes.c_int64:
        if like.is_cuda not in self._places:
            memory = torch.empty(1, dtype=torch.int64, device="cpu", pin_memory=like.is_cuda)
            self._places[like.is_cuda] = memory, ctypes.c_int64.from_address(memory.data_ptr())
        return self._places[like.is_cuda][1]


_row_counts = _RowCounts()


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
    values, rows = grad_out.new_empty(room, width), grad_out.new_empty(room, dtype=torch.int64)
    args.grad_weight, args.grad_rows, args.grad_row_count = (
        values.data_ptr(),
        rows.data_ptr(),
        ctypes.addressof(_row_counts.place_for(values)),
    )
    return values, rows, inputs


def finish(allocated: Tensor | tuple[Tensor, Tensor, int], ctx: Any = None) -> Tensor:
    """Gives the gradient, which is empty where none was wanted. A sparse one waits for the stream. `ctx` is
    the node that will return it, if its first input is the table."""
    if not isinstance(allocated, tuple):
        return allocated
    values, rows, inputs = allocated
    if ctx is not None:
        _keep_coalesced(ctx, rows)
    if values.is_cuda:
        torch.accelerator.current_stream(values.get_device()).synchronize()
    count, width = _row_counts.place_for(values).value, values.shape[1]
    _native.check_thread(rows.get_device())
    return private.coalesced_sparse(rows.resize_(1, count), values.resize_(count, width), (inputs, width))


def _keep_coalesced(ctx: Any, rows: Tensor) -> None:
    """Autograd drops the mark as it stores a gradient, and an optimizer would then sort the rows again. So
    the mark is put back after the backward pass, if the table's `grad` still has these very rows."""
    table = getattr(ctx.next_functions[0][0], "variable", None)
    if table is None or table.grad is not None:
        return

    def mark() -> None:
        stored = table.grad
        if stored is not None and stored.is_sparse and private.sparse_rows(stored).is_set_to(rows):
            private.mark_coalesced(stored)

    private.after_backward(mark)
