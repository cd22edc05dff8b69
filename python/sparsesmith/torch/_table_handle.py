"""The owner of a sparsesmith_served_table, and the op that finds it by number."""

import contextlib
import ctypes
import os
import secrets
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._native import EMBEDDING
from . import _arguments as arguments
from . import _lookups, _ops
from ._eager import check_once
from ._launch import dense
from ._lookups import Lookup

_handles: "weakref.WeakValueDictionary[int, Handle]" = weakref.WeakValueDictionary()
_unwanted: list[ctypes.c_void_p] = []


def _release(table: ctypes.c_void_p, owner: int) -> None:
    """Freeing waits for the GPU, which would spoil a capture; the next release then does it."""
    if os.getpid() != owner:
        return
    _unwanted.append(table)
    if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
        with contextlib.suppress(IndexError):  # Another thread may take the last one.
            while True:
                _native.destroy_table(_unwanted.pop())


def packed(
    lookup: Lookup,
    indices: Tensor,
    offsets: Tensor | None,
    values: Tensor | None,
    weight: tuple[int, int] = (0, 0),
    out: int = 0,
) -> bytes:
    """A sparsesmith_embedding_args, for contiguous tensors. `weight` is an address and a stride."""
    return EMBEDDING.pack(
        lookup.head(), lookup.tail(indices, offsets, values, *weight, out, 0, 0, 0, 0, 0, 0, 0, 0)
    )


class Handle:
    def __init__(self, kind: str, device: torch.device, sample: bytes, *settings: object) -> None:
        # An exported program keeps this number, which must not name some other table in another process.
        self.number = secrets.randbits(63)
        self.device, self._table = device, ctypes.c_void_p()
        _native.call(f"sparsesmith_{kind}_table_create", sample, *settings, ctypes.byref(self._table))
        weakref.finalize(self, _release, self._table, os.getpid()).atexit = False
        _handles[self.number] = self

    def __reduce__(self) -> Any:
        raise TypeError("a served table cannot be copied or pickled; make another from its weights")

    def call(self, name: str, *arguments: object) -> None:
        _native.call_on_table(name, self._table, *arguments)


def _fake_look_up(*given: Any) -> Tensor:
    indices, offsets, _, _, _, width, dtype, pooling, last, _ = given
    out: Tensor = indices.new_empty(
        (*_lookups.batch_shape(indices, offsets, pooling, last), width), dtype=dtype
    )
    return out


def _look_up(*given: Any) -> Tensor:
    indices, offsets, values, number, inputs, width, dtype, pooling, last, padding = given
    handle = _handles.get(number)
    if handle is None:
        raise ValueError(
            "the served table has been freed, or belongs to the process that exported this program; "
            "export the program again where the table is alive"
        )
    options = (pooling, last, padding, _lookups.NO_GRADIENT, False)
    table = ((inputs, width), dtype, handle.device)
    lookup = check_once(Lookup, (indices, offsets, values), table, options)
    out: Tensor = indices.new_empty(lookup.shape, dtype=dtype)
    indices, offsets, values = indices.contiguous(), dense(offsets), dense(values)
    handle.call("lookup", packed(lookup, indices, offsets, values, out=out.data_ptr()))
    return out


def _refuse_gradient(*given: Any) -> tuple[Any, ...]:
    _, _, values, *_ = given
    arguments.refuse_gradient("per_sample_weights", values)
    return given


look_up: Callable[..., Tensor] = _ops.define_op(
    "served_lookup(Tensor indices, Tensor? offsets, Tensor? per_sample_weights, int table, int inputs, "
    "int width, ScalarType dtype, int pooling, bool include_last_offset, int padding_idx) -> Tensor",
    _look_up,
    _fake_look_up,
    _refuse_gradient,
)
