"""The owner of a sparsesmith_served_table, and the op that finds it by number."""

import contextlib
import ctypes
import os
import secrets
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _layouts, _native
from .._core import arguments
from .._core.launch import is_capturing
from .._core.ops import Op
from . import lookups
from .lookups import Lookup

_handles: "weakref.WeakValueDictionary[int, Handle]" = weakref.WeakValueDictionary()
_unwanted: list[ctypes.c_void_p] = []


def _release(table: ctypes.c_void_p, owner: int) -> None:
    """Freeing waits for the GPU, which would spoil a capture; the next release then does it."""
    if os.getpid() != owner:
        return
    _unwanted.append(table)
    if not is_capturing():
        with contextlib.suppress(IndexError):  # Another thread may take the last one.
            while True:
                _native.destroy("served_table", _unwanted.pop())


class Handle:
    def __init__(self, kind: str, device: torch.device, sample: _layouts.Struct, *settings: object) -> None:
        # An exported program keeps this number, which must not name some other table in another process.
        self.number = secrets.randbits(63)
        self.device, self._table = device, ctypes.c_void_p()
        _native.call(
            f"sparsesmith_{kind}_table_create", ctypes.byref(sample), *settings, ctypes.byref(self._table)
        )
        weakref.finalize(self, _release, self._table, os.getpid()).atexit = False
        _handles[self.number] = self

    def __reduce__(self) -> Any:
        raise TypeError("a served table cannot be copied or pickled; make another from its weights")

    def call(self, name: str, *arguments: object) -> None:
        _native.call_on("served_table", name, self._table, *arguments)


class LookupInputs(NamedTuple):
    """`table` is a handle's number. The shape and type are here so that a compiled graph depends on them."""

    indices: Tensor
    offsets: Tensor | None
    per_sample_weights: Tensor | None
    table: int
    inputs: int
    width: int
    dtype: torch.dtype
    pooling: int
    include_last_offset: bool
    padding_idx: int


def checked_lookup(given: LookupInputs, device: torch.device) -> Lookup:
    lookups.require_lookup(given, device)
    return Lookup(_layouts.FORWARD, given, (given.inputs, given.width), given.dtype)


def _handle_of(given: LookupInputs) -> Handle:
    handle = _handles.get(given.table)
    if handle is None:
        raise ValueError(
            "the served table has been freed, or belongs to the process that exported this program; "
            "export the program again where the table is alive"
        )
    return handle


class _ServedLookup(Op[LookupInputs]):
    name, results = "served_lookup", "Tensor"

    def check(self, given: LookupInputs) -> None:
        lookups.require_lookup(given, given.indices.device)

    def allocate(self, given: LookupInputs) -> Tensor:
        return given.indices.new_empty((*lookups.batch_shape(given), given.width), dtype=given.dtype)

    def plan(self, given: LookupInputs) -> Lookup:
        return checked_lookup(given, _handle_of(given).device)

    def run(self, lookup: Lookup, given: LookupInputs) -> Tensor:
        out = given.indices.new_empty(lookup.shape, dtype=given.dtype)
        args, _alive = lookup.args_for(given)
        args.out = out.data_ptr()
        _handle_of(given).call("lookup", ctypes.byref(args))
        return out

    def decide(self, given: LookupInputs) -> LookupInputs:
        arguments.refuse_gradient("per_sample_weights", given.per_sample_weights)
        return given


_served_lookup = _ServedLookup(LookupInputs)


def look_up(given: LookupInputs) -> Tensor:
    out: Tensor = _served_lookup(_served_lookup.decide(given))
    return out
