"""The state machine that decides, at each call, whether a function is rehearsed, captured or replayed."""

import contextlib
import functools
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _native
from ... import _torch_private as private
from ..._messages import say_once
from .._core import deferral, traps
from .._core.eager import are_plain, is_plain_mode
from .._core.launch import Participant, is_capturing, participants, recordings, refresh
from . import arguments, audit, capture
from .pool import Pool
from .trace import CONSTANTS, Call, Obstacle, Trace

_MOST_KEPT = 8
# A first call may make optimizer state, compile or tune, so an obstacle counts only once it has come back.
_MOST_OBSTACLES = 4
_MOST_CALLS_WITHOUT_REPLAY = 64
_MOST_HOST_ELEMENTS = 1024

# Each key names, for the user, something that a graph has baked in and that the guards do not cover.
State = dict[str, Hashable]
Note = Callable[[str], None]


class Budget:
    """Allows a burst of traces and captures, and then as many as take a twentieth of the run."""

    BURST, SHARE = 16, 0.05

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._count, self._next = clock, 0, 0.0

    def allows(self) -> bool:
        return self._count < self.BURST or self._clock() >= self._next

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        start = self._clock()
        try:
            yield
        finally:
            self._count += 1
            self._next = start + (self._clock() - start) / self.SHARE


def replacing_tensors(call: Call, replacement: Callable[[Tensor], Tensor]) -> Call:
    """A tensor that stands twice is replaced once."""
    leaves, spec = private.tree_flatten(call)
    new = {id(leaf): replacement(leaf) for leaf in leaves if isinstance(leaf, Tensor)}
    replaced: Call = private.tree_unflatten([new.get(id(leaf), leaf) for leaf in leaves], spec)
    return replaced


class Variant:
    """The function for one form of its arguments and one state of Python.

    A subclass says how that is rehearsed, captured and replayed.
    """

    def __init__(self, trace: Trace, call: Call, used: Sequence[Participant]) -> None:
        self.trace, self.participants = trace, used
        inputs = self.inputs(call)
        if inputs is None:
            raise Obstacle(f"{trace.change(call)} differs each time that it is read")
        given = {*map(id, private.tree_leaves(call))}
        self.copied = [i for i, tensor in enumerate(inputs) if id(tensor) in given]
        self.large = [i for i in self.copied if arguments.is_large_index_tensor(inputs[i])]
        self.may_read_in_place = bool(self.large)
        others = [i for i in range(len(inputs)) if i not in self.copied]
        self._addressed = [i for i in others if capture.is_on_gpu(inputs[i])]
        # Kernels take scalars from the CPU by value.
        self._on_host = [i for i in others if i not in self._addressed and not inputs[i].requires_grad]
        if not are_plain(inputs) or any(inputs[i].numel() > _MOST_HOST_ELEMENTS for i in self._on_host):
            raise Obstacle("it reads a tensor that is sparse, of a subclass, or large and on the CPU")

    def inputs(self, call: Call) -> Sequence[Tensor] | None:
        return self.trace.inputs(call)

    def change(self, call: Call) -> str:
        return self.trace.change(call)

    def state(self, inputs: Sequence[Tensor]) -> State:
        return {
            "the address of a tensor that it reads": tuple(
                map(Tensor.data_ptr, traps.reals([inputs[i] for i in self._addressed]))
            ),
            "a tensor on the CPU that it reads": tuple([repr(inputs[i].tolist()) for i in self._on_host]),
            "a table or an optimizer's state": tuple([used.before_replay() for used in self.participants]),
        }

    def run_dry(self, call: Call) -> None:
        """Runs the real Python for an audit."""
        raise NotImplementedError

    def rehearse(self, recording: "Recording", call: Call, inputs: Sequence[Tensor], note: Note) -> Any:
        """Does the real work on the capturer's stream, counts that in `recording`, and notes any obstacle."""
        raise NotImplementedError

    def capture(self, call: Call, inputs: Sequence[Tensor]) -> "Graphs":
        """`inputs` has the graph's own copies of the arguments, and so has `call`."""
        raise NotImplementedError


class Graphs:
    copies: arguments.Copies

    def is_usable(self) -> bool:
        return True

    def replay(self, inputs: Sequence[Tensor]) -> Any:
        raise NotImplementedError


class Recording:
    """A variant in one state: first rehearsed, and then captured."""

    def __init__(self) -> None:
        self.rehearsals = self.replays = 0
        self.graphs: Graphs | None = None
        # These graphs read the large arguments where they lie, so each serves one set of addresses.
        self.in_place: dict[arguments.Addresses, Graphs] = {}
        self.recurring = arguments.RecurringAddresses()
        self.operations: list[audit.Operation] = []


