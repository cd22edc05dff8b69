"""What stands in the place of a trainer's sparse layer: it runs ours where the two agree, and else theirs."""

# PyTorch 2.6's compiler cannot evaluate a nested function's annotations.
from __future__ import annotations

import functools
import inspect
import pkgutil
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ... import _torch_private as private
from ..._messages import say_once
from ...torch._core.arguments import is_supported
from ...torch._core.launch import Participant, is_capturing, participants
from ...torch._core.ops import CUDAGRAPH_UNSAFE, Op
from ...torch._graphs.trace import scratch
from .. import known, summary
from ..digests import Code
from . import comparison, two_views
from .layer_kinds import KINDS, Reading
from .signatures import Form, by_name

# These are nnue-pytorch's names for its kernels. Any other back end asks for the trainer's own code.
_KERNEL_BACKENDS = ("auto", "fused", "sparse")

# It takes the layer's arguments in our order, and the others by name.
Theirs = Callable[[Sequence[Any], dict[str, Any]], Any]
Options = tuple[tuple[str, Any], ...]

known.pieces["sparse layer"] = known.Piece("layer", None, lambda function: Code().add("layer", function))

# While an unfused layer runs, its `is_unfused` has the plain layers that it calls run ours.
_scope = scratch(threading.local())


class _Verdict(Participant):
    """A reading of None leaves the layer to the trainer. Unknown code is compared again when `calls` reaches
    `due`."""

    def __init__(self, layer: SparseLayer, options: Options) -> None:
        self.layer, self.options = layer, options
        self.reading: Reading | None = None
        self.is_watched, self.calls, self.due = False, 0, 2
        self.is_in_our_graph = False
        self.number = len(_verdicts)
        _verdicts.append(self)

    def wants_plain_call(self) -> bool:
        self.calls += 1
        return self.reading is not None and self.calls >= self.due

    def _hand_back(self) -> None:
        self.reading = None
        known.state.generation += "+"

    def count_call(self, arguments: Sequence[Any], is_compiled: bool = False) -> None:
        self.calls += 1
        if (used := participants.get()) is not None:
            used[self], self.is_in_our_graph = None, True
        if not self.is_in_our_graph and is_capturing():
            self._hand_back()
            why = (
                f"{self.layer.name} is unknown code, and a CUDA graph of your own would skip its comparisons"
            )
            if is_compiled:
                raise RuntimeError(f"{why}. Capture it without torch.compile, or use sst.graphed")
            say_once(f"{why}, so it stays the trainer's")
        table = arguments[self.layer.kind.table_at]
        if self.calls < self.due or self.reading is None or not _can_be_read(table):
            return
        self.due = 2 * self.calls
        try:
            self.layer.compare(arguments, self.options, [self.reading], is_first=False)
        except comparison.Differs as difference:
            self._hand_back()
            summary.warn(
                f"{self.layer.name} is the trainer's again: {difference}. It agreed earlier, so up to half "
                "of the steps so far may have run ours where the trainer's would have differed"
            )


# torch.compile can pass only constants and tensors to a function that it calls, so these go by number.
layers: list[SparseLayer] = []
_verdicts: list[_Verdict] = []


