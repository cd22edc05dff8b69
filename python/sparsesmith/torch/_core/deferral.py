"""Tables whose rows wait for their updates until a batch needs them. docs/step.md has the rules.

While any row is behind, the tables and their optimizer state are trapped. Only a layer that first catches its
batch's rows up gets past the traps. Any other use settles them: it catches every row up, and ends the traps.
"""

import contextlib
import ctypes
import enum
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from ... import _layouts, _native
from ... import _torch_private as private
from . import kept_gradients, traps
from .eager import are_same, is_plain_mode
from .launch import Launcher, is_capturing, is_surveyed

_NATIVE = _native.Operation("catch_up", passes=("forward",))

# Another thread may spring a trap at any time.
lock = threading.RLock()
# While passes of ours are captured, it lists the tables that they catch up. Their graph needs a catch-up even
# if no row is behind yet.
caught_up: ContextVar[list["DeferredTables"] | None] = ContextVar("caught_up", default=None)


class Use(enum.Enum):
    """Why the user's code has had the rows settled."""

    READING, COMPILING = enum.auto(), enum.auto()


class _Process:
    def __init__(self) -> None:
        self.scopes = 0
        self.behind: list[DeferredTables] = []
        self.by_addresses: weakref.WeakValueDictionary[tuple[int, ...], DeferredTables] = (
            weakref.WeakValueDictionary()
        )
        # These are the tables of the layers that have run since their last step, and that can catch rows up.
        self.readings: list[list[Tensor]] = []
        # It changes whenever a graph's catch-ups may have become wrong.
        self.generation = 0


process = _Process()


def _start_generation() -> None:
    process.generation += 1


def is_allowed() -> bool:
    """A graph of the whole step would replay it with no Python, and so without setting the traps again."""
    return process.scopes > 0 and is_plain_mode() and not is_capturing() and not is_surveyed.get()


class DeferredTables:
    """One layer's tables, with a history for each that has an entry in `entries`. It holds tensors only while
    rows are behind."""

    def __init__(
        self, weights: Sequence[Tensor], entries: dict[int, Any], rule: int, lookahead: bool
    ) -> None:
        self.description = self.describe(weights, entries, rule, lookahead)
        self.traps = traps.Traps()
        self.weights: Sequence[Tensor] = ()
        self._report_use: Callable[[Use], None] | None = None
        self.histories = [_history_for(weight) if id(weight) in entries else None for weight in weights]
        self._tables = (_layouts.UpdateTensor * len(weights))(
            *[entries.get(id(weight), _layouts.UpdateTensor(count=weight.numel())) for weight in weights]
        )
        for table in self._tables:
            table.row_elements, table.gradient, table.touched_rows = weights[0].shape[1], None, None
        self._pointers = (ctypes.c_void_p * len(weights))(
            *[h if h is None else h.data_ptr() for h in self.histories]
        )
        template = _native.sized(
            _layouts.CatchUpArgs,
            rule=rule,
            lookahead=lookahead,
            tables=ctypes.addressof(self._tables),
            histories=ctypes.addressof(self._pointers),
            table_count=len(weights),
        )
        self._like = weights[0].new_empty(0)
        self._launcher = Launcher(
            _NATIVE, _layouts.FORWARD, template, self._like, torch.float32, self.description
        )
        self._stream: Any = None
        self._postponed: Sequence[kept_gradients.Kept] = ()
        weakref.finalize(self, _start_generation)

    @staticmethod
    def describe(
        weights: Sequence[Tensor], entries: dict[int, Any], rule: int, lookahead: bool
    ) -> tuple[Any, ...]:
        """All that a catch-up's launch depends on. The tables' addresses come first."""
        arrays = [(e.weight, e.moment, e.other_moment, e.variance, e.slow_weight) for e in entries.values()]
        return tuple(map(Tensor.data_ptr, weights)), *[w.shape for w in weights], *arrays, rule, lookahead

    def fall_behind(
        self, weights: Sequence[Tensor], state: Sequence[Tensor], report_use: Callable[[Use], None]
    ) -> None:
        if process.by_addresses.get(self.description[0]) is not self:
            process.by_addresses[self.description[0]] = self
            _start_generation()
        self.weights, self._report_use = weights, report_use
        self._stream = torch.cuda.current_stream(self._like.device) if self._like.is_cuda else None
        process.behind.append(self)
        self.traps.set(
            [*[w for w, h in zip(weights, self.histories, strict=True) if h is not None], *state],
            self.settle_for_use,
        )

    def note_step(self) -> None:
        """Settling must follow the last step, on whichever stream that ran."""
        if self._stream and self._stream.cuda_stream != private.current_raw_stream(self._stream.device_index):
            self._stream = torch.cuda.current_stream(self._like.device)

    def postpone(self, kept: dict[int, kept_gradients.Kept]) -> bool:
        """Decides whether a step leaves all of its rows to the next catch-up. `kept` has the kept
        gradients of the step's weights, by the weights' ids."""
        tables = [table for table in self._tables if table.weight]
        weights = [w for w, history in zip(self.weights, self.histories, strict=True) if history is not None]
        if not kept.keys() >= {*map(id, weights)} or tables[0].row_elements < 4:
            return False
        gradients = [kept[id(weight)] for weight in weights]
        places = [(gradient.address, gradient.touched_rows.data_ptr()) for gradient in gradients]
        if tables[0].gradient is None:
            # The catch-ups in graphs must learn these addresses, which then stay the same.
            for table, place in zip(tables, places, strict=True):
                table.gradient, table.touched_rows = place
            _start_generation()
        if places != [(table.gradient, table.touched_rows) for table in tables] or not all(
            map(kept_gradients.Kept.is_only_grad_of, gradients, weights)
        ):
            return False
        self._postponed = gradients
        kept_gradients.postponed.append(self._finish_step)
        return True

    def _finish_step(self) -> None:
        with lock, private.real_tensors():
            if self._postponed:
                self._catch_up_on_own_stream(all_rows=False)

    def note_catch_up(self) -> None:
        """Any catch-up finishes a postponed step."""
        if self._postponed:
            self._postponed = ()
            kept_gradients.postponed.remove(self._finish_step)

    def catch_up(self, layer: Any) -> None:
        """`layer` is the argument struct of the forward pass that follows, which does the work if it can."""
        if layer.touched_rows:
            layer.catch_up = ctypes.addressof(self._launcher.template)
            return
        args = self._launcher.new_args()
        for name in ("positions", "max_active", "white_indices", "black_indices", "index_type"):
            setattr(args, name, getattr(layer, name))
        self._launcher.launch(args, self._like)

    def _catch_up_on_own_stream(self, all_rows: bool) -> None:
        try:
            with torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
                args = self._launcher.new_args()
                args.all_rows = all_rows
                self._launcher.launch(args, self._like)
        except (_native.BadIndexError, _native.NotFiniteError):
            # The fault is an earlier launch's, and this one has not run.
            self.settle()
            raise
        self.note_catch_up()
        if self._stream and not is_capturing():
            torch.cuda.current_stream(self._like.device).wait_stream(self._stream)

    def settle_for_use(self, use: Use = Use.READING) -> None:
        with lock:
            report = self._report_use
            self.settle()
            if report is not None:
                report(use)

    def settle(self) -> None:
        with lock, private.real_tensors():
            if self not in process.behind:
                return
            self._catch_up_on_own_stream(all_rows=True)
            self.traps.release()
            self.weights, self._report_use = (), None
            process.behind.remove(self)


