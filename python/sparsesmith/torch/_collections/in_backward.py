"""A collection's `optimizer=`: one step at the end of each backward pass that accumulates into its tables."""

import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler

from ... import _torch_private as private
from .records import Record
from .row_update import RowSettings, RowUpdater
from .tables import Members, Tables

_REMEDY = "leave out optimizer=, and train the collection with sst.optim.TableOptimizer"


class _Pass:
    """Only autograd holds it, so it is gone with its records once the backward pass has ended or failed."""

    def __init__(self, end: Callable[["_Pass"], None]) -> None:
        self._end, self.number = end, private.backward_pass_id()
        # Each record has a flag for each table that it counts for.
        self.records: dict[Record, Sequence[bool]] = {}

    def __call__(self) -> None:
        self._end(self)


class InBackward:
    """It reads the modules' own dictionaries of buffers, so it follows moved or replaced tensors."""

    def __init__(
        self, tables: Tables, states: list[Members], counters: Members, settings: RowSettings
    ) -> None:
        self._tables, self._states, self._counters = weakref.proxy(tables), states, counters
        self._updater = RowUpdater(tables.ledger, tables.layout.rule, settings)
        self._pass: Callable[[], _Pass | None] = lambda: None
        _watch_for_misuse()

    def follow(self, weights: Sequence[Tensor]) -> None:
        states = {number: self._states[number] for number, w in enumerate(weights) if w.requires_grad}
        self._updater.settings.on(weights[0].device)
        self._updater.binding.bind(self._tables.layout.rule, weights, states)

    def bound(self) -> Hashable:
        return self._updater.binding.bound, *map(Tensor.data_ptr, self._counters.values())

    def join_pass(self) -> _Pass | None:
        """Has the running backward pass, if there is one, end with a step.

        A reentrant checkpoint runs backward passes inside the real one. It first repeats its lookups in the
        real pass, so that is the one which is joined.
        """
        joined = self._pass()
        if joined is None and private.backward_pass_id() >= 0:
            private.after_backward(joined := _Pass(self._step))
            self._pass = weakref.ref(joined)
        return joined

    def add(self, weights: Sequence[Tensor], flags: Sequence[bool], record: Record) -> None:
        joined = self.join_pass()
        assert joined is not None
        joined.records[record] = flags

    def _step(self, ended: _Pass) -> None:
        self._pass, records, ended.records = lambda: None, ended.records, {}
        if not records:
            return
        weights, counters = self._tables.weights(), (self._counters["step"], self._counters["seed"])
        flags = next(iter(records.values()))
        is_plain = all([own == flags for own in records.values()]) and all([w.grad is None for w in weights])
        try:
            if ended.number in _scaled_passes:
                raise RuntimeError(
                    f"a collection with optimizer= would take GradScaler's scale into its tables; {_REMEDY}"
                )
            if is_plain:
                states = dict(itertools.compress(enumerate(self._states), flags))
                return self._updater.apply(weights, states, list(records), None, *counters)
            # A hook, or another term of the loss, has left a gradient of its own.
            for record, own in records.items():
                self._tables.ledger.add(weights, own, record)
            states = {number: self._states[number] for number, w in enumerate(weights) if w.grad is not None}
            self._updater.step(weights, states, *counters)
        finally:
            if not is_plain:
                for weight in weights:
                    weight.grad = None
                self._tables.ledger.release()


def refuse_misuse(collection: nn.Module, device_type: str) -> None:
    """For a lookup whose backward pass would take a step."""
    if torch.is_autocast_enabled(device_type) and torch.get_autocast_dtype(device_type) is torch.float16:
        raise RuntimeError(
            "a collection with optimizer= cannot train under float16 autocast, since GradScaler can neither "
            f"unscale nor skip its step; use bfloat16, or {_REMEDY}"
        )
    if private.is_managed_by_fsdp(collection):
        raise RuntimeError(
            "a collection with optimizer= would update only FSDP's temporary copy of its tables; shard them "
            "with TorchRec and sparsesmith.torchrec"
        )


# These are the numbers of the latest backward passes that started from a loss that GradScaler had scaled.
_scaled_passes: list[int] = []


def _note_scaled_pass(_: Tensor) -> None:
    _scaled_passes[:] = [*_scaled_passes[-15:], private.backward_pass_id()]


@private.called_while_tracing
def _any_steps_in_backward() -> bool:
    return any(tables.in_backward for tables in list(Tables.by_handle.values()))


@private.never_traced
def _mark_as_scaled(losses: Any) -> None:
    for loss in private.tree_leaves(losses):
        if isinstance(loss, Tensor) and loss.requires_grad:
            loss.register_hook(_note_scaled_pass)


def _refuse_ddp(parent: nn.Module, name: str, _: nn.Module | None) -> None:
    if name != "module" or not isinstance(parent, nn.parallel.DistributedDataParallel):
        return
    replicated = {id(weight) for weight in private.replicated_parameters(parent) if weight.requires_grad}
    for tables in list(Tables.by_handle.values()):
        if tables.in_backward is not None and not replicated.isdisjoint(map(id, tables.weights())):
            raise RuntimeError(
                "DistributedDataParallel cannot keep the tables of a collection with optimizer= equal on all "
                f"ranks; shard them with TorchRec and sparsesmith.torchrec, or {_REMEDY}"
            )


@functools.cache
def _watch_for_misuse() -> None:
    """Neither DDP nor GradScaler tells a module of itself, and a lookup may run outside either one's
    reach."""
    nn.modules.module.register_module_module_registration_hook(_refuse_ddp)
    scale = GradScaler.scale

    @functools.wraps(scale)
    def noting(scaler: GradScaler, outputs: Any) -> Any:
        scaled = scale(scaler, outputs)
        if scaler.is_enabled() and _any_steps_in_backward():
            _mark_as_scaled(scaled)
        return scaled

    GradScaler.scale = noting  # type: ignore[method-assign,assignment]