class Replayer:
    """A call that is not replayed is an ordinary call of the function, so warming up has nothing to undo."""

    capturer: capture.Capturer
    # A backward pass has the second pool, so that no forward pass overwrites gradients that are still in use.
    pools: list[Pool]

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self._name = function, getattr(function, "__name__", type(function).__name__)
        self.has_given_up = self.is_quiet = False
        self._device: torch.device | None = None
        self._variants: list[Variant] = []
        self._recordings: dict[Hashable, Recording] = {}
        self._budget = Budget()
        self._obstacles = self._calls_without_replay = 0
        self._state: State = {}
        self._last_change = "something that it reads"

    def why_not_argument(self, tensor: Tensor) -> str | None:
        return None if are_plain((tensor,)) else "it is given a tensor that is sparse or of a subclass"

    def run_plainly(self, call: Call) -> tuple[Any, Callable[[Call, Sequence[Participant]], Variant]]:
        """Gives the function's result, and what makes a variant from all that this call has shown."""
        raise NotImplementedError

    def start(self, device: torch.device) -> None:
        self._device, self.capturer = device, capture.Capturer(device)
        self.pools = [Pool(self.capturer), Pool(self.capturer)]
        self._variants, self._recordings, self._generation = [], {}, self.generation()

    def generation(self) -> Hashable:
        """All the graphs are stale once it changes, as it does with new winners."""
        return _native.reloads()

    def is_bypassed(self) -> bool:
        return self.has_given_up or not is_plain_mode() or is_capturing() or bool(recordings.get())

    def wrapper(self) -> Any:
        @functools.wraps(self.function, updated=())
        def run(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return self.function(*args, **kwargs)
            return self(args, kwargs)

        return run

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.is_bypassed():
            return self.function(*args, **kwargs)
        call = args, kwargs
        self._calls_without_replay += 1
        if self._calls_without_replay > _MOST_CALLS_WITHOUT_REPLAY:
            self._give_up(f"{self._last_change} keeps changing")
            return self.function(*args, **kwargs)
        while self._variants:
            for variant in self._variants:
                if (inputs := variant.inputs(call)) is not None:
                    return self._run(variant, call, inputs)
            # The guards may have failed only because the function reads a table whose rows are deferred.
            if not deferral.process.behind:
                break
            deferral.settle(deferral.Use.READING)
        return self._meet(call)

    def _say(self, why: str) -> None:
        if not self.is_quiet:
            say_once(f"{self._name} runs without a CUDA graph, because {why}")

    def _give_up(self, why: str) -> None:
        self._say(why)
        self.has_given_up, self._variants, self._recordings = True, [], {}
        self.pools = []

    def _count_obstacle(self, why: str) -> None:
        self._obstacles += 1
        if self._obstacles >= _MOST_OBSTACLES:
            self._give_up(why)

    def _why_not_arguments(self, leaves: list[Any]) -> str | None:
        for leaf in leaves:
            if not isinstance(leaf, Tensor):
                continue
            if not capture.is_on_gpu(leaf):
                return f"it is given a tensor on {leaf.device}, not on a GPU"
            if why := self.why_not_argument(leaf):
                return why
        return None

    @contextlib.contextmanager
    def _watching(self, call: Call) -> Iterator[list[str]]:
        """Gives the obstacles that the work inside shows."""
        tensors = [leaf for leaf in private.tree_leaves(call) if isinstance(leaf, Tensor)]
        tensors = [tensor for tensor in tensors if not tensor.is_inference()]
        versions, obstacles = [*map(private.version_of, tensors)], list[str]()
        with self.capturer.noting_waits(obstacles.append):
            yield obstacles
        if versions != [*map(private.version_of, tensors)]:
            obstacles.append("it changes its arguments in place")

    def _meet(self, call: Call) -> Any:
        """Runs a call that no variant serves, and then traces it."""
        leaves = private.tree_leaves(call)
        devices = [leaf.device for leaf in leaves if isinstance(leaf, Tensor)]
        device = devices[0] if devices else capture.current_device()
        if (why := self._why_not_arguments(leaves)) or device is None:
            self._say(why or "it has no tensor on a GPU")
            self._calls_without_replay = 0
            return self.function(*call[0], **call[1])
        if device != self._device:
            self.start(device)
        if self._variants:
            self._last_change = self._variants[0].change(call)
        used: dict[Participant, None] = {}
        before = participants.set(used)
        try:
            with self._watching(call) as obstacles:
                result, make_variant = self.run_plainly(call)
        finally:
            participants.reset(before)
        if not all(
            capture.is_on_gpu(leaf) if isinstance(leaf, Tensor) else isinstance(leaf, CONSTANTS)
            for leaf in private.tree_leaves(result)
        ):
            obstacles.append("it returns something other than tensors on the GPU")
        if not obstacles and self._may_spend():
            deferral.settle()
            # The trace gets aliases, so that it can tell an argument from the same tensor read elsewhere.
            aliases = replacing_tensors(
                call, lambda tensor: tensor.detach().requires_grad_(tensor.requires_grad)
            )
            try:
                with self._budget.spending():
                    self._variants = [make_variant(aliases, list(used)), *self._variants[: _MOST_KEPT - 1]]
            except Obstacle as obstacle:
                obstacles.append(str(obstacle))
        if obstacles:
            self._count_obstacle(obstacles[0])
        return result

    def _may_spend(self) -> bool:
        if not self._budget.allows() and self._calls_without_replay < _MOST_OBSTACLES:
            self._say(f"{self._last_change} changes too often to capture it each time")
        return self._budget.allows()

    def _drop_graphs(self) -> None:
        """Rehearsals cannot use a graph's memory, so that is given back first."""
        self._generation, self._recordings = self.generation(), {}
        for pool in self.pools:
            pool.release()
        self.capturer.free_memory()

    def _run(self, variant: Variant, call: Call, inputs: Sequence[Tensor]) -> Any:
        if variant is not self._variants[0]:
            self._variants.insert(0, self._variants.pop(self._variants.index(variant)))
        if _native.is_refresh_due():
            refresh()
        if self._generation != self.generation():
            self._drop_graphs()
        state = variant.state(inputs)
        key = (variant, *state.values())
        recording = self._recordings.pop(key, None)
        if recording is None:
            recording = Recording()
            changes = [name for name, value in state.items() if self._state.get(name, value) != value]
            self._last_change = changes[0] if changes else self._last_change
            if len(self._recordings) >= _MOST_KEPT:
                del self._recordings[next(iter(self._recordings))]
        self._recordings[key], self._state = recording, state
        if recording.graphs is None and recording.rehearsals > 0 and self._may_spend():
            try:
                with self._budget.spending():
                    self._capture(variant, recording, call, inputs)
            except Obstacle as obstacle:
                self._give_up(str(obstacle))
                return self.function(*call[0], **call[1])
        if recording.graphs is None or not recording.graphs.is_usable():
            with self._watching(call) as obstacles:
                result = variant.rehearse(recording, call, inputs, obstacles.append)
            if obstacles:
                self._recordings.pop(key)
                self._count_obstacle(obstacles[0])
            return result
        self._obstacles = self._calls_without_replay = 0
        if variant.participants and any([used.wants_plain_call() for used in variant.participants]):
            return self.function(*call[0], **call[1])
        recording.replays += 1
        if audit.is_due(recording.replays):
            self._audit(variant, recording, call)
        graphs = recording.graphs
        if variant.may_read_in_place and recording.replays > arguments.LEAST_REPLAYS:
            graphs = self._reading_in_place(variant, recording, graphs.copies, call, inputs) or graphs
        graphs.copies.fill(inputs)
        return graphs.replay(inputs)

    def _reading_in_place(
        self,
        variant: Variant,
        recording: Recording,
        copies: arguments.Copies,
        call: Call,
        inputs: Sequence[Tensor],
    ) -> Graphs | None:
        addresses = tuple([inputs[i].data_ptr() for i in variant.large])
        if addresses in recording.in_place or not (
            self._budget.allows() and recording.recurring.accepts(addresses)
        ):
            return recording.in_place.get(addresses)
        deferral.settle()
        with self._budget.spending(), contextlib.suppress(Obstacle):
            recording.in_place[addresses] = _graphs_of(
                variant, copies.without(inputs, variant.large), call, inputs
            )
        return recording.in_place.get(addresses)

    def _capture(self, variant: Variant, recording: Recording, call: Call, inputs: Sequence[Tensor]) -> None:
        try:
            recording.operations = _operations_of(variant, call)
        except Obstacle:
            raise
        except Exception as error:
            raise Obstacle(f"it cannot be audited on fake tensors ({type(error).__name__})") from error
        # A capture cannot use cached blocks, and a lasting tensor that was cut from one would keep all of it.
        self.capturer.free_memory()
        recording.graphs = _graphs_of(variant, arguments.Copies.of(inputs, variant.copied), call, inputs)

    def _audit(self, variant: Variant, recording: Recording, call: Call) -> None:
        if why := audit.difference(recording.operations, _operations_of(variant, call)):
            self.has_given_up = True
            raise _native.SparsesmithError(
                f"{self._name} has changed in a way that torch.compile did not see: {why}. Its last replays "
                "were stale. Pass what changes as an argument, or run it without a graph"
            )


def _operations_of(variant: Variant, call: Call) -> list[audit.Operation]:
    deferral.settle()
    return audit.operations_of(lambda: variant.run_dry(call), private.tree_leaves(call))


def _graphs_of(variant: Variant, copies: arguments.Copies, call: Call, inputs: Sequence[Tensor]) -> Graphs:
    places = {id(inputs[i]): place for i, place in copies.places.items()}
    graphs = variant.capture(
        replacing_tensors(call, lambda tensor: places.get(id(tensor), tensor)),
        [places.get(id(tensor), tensor) for tensor in inputs],
    )
    graphs.copies = copies
    return graphs
