"""Finds the sparse layers in the modules that are loaded, and binds our stand-ins to their names.

This is imported in every process that `run` starts, so it loads our operations only when it finds a layer.
"""

import inspect
import site
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .. import _native
from .._imports import is_foundation
from .._messages import called_while_tracing, say_once
from .signatures import form_of

if TYPE_CHECKING:
    from .stand_ins import SparseLayer


class Found(NamedTuple):
    original: Any
    stand_in: Any
    layer: "SparseLayer"


# Each is under the identity of its original, and of its stand-in.
_found: dict[int, Found] = {}
_scanned: set[str] = set()


def is_installed(path: str) -> bool:
    """Whether the path is in Python's own folders or in an installed package, and not in a checkout."""
    folders = (*site.getsitepackages(), site.getusersitepackages(), f"{sys.base_prefix}/lib/python")
    return path.startswith(folders)


@called_while_tracing
def is_off() -> bool:
    """The first call makes the runtime, which reads the environment, so it is put off until it matters."""
    if _native.mode() != "off":
        return False
    say_once("SPARSESMITH_MODE is off, so the trainer keeps its own kernels")
    return True


def found_for(value: Any) -> Found | None:
    return _found.get(id(value))


def has_found_any() -> bool:
    return bool(_found)


def _signature_of_apply(owner: type) -> inspect.Signature | None:
    if issubclass(owner, torch.autograd.Function):
        signature = inspect.signature(owner.forward)
        has_context = owner.setup_context is torch.autograd.Function.setup_context
        return signature.replace(parameters=list(signature.parameters.values())[has_context:])
    is_callable = type(inspect.getattr_static(owner, "apply", None)) in (staticmethod, classmethod)
    function: Any = owner.apply if is_callable else None  # type: ignore[attr-defined]
    return inspect.signature(function) if type(function) in (FunctionType, MethodType) else None


def _recognise(original: Any) -> Found | None:
    is_class = issubclass(type(original), type)
    if not (is_class or type(original) is FunctionType) or is_foundation(str(original.__module__)):
        return None
    signature = _signature_of_apply(original) if is_class else inspect.signature(original)
    if signature is None or any(
        p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in signature.parameters.values()
    ):
        return None
    form = form_of(list(signature.parameters))
    if form is None or is_off():
        return None
    from .stand_ins import ClassStandIn, replacement

    # A plain function that fails may be one that checks its arguments, and no kernel.
    is_kernel = is_class or form.kind == "fused"
    function = original.apply if is_class else original
    call, layer = replacement(original.__name__, function, signature, form, replaces_failure=is_kernel)
    found = Found(original, ClassStandIn(original, call) if is_class else call, layer)
    _found[id(original)] = _found[id(found.stand_in)] = found
    return found


def _module_classes(module: ModuleType) -> list[type]:
    classes = [value for value in vars(module).values() if issubclass(type(value), type)]
    return [c for c in classes if issubclass(c, torch.nn.Module) and c.__module__ == module.__name__]


def _names_in_methods(classes: list[type]) -> set[str]:
    methods = [value for owner in classes for value in vars(owner).values() if type(value) is FunctionType]
    return {name for method in methods for name in inspect.unwrap(method).__code__.co_names}


def _stand_ins(module: ModuleType, called: set[str]) -> Iterator[tuple[str, Any]]:
    """A plain function counts only where a model calls it. Elsewhere it is a fallback or a reference."""
    for name, value in list(vars(module).items()):
        is_apply = type(value) is MethodType and getattr(value.__func__, "__name__", None) == "apply"
        candidate = value.__self__ if is_apply else value
        if type(candidate) is FunctionType and name not in called:
            continue
        if found := found_for(candidate) or _recognise(candidate):
            yield name, found.stand_in.apply if is_apply else found.stand_in


def _scan(module: ModuleType) -> bool:
    """Gives whether the module has a sparse layer."""
    classes = _module_classes(module)
    stand_ins = dict(_stand_ins(module, _names_in_methods(classes)))
    vars(module).update(stand_ins)
    if classes and (stand_ins or not is_installed(vars(module).get("__file__") or "")):
        from .two_views import announce_views

        for owner in classes:
            announce_views(owner, stand_ins)
    return bool(stand_ins)


def scan_new_modules(on_layer: Callable[[ModuleType], None]) -> None:
    """A module that is still running, as the main one is, may define more, and so is scanned every time."""
    with_layers = []
    for name in sorted(sys.modules.keys() - _scanned):
        module = sys.modules.get(name)
        if type(module) is ModuleType and not is_foundation(name):
            if _scan(module):
                with_layers.append(module)
            if name == "__main__" or getattr(vars(module).get("__spec__"), "_initializing", False):
                continue
        _scanned.add(name)
    for module in with_layers:
        on_layer(module)