def _history_for(weight: Tensor) -> Tensor:
    size = ctypes.c_int64()
    _native.call_on("history", "bytes", ctypes.c_int64(len(weight)), ctypes.byref(size))
    return weight.new_zeros(size.value // 4, dtype=torch.int32)


def settle(use: Use | None = None) -> None:
    """Catches up every row of every table. A use counts against deferring them again."""
    for tables in list(process.behind):
        tables.settle_for_use(use) if use else tables.settle()


def note_reading(weights: list[Tensor]) -> None:
    """Offers a layer's tables to the next step, unless they are behind already or too small to gain."""
    if any([are_same(tables.weights, weights) for tables in process.behind]) or not are_large(weights):
        return
    # Tables that are made anew for each call must not pile up.
    process.readings = [other for other in process.readings[-7:] if not are_same(other, weights)] + [weights]


def are_large(weights: Sequence[Tensor]) -> bool:
    return 4 * sum([weight.numel() for weight in weights]) >= kept_gradients.LEAST_BYTES


class _PastTraps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *weights: Tensor) -> tuple[Tensor, ...]:
        return tuple([traps.real(weight).detach() for weight in weights])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        kept_gradients.finish_steps()
        return gradients


_past_traps = private.bare_apply(_PastTraps)


def for_layer(weights: Sequence[Any]) -> Sequence[Any]:
    """Gives the tables to an eager call of a layer that goes through `launch_layer`."""
    if not is_allowed():
        return weights
    if not any(are_same(tables.weights, weights) for tables in process.behind):
        if all([type(weight) is torch.nn.Parameter for weight in weights]):
            note_reading(list(weights))
        return weights
    passed = iter(_past_traps(*[weight for weight in weights if traps.real(weight) is not weight]))
    return [weight if traps.real(weight) is weight else next(passed) for weight in weights]


def launch_layer(launcher: Launcher, layer: Any, like: Tensor, lend: Callable[[int], Tensor] | None) -> None:
    """Launches a composed transformer's forward pass, on rows that are up to date."""
    listed, tables = caught_up.get(), None
    if process.behind or listed is not None:
        tables = process.by_addresses.get(
            tuple([table.weight for table in layer.tables[: layer.table_count]])
        )
    if tables is None or (listed is None and tables not in process.behind):
        return launcher.launch(layer, like, lend)
    tables.catch_up(layer)
    launcher.launch(layer, like, lend)
    tables.note_catch_up()
    if listed is not None:
        listed.append(tables)


def _settling_first(original: Callable[..., Any], needs_rows: Callable[[Any], bool]) -> Any:
    @functools.wraps(original)
    def call(subject: Any, /, *args: Any, **kwargs: Any) -> Any:
        if process.behind and needs_rows(subject):
            settle(Use.READING)
        return original(subject, *args, **kwargs)

    return call


@functools.cache
def _watch_other_ways_in() -> None:
    """The compiler cannot trace a trap. A CUDA graph reads memory by its address and `to_dlpack` ignores
    subclasses, so neither springs one."""
    private.call_before_compiling(functools.partial(settle, Use.COMPILING))
    graph: Any = torch.cuda.CUDAGraph
    graph.replay = _settling_first(graph.replay, lambda own: not hasattr(own, "checks_its_inputs"))
    export = _settling_first(vars(torch)["to_dlpack"], lambda tensor: traps.real(tensor) is not tensor)
    vars(torch)["to_dlpack"] = vars(torch.utils.dlpack)["to_dlpack"] = export


@contextlib.contextmanager
def deferring() -> Iterator[None]:
    """Inside it, the fused update of a composed transformer's large tables takes only the rows that a batch
    needs. Any other use of them, and leaving it, first brings every row up to date, with the same bits as
    if none had waited."""
    _watch_other_ways_in()
    process.scopes += 1
    try:
        yield
    finally:
        process.scopes -= 1
        process.readings.clear()
        settle()
