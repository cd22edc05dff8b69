"""What stands in the place of a trainer's sparse layer: it runs ours where the two agree, and else theirs."""

import functools
import inspect
import pkgutil
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from .._messages import called_while_tracing, say_once
from ..torch._core.arguments import is_supported
from . import first_batch, two_views
from .layer_kinds import KINDS
from .signatures import Form

# These are nnue-pytorch's names for its kernels. Any other back end asks for the trainer's own code.
_KERNEL_BACKENDS = ("auto", "fused", "sparse")


class _Verdict(NamedTuple):
    is_ours: bool
    message: str | None


class _Comparison(threading.local):
    """While one layer is compared, the layers that it calls run the trainer's own code."""

    is_running = False
    met_inner_layer = False


_comparison = _Comparison()
# torch.compile can pass only constants and tensors to a function that it calls, so layers go by number.
_layers: list["SparseLayer"] = []


class SparseLayer:
    """One function of the trainer's. `theirs` takes the arguments in our order, and then `backend`.

    With `replaces_failure`, ours also runs where the trainer's cannot, and so cannot be compared.
    """

    def __init__(self, name: str, kind: str, theirs: Callable[..., Any], replaces_failure: bool) -> None:
        self.name, self.kind, self._theirs = name, KINDS[kind], theirs
        self._replaces_failure = replaces_failure
        self.verdicts: dict[Hashable, _Verdict] = {}
        self._number = len(_layers)
        _layers.append(self)

    def is_ours(self, like: Tensor, backend: Any, arguments: Callable[[], Sequence[Any]]) -> bool:
        """`like` has the table's device and type. `arguments` is called only if there is no verdict yet."""
        if _is_inner_layer() or backend not in _KERNEL_BACKENDS:
            return False
        device = like.device
        if not is_supported(device):
            place = "ROCm" if device.type == "cuda" else device.type
            return say_once(f"the tensors are on {place}, so the trainer keeps its own kernels")
        key = (device.type, like.dtype, torch.is_autocast_enabled(device.type), backend)
        if not _has_verdict(self._number, key):
            _judge(self._number, key, *arguments())
        return _announce(self._number, key)

    def takes(self, arguments: Sequence[Any], backend: Any = "auto") -> bool:
        if not self.kind.fits(*arguments):
            return say_once(f"{self.name} has arguments that sparsesmith does not take, and runs as it is")
        return self.is_ours(arguments[self.kind.table_at], backend, lambda: arguments)

    def run(self, arguments: Sequence[Any]) -> Any:
        kind = self.kind
        if kind.for_both is None:
            return kind.run(*arguments)
        return two_views.run(kind.run, kind.for_both, arguments[: kind.table_at], arguments[kind.table_at :])

    @_disable_dynamo
    def judge(self, backend: str, arguments: Sequence[Any]) -> _Verdict:
        ours = f"{self.name} runs on sparsesmith's kernels"
        _comparison.is_running, _comparison.met_inner_layer = True, False
        try:
            why = first_batch.difference(self.kind, lambda *given: self._theirs(given, backend), arguments)
        except first_batch.CannotRunError as error:
            # This function may do more than the kernel that it calls, which is judged by itself.
            if _comparison.met_inner_layer or not self._replaces_failure:
                return _Verdict(False, None)
            return _Verdict(True, f"{ours}, not compared with the trainer's own, which fails here ({error})")
        finally:
            _comparison.is_running = False
        if why:
            return _Verdict(False, f"{self.name} stays the trainer's: {why}")
        return _Verdict(True, f"{ours}, which agree with the trainer's on the first batch")


@called_while_tracing
def _is_inner_layer() -> bool:
    if _comparison.is_running:
        _comparison.met_inner_layer = True
    return _comparison.is_running


@called_while_tracing
def _has_verdict(number: int, key: Hashable) -> bool:
    return key in _layers[number].verdicts


def _can_be_read(table: Tensor) -> bool:
    is_real = type(table) in (Tensor, torch.nn.Parameter) and not (
        torch._C._are_functorch_transforms_active() or torch._C._is_tracing()
    )
    return is_real and not (table.is_cuda and torch.cuda.is_current_stream_capturing())


@called_while_tracing
def _judge(number: int, key: tuple[Any, ...], *arguments: Any) -> bool:
    """torch.compile gives it the real tensors of the batch that it is tracing."""
    layer = _layers[number]
    if _can_be_read(arguments[layer.kind.table_at]):
        layer.verdicts[key] = layer.judge(key[-1], arguments)
    return True


@called_while_tracing
def _announce(number: int, key: Hashable) -> bool:
    """Gives whether ours runs."""
    layer = _layers[number]
    is_ours, message = layer.verdicts.get(key) or (
        True,
        f"{layer.name} runs on sparsesmith's kernels, not compared with the trainer's in a trace or capture",
    )
    if message is not None:
        say_once(message)
    return is_ours


def replacement(
    name: str, original: Callable[..., Any], signature: inspect.Signature, form: Form, replaces_failure: bool
) -> tuple[Callable[..., Any], SparseLayer]:
    """Gives a function that is called as `original` is."""
    parameters = tuple(signature.parameters)
    defaults = {p.name: p.default for p in signature.parameters.values() if p.default is not p.empty}
    names, unknown = form.names, tuple(other for other in form.others if other != "backend")
    by_keyword = {p.name for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY}
    switched_off = {other: False if defaults.get(other) is False else None for other in unknown}

    def theirs(arguments: Sequence[Any], backend: str) -> Any:
        given = {own: value for own, value in zip(names, arguments, strict=True) if own is not None}
        given.update(switched_off, backend=backend)
        return original(
            *(given[p] for p in parameters if p not in by_keyword), **{p: given[p] for p in by_keyword}
        )

    layer = SparseLayer(name, form.kind, theirs, replaces_failure)

    def call(*args: Any, **kwargs: Any) -> Any:
        given = {**defaults, **dict(zip(parameters, args, strict=False)), **kwargs}
        if len(args) > len(parameters) or set(given) != set(parameters):
            return original(*args, **kwargs)
        for other in unknown:
            # Such an argument may make no difference to the first batch, and yet to a later one.
            if given[other] is not None and given[other] is not False:
                say_once(f"{name} stays the trainer's: sparsesmith does not know its argument `{other}`")
                return original(*args, **kwargs)
        arguments = [None if own is None else given[own] for own in names]
        if layer.takes(arguments, given.get("backend", "auto")):
            return layer.run(arguments)
        return original(*args, **kwargs)

    return functools.wraps(original, updated=())(call), layer


class ClassStandIn:
    """Stands for a class whose `apply` is a sparse layer. Setting `apply` on an autograd function would not
    do: torch.compile goes straight to its `forward`."""

    def __init__(self, original: type, apply: Callable[..., Any]) -> None:
        self._original, self.apply = original, apply

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._original(*args, **kwargs)

    def __mro_entries__(self, bases: tuple[type, ...]) -> tuple[type]:
        return (self._original,)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the trainer's class, and so loads without sparsesmith."""
        return pkgutil.resolve_name, (f"{self._original.__module__}:{self._original.__qualname__}",)
