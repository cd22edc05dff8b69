"""A hook that runs after imports. `sparsesmith run` loads this file by its path, so it needs no other."""

import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


class _Nesting(threading.local):
    depth = 0


class _Finder:
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback, self._nesting = callback, _Nesting()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" and (self._nesting.depth or is_foundation(name)):
            return None
        spec = PathFinder.find_spec(name, path, target)
        loader = None if spec is None else spec.loader
        if type(loader) is not SourceFileLoader:
            return spec

        def execute(module: ModuleType) -> None:
            del loader.exec_module
            self._nesting.depth += 1
            try:
                loader.exec_module(module)
                self._callback()
            finally:
                self._nesting.depth -= 1

        loader.exec_module = execute  # type: ignore[method-assign]
        return spec


def is_foundation(name: str) -> bool:
    """Whether the module is Python's, PyTorch's or ours, and so no trainer's."""
    package = name.partition(".")[0]
    return package in ("torch", "sparsesmith") or package in sys.stdlib_module_names


def home_of(function: object) -> str:
    """The name of the module in which the function was written. A wrapper's `__module__` names another."""
    name: str = getattr(function, "__globals__", {}).get("__name__", "")
    return name


def is_foundations(function: object) -> bool:
    """Whether the function, and each that it wraps, was written in such a module."""
    while function is not None:
        if not is_foundation(home_of(function)):
            return False
        function = getattr(function, "__wrapped__", None)
    return True


def call_after_imports(callback: Callable[[], None]) -> None:
    """The callback runs when PyTorch has been imported, and when each outermost import has ended."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(callback))


def users_line() -> str:
    """The innermost line of the running code that is not in a library."""
    frame: Any = sys._getframe()
    while frame.f_back is not None and is_foundation(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
