"""Decides whether an update defers the rows of a layer's tables."""

import ctypes
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ..._imports import users_line
from ..._messages import say_once
from .._core import deferral, traps
from .._core.deferral import DeferredTables
from .._core.kept_gradients import Kept
from ._pace import Pace, Way

# Settling takes about as long as deferring saves in so many steps.
_LEAST_STRETCH = 8
# A run's first steps settle a few times, while its graphs are traced and captured.
_MOST_SHORT_STRETCHES = 8
# The dense update is faster once a step visits more than this share of the rows.
# Visits are counted at these steps.
_MOST_VISITED, _FIRST_COUNT, _COUNTING_PERIOD = 0.8, 64, 1024
_PATIENCE = 32
# Compiled code that reads a trapped table fails its guards, and so is compiled again each time.
_MOST_COMPILES = 4
_DENSE = "each step updates every row of the tables"


class Deferrer:
    """It belongs to one Updater, and its methods are called under the deferral's lock."""

    def __init__(self) -> None:
        self._tables: DeferredTables | None = None
        self._has_given_up = False
        self._stretch = self._short_stretches = self._steps = self._refusals = self._visits = 0
        self._counted_at = self._compiles = 0
        self._pace = Pace()
        self._entries: object = None
        self._pointers = (ctypes.c_void_p * 0)()

    def reals(self, tensors: list[Any]) -> list[Any]:
        """Gets past the traps of this update's own tables."""
        if self._tables is None or not self._tables.weights:
            return tensors
        return traps.reals(tensors, self._tables.traps.name)

    def settle(self) -> None:
        if self._tables is not None:
            self._tables.settle()

    def before_step(self, device: torch.device) -> None:
        if self._tables is None:
            return
        if not deferral.is_allowed():
            return self._tables.settle()
        if self._tables.weights or self._pace.way is Way.DENSE:
            self._pace.before_step(device)
        if self._pace.dense_has_won:
            self._give_up()
        elif self._pace.way is Way.DENSE or not self._tables.weights:
            self._tables.settle()
        elif self._steps == _FIRST_COUNT or self._steps % _COUNTING_PERIOD == 0:
            self._count_visits(self._tables)

    def histories(
        self, kind: Any, weights: list[Tensor], states: Iterable[list[Tensor]], entries: Any
    ) -> int:
        """Gives the address of the step's `histories`, or 0 for a dense step. `states` has each weight's."""
        if (
            deferral.process.readings
            and not (self._has_given_up or self._pace.way is Way.DENSE)
            and not (self._tables and self._tables.weights)
        ):
            self._start(kind, weights, states, entries)
        if self._tables is None or not self._tables.weights:
            return 0
        if entries is not self._entries:
            own = dict(zip(map(id, self._tables.weights), self._tables.histories, strict=True))
            self._entries, self._pointers = entries, (ctypes.c_void_p * len(weights))()
            for i, weight in enumerate(weights):
                if (history := own.get(id(weight))) is not None:
                    self._pointers[i], entries[i].row_elements = history.data_ptr(), weight.shape[1]
        self._tables.note_step()
        self._stretch += 1
        self._steps += 1
        return ctypes.addressof(self._pointers)

    def postpone(self, kept: dict[int, Kept]) -> bool:
        return self._pace.way is Way.POSTPONED and self._tables is not None and self._tables.postpone(kept)

    def drop_gradients(self) -> None:
        """PyTorch's `zero_grad` would first read each `.grad`, and so finish a postponed step early."""
        if self._tables is not None:
            for weight, history in zip(self._tables.weights, self._tables.histories, strict=False):
                if history is not None:
                    weight.grad = None

    def _start(self, kind: Any, weights: list[Tensor], states: Iterable[list[Tensor]], entries: Any) -> None:
        # The checks are slow, so after a refusal they are made at doubling intervals.
        self._refusals += 1
        if self._refusals & (self._refusals - 1) or not deferral.is_allowed():
            return
        places, readings = {id(weight): i for i, weight in enumerate(weights)}, deferral.process.readings
        layer = next((tables for tables in readings if not places.keys().isdisjoint(map(id, tables))), [])
        deferral.process.readings = [tables for tables in readings if tables is not layer]
        own = [places[id(table)] for table in layer if id(table) in places]
        if (
            not own
            or not deferral.are_large([weights[i] for i in own])
            or not all([traps.real(table) is table and table.is_contiguous() for table in layer])
        ):
            return
        state = [tensor for i, tensors in enumerate(states) if i in own for tensor in tensors]
        tensors = [weights[i] for i in own] + state
        if len({*map(id, tensors)}) < len(tensors) or not traps.are_exclusive(tensors):
            if self._refusals >= _PATIENCE:
                say_once(
                    f"{_DENSE}, because DDP, or a view of them or of their state, could read a stale one"
                )
            return
        described = (layer, {id(weights[i]): entries[i] for i in own}, kind.rule, kind.lookahead)
        if self._tables is None or self._tables.description != DeferredTables.describe(*described):
            self._tables, self._steps, self._visits, self._counted_at = DeferredTables(*described), 0, 0, 0
        self._refusals, self._stretch, self._entries = 0, 0, None
        self._tables.fall_behind(layer, state, self._on_use)

    def _give_up(self) -> None:
        self.settle()
        self._tables, self._has_given_up = None, True

    def _on_use(self, use: deferral.Use) -> None:
        self._short_stretches = self._short_stretches + 1 if self._stretch < _LEAST_STRETCH else 0
        self._compiles += use is deferral.Use.COMPILING
        if self._short_stretches >= _MOST_SHORT_STRETCHES:
            say_once(f"{_DENSE}, because {users_line()} uses them or their state every few steps")
            self._give_up()
        elif self._compiles >= _MOST_COMPILES:
            say_once(f"{_DENSE}, because torch.compile keeps compiling at {users_line()}")
            self._give_up()

    def _count_visits(self, tables: DeferredTables) -> None:
        """It waits for the GPU."""
        own = [(w, h) for w, h in zip(tables.weights, tables.histories, strict=True) if h is not None]
        visits = int(torch.stack([history[1] for _, history in own]).sum())
        most = _MOST_VISITED * sum([len(weight) for weight, _ in own]) * (self._steps - self._counted_at)
        if (visits - self._visits) % 2**32 > most:
            self._give_up()
        self._visits, self._counted_at = visits, self._steps