class _WithoutGradientAtBounds(TorchFunctionMode):
    """It gives torch.clamp the rule of the trainer's fused kernel."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.clamp and len(args) == 3:
            return torch.nn.functional.hardtanh(*args)
        return function(*args, **(kwargs or {}))


class SparseLayer:
    """One function of the trainer's. `original` is None for code of PyTorch's own, which needs no digest."""

    def __init__(self, name: str, kind: str, theirs: Theirs, original: Any = None) -> None:
        self.takes_values = True
        self.defaults: Options = ()
        self.name, self.kind, self._theirs, self.original = name, KINDS[kind], theirs, original
        self.verdicts: dict[Hashable, _Verdict] = {}
        self._number = len(layers)
        layers.append(self)

    def verdict(self, arguments: Sequence[Any], options: Options = ()) -> tuple[int, tuple[bool, ...]] | None:
        """Gives None if the trainer's code is to run. Otherwise it gives the reading, after the number of a
        verdict that is still being watched, or -1."""
        if known.is_in_trial() or dict(options).get("backend", "auto") not in _KERNEL_BACKENDS:
            return None
        if not self.kind.fits(*arguments):
            say_once(f"{self.name} has arguments that sparsesmith does not take, and runs as it is")
            return None
        table = arguments[self.kind.table_at]
        if not is_supported(table.device):
            place = "ROCm" if table.device.type == "cuda" else table.device.type
            say_once(f"the tensors are on {place}, so the trainer keeps its own kernels")
            return None
        key = (table.device.type, table.dtype, torch.is_autocast_enabled(table.device.type), options)
        if not _has_verdict(self._number, key):
            _judge(self._number, key, *arguments)
        return _outcome(known.state.generation, self._number, key)

    def call(self, arguments: Sequence[Any], options: Options) -> Any:
        """Gives None if the trainer's code is to run."""
        if getattr(_scope, "is_unfused", False):
            return self.kind.run(*arguments) if self.kind.fits(*arguments) else None
        if (verdict := self.verdict(arguments, options)) is None:
            return None
        number, reading, kind = verdict[0], Reading(*verdict[1]), self.kind
        if number >= 0 and not torch.compiler.is_compiling():
            _count_call(number, *arguments)
            if _verdicts[number].reading is None:
                return None

        def prepared(given: Sequence[Any]) -> list[Any]:
            return (
                self._watched(number, given) if number >= 0 and torch.compiler.is_compiling() else list(given)
            )

        def for_one(*given: Any) -> Any:
            return self.run(reading, prepared(given), options)

        def for_both(*given: Any) -> Any:
            first, second = prepared([*given[:2], *given[4:]]), given[2:]
            assert kind.for_both is not None
            return kind.for_both(*kind.as_read(reading, first)[:2], *kind.as_read(reading, second))

        if kind.for_both is None:
            return for_one(*arguments)
        return two_views.run(for_one, for_both, arguments[: kind.table_at], arguments[kind.table_at :])

    def _watched(self, number: int, arguments: Sequence[Any]) -> list[Any]:
        """Compiled code runs no Python but operations. This one gives indices, so that none drops it."""
        given, end = list(arguments), self.kind.table_at + 2
        tensors = [None if tensor is None else tensor.detach() for tensor in given[:end]]
        clamp = given[end:] or [0.0, 0]
        given[self.kind.views[0][0]] = _count_compiled_call(tensors, number, self.kind.views[0][0], *clamp)
        return given

    def run(self, reading: Reading, arguments: Sequence[Any], options: Options) -> Any:
        given = self.kind.as_read(reading, arguments)
        if not self.kind.is_clamped:
            return self.kind.run(*given)
        if not reading.is_unfused:
            return self.kind.run(*given, gradient_at_bounds=reading.gradient_at_bounds)
        _scope.is_unfused = True
        try:
            if reading.gradient_at_bounds:
                return self._theirs(given, {**dict(options), "backend": "torch"})
            with _WithoutGradientAtBounds():
                return self._theirs(given, {**dict(options), "backend": "torch"})
        finally:
            _scope.is_unfused = False

    def compare(
        self, arguments: Sequence[Any], options: Options, readings: list[Reading], is_first: bool
    ) -> Reading:
        return comparison.agreeing_reading(
            self.kind,
            lambda *given: self._theirs(given, dict(options)),
            lambda reading, given: self.run(reading, given, options),
            arguments,
            readings,
            is_first,
        )

    @private.never_traced
    def judge(self, options: Options, arguments: Sequence[Any]) -> _Verdict:
        verdict, ours = _Verdict(self, options), f"{self.name} runs on sparsesmith's kernels"
        code = None if self.original is None else known.pieces["sparse layer"].code(self.original)
        verdict.is_watched = code is not None and bool(known.unknown_in("sparse layer", code))
        readings = [r for r in self.kind.readings() if "backend" in dict(options) or not r.is_unfused]
        try:
            verdict.reading = self.compare(arguments, options, readings, is_first=True)
        except comparison.Differs as difference:
            if verdict.is_watched or code is None or not isinstance(difference, comparison.CannotRun):
                say_once(f"{self.name} stays the trainer's: {difference}")
                return verdict
            verdict.reading = Reading()
            say_once(f"{ours}. It is a version that sparsesmith knows, though {difference}")
            return verdict
        if verdict.reading.is_unfused:
            ours = f"{self.name} differs from sparsesmith's fused layer, so only its sums run on our kernels"
        say_once(f"{ours}, which agree with the trainer's on the first batch")
        return verdict


