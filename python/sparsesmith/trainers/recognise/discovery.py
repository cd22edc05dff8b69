"""Finds the sparse layers in the modules that are loaded, and binds our stand-ins to their names.

This is imported in every process that `run` starts, so it loads our operations only when it finds a layer.
"""

import inspect
import site
import sys
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

from ... import _native
from ..._imports import is_foundation
from ..._messages import say_once
from ..._torch_private import called_while_tracing
from .signatures import form_of

# Each stand-in is under the identity of its original, and under its own.
_found: dict[int, Any] = {}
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


def _recognise(original: Any) -> Any:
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

    call = replacement(original.__name__, original, signature, form)
    stand_in = ClassStandIn(original, call) if is_class else call
    _found[id(original)] = _found[id(stand_in)] = stand_in
    return stand_in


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
        if stand_in := _found.get(id(candidate)) or _recognise(candidate):
            yield name, stand_in.apply if is_apply else stand_in


def _scan(module: ModuleType) -> None:
    classes = _module_classes(module)
    stand_ins = dict(_stand_ins(module, _names_in_methods(classes)))
    vars(module).update(stand_ins)
    if classes and (stand_ins or not is_installed(vars(module).get("__file__") or "")):
        from .two_views import announce_views

        for owner in classes:
            announce_views(owner, stand_ins)


def scan_new_modules() -> list[ModuleType]:
    """A module that is still running, as the main one is, may define more, and so is scanned every time."""
    modules = []
    for name in sorted(sys.modules.keys() - _scanned):
        module = sys.modules.get(name)
        if type(module) is ModuleType and not is_foundation(name):
            _scan(module)
            modules.append(module)
            if name == "__main__" or getattr(vars(module).get("__spec__"), "_initializing", False):
                continue
        _scanned.add(name)
    return modules