def _can_be_read(table: Tensor) -> bool:
    is_real = type(table) in (Tensor, torch.nn.Parameter)
    return is_real and not (private.are_transforms_active() or private.is_jit_tracing() or is_capturing())


@private.called_while_tracing
def _has_verdict(number: int, key: Hashable) -> bool:
    return key in layers[number].verdicts


@private.called_while_tracing
def _judge(number: int, key: tuple[Any, ...], *arguments: Any) -> bool:
    """torch.compile gives it the real tensors of the batch that it is tracing."""
    layer = layers[number]
    if not _can_be_read(arguments[layer.kind.table_at]):
        return say_once(f"{layer.name} cannot be compared in a trace or capture, and waits for a plain call")
    layer.verdicts[key] = layer.judge(key[-1], arguments)
    return True


@private.called_while_tracing
def _outcome(generation: str, number: int, key: Hashable) -> tuple[int, tuple[bool, ...]] | None:
    verdict = layers[number].verdicts.get(key)
    if verdict is None or verdict.reading is None:
        return None
    return verdict.number if verdict.is_watched else -1, tuple(verdict.reading)


@private.never_traced
def _count_call(number: int, *arguments: Any) -> None:
    _verdicts[number].count_call(arguments)


class _CallInputs(NamedTuple):
    """`l1` is 0 for a layer with no clamp."""

    tensors: tuple[Tensor | None, ...]
    number: int
    indices_at: int
    top: float
    l1: int


class _CountCall(Op[_CallInputs]):
    name, results, tags = "count_layer_call", "Tensor", CUDAGRAPH_UNSAFE
    _kernel = private.never_traced(Op._kernel)

    def planned(self, given: _CallInputs) -> _Verdict:
        return _verdicts[given.number]

    def allocate(self, given: _CallInputs) -> Tensor:
        return cast(Tensor, given.tensors[given.indices_at]).clone()

    def run(self, verdict: _Verdict, given: _CallInputs) -> Tensor:
        verdict.count_call([*given.tensors, *(given[3:] if given.l1 else ())], is_compiled=True)
        return self.allocate(given)


_count_compiled_call = _CountCall(_CallInputs).dispatched


def replacement(name: str, original: Any, signature: inspect.Signature, form: Form) -> Callable[..., Any]:
    """Gives a function that is called as `original` is, or as its `apply` is if it is a class."""
    function, parameters = (
        getattr(original, "apply", original),
        tuple(signature.parameters),
    )
    defaults = {p.name: p.default for p in signature.parameters.values() if p.default is not p.empty}
    by_keyword = {p.name for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY}
    names, others = form.names, form.others

    def theirs(arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        given = {own: value for own, value in zip(names, arguments, strict=True) if own is not None}
        given.update(options)
        return function(
            *[given[p] for p in parameters if p not in by_keyword], **{p: given[p] for p in by_keyword}
        )

    layer = SparseLayer(name, form.kind, theirs, original)
    layer.takes_values, layer.defaults = (
        None not in names,
        tuple((other, defaults.get(other)) for other in others),
    )

    def call(*args: Any, **kwargs: Any) -> Any:
        given = {**defaults, **by_name(parameters, args), **kwargs}
        if len(args) > len(parameters) or set(given) != set(parameters):
            return function(*args, **kwargs)
        for other in others:
            # A number may make no difference to one batch, and yet to the next. Each switch is compared.
            if other != "backend" and given[other] is not None and not isinstance(given[other], bool):
                say_once(f"{name} stays the trainer's: sparsesmith does not know its argument `{other}`")
                return function(*args, **kwargs)
        arguments = [None if own is None else given[own] for own in names]
        result = layer.call(arguments, tuple([(other, given[other]) for other in others]))
        return function(*args, **kwargs) if result is None else result

    return functools.wraps(function, updated=())(call)


class ClassStandIn:
    """Stands for a class whose `apply` is a sparse layer. Setting `apply` on an autograd function would not
    do: torch.compile goes straight to its `forward`."""

    def __init__(self, original: type, apply: Callable[..., Any]) -> None:
        self.__wrapped__, self.apply = original, apply

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __mro_entries__(self, bases: tuple[type, ...]) -> tuple[type]:
        return (self.__wrapped__,)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the trainer's class, and so loads without sparsesmith."""
        return pkgutil.resolve_name, (f"{self.__wrapped__.__module__}:{self.__wrapped__.__qualname__}",)
