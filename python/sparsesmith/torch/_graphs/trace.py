"""Asks torch.compile what a function reads, and whether any of that has changed."""

import contextlib
import operator
import random
import re
import warnings
from collections.abc import Callable, Sequence
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor

from ... import _torch_private as private
from ..._imports import is_foundation
from .row_reads import RowReads

CONSTANTS = (bool, int, float, str, type(None), torch.dtype, torch.device)

Call = tuple[tuple[Any, ...], dict[str, Any]]


_form_of = operator.attrgetter("__class__", "requires_grad", "dtype", "shape")
_scratch: set[int] = set()


def scratch(holder: Any) -> Any:
    """Marks a lasting object of ours whose attributes a call may set, since it always sets them back."""
    _scratch.add(id(holder))
    return holder


class Obstacle(Exception):
    """A replay would not do what the function does. The message completes "..., because"."""


class _Stopped(Exception):
    """It ends a call of the traced code before any operation. It has the graph's inputs."""


def _enter(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        raise Obstacle("torch.compile is turned off, and only it can tell what changes")
    # Without one operation there would be no graph, and nothing to stop the call.
    torch.empty(0, device="meta")
    return function(*args, **kwargs)


def _stop(*inputs: Any) -> Any:
    raise _Stopped(inputs)


def _forms_of(tensors: Sequence[Tensor]) -> list[object]:
    return [*map(_form_of, tensors)]


def _readable(expression: str) -> str:
    """Gives the end of one of the compiler's expressions for a value, which the user will recognise."""
    plain = re.sub(
        r"\._(?:modules|parameters|buffers)\['(\w+)'\]|\.__dict__\['(\w+)'\]", r".\1\2", expression
    )
    return re.sub(r"^.*(cell_contents|L\['function'\]|__self__|\b[LG](?=\['))\.?", "", plain) or "a variable"


def _reason_for(error: Exception) -> str:
    lines = re.findall(r'File "(.*)", line (\d+)', str(error).rpartition("from user code")[2])
    own = [f" at {path}:{line}" for path, line in lines if not path.startswith(tuple(torch.__path__))]
    return f"torch.compile cannot follow it{own[-1] if own else ''} ({str(error).strip().splitlines()[0]})"


class Trace:
    """The function as torch.compile sees it for one form of its arguments and one state of Python.

    Raises Obstacle unless the function is one graph of operations, with no effect in Python but on `.grad`.
    """

    def __init__(self, function: Callable[..., Any], call: Call, fuses: bool = False) -> None:
        self._function, self._fuses = function, fuses
        self._obstacle: str | None = None
        self._on_graph: Callable[..., Any] = _stop
        # torch.compile keeps its work with the code object, so a copy keeps this trace apart from all others.
        self._enter = FunctionType(_enter.__code__.replace(), globals())
        classes: dict[type, None] = {}
        undoing = contextlib.ExitStack()

        def meet(value: Any) -> None:
            classes[value if issubclass(type(value), type) else type(value)] = None
            # The compiler calls a generator's bound method, to see what type it gives.
            if isinstance(value, MethodType | BuiltinMethodType) and isinstance(
                value.__self__, random.Random
            ):
                undoing.callback(value.__self__.setstate, value.__self__.getstate())

        try:
            with undoing, private.tracing_strictly(meet), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                torch.compile(self._enter, backend=self._take, fullgraph=True, dynamic=False)(function, *call)
        except _Stopped as stopped:
            self._compiled, self._forms = private.Compiled(self._enter), _forms_of(stopped.args[0])
        except Obstacle:
            raise
        except Exception as error:
            raise Obstacle(self._obstacle or _reason_for(error)) from error
        bases = {
            base: None for kind in classes for base in kind.__mro__ if not is_foundation(base.__module__)
        }
        self._classes = [(base, vars(base), dict(vars(base))) for base in bases]

    def _take(self, graph: Any, inputs: list[Any]) -> Callable[..., Any]:
        changed = [
            (owner, names)
            for value, owner, names in private.traced_changes()
            if names != ("grad",) and id(value) not in _scratch
        ]
        if changed:
            owner, names = changed[0]
            what = _readable(".".join([owner, *map(str, names[:1])]))
            self._obstacle = f"it changes `{what}` in Python, which a replay would not do"
        elif private.traced_draws():
            self._obstacle = "it draws random numbers on the CPU"
        elif not all(isinstance(value, Tensor) for value in inputs):
            self._obstacle = "it gives an operation an object that is not a tensor or a constant"
        if self._obstacle:
            raise Obstacle(self._obstacle)  # The compiler wraps it in an error of its own.
        self.outputs = len(graph.graph.find_nodes(op="output")[0].args[0])
        self.row_reads = RowReads(graph.graph)
        # With PyTorch's own random operations, the compiled graph draws the numbers that the function would.
        self.run: Callable[..., Sequence[Tensor]] = (
            private.compile_with_inductor(graph, inputs, {"fallback_random": True})
            if self._fuses
            else graph.forward
        )
        return lambda *given: self._on_graph(*given)

    def _variables(self, call: Call) -> dict[str, Any]:
        return {"function": self._function, "args": call[0], "kwargs": call[1]}

    def _changed_class(self) -> type | None:
        for kind, members, before in self._classes:
            try:
                if members != before:
                    return kind
            except (RuntimeError, ValueError):  # A tensor or an array has been replaced.
                return kind
        return None

    def inputs(self, call: Call) -> Sequence[Tensor] | None:
        """Every tensor that the function would read in this call, or None if the trace no longer holds."""
        if self._changed_class() is not None or not self._compiled.holds(self._variables(call)):
            return None
        try:
            self._compiled.run(self._function, *call)
        except _Stopped as stopped:
            inputs: Sequence[Tensor] = stopped.args[0]
        # PyTorch 2.6 does not guard a module's parameter again while that stays the same object.
        return inputs if _forms_of(inputs) == self._forms else None

    def result(self, call: Call, outputs: Sequence[Tensor]) -> Any:
        """What the function returns if its graph gives these outputs."""
        self._on_graph = lambda *_: outputs
        try:
            return self._compiled.run(self._function, *call)
        finally:
            self._on_graph = _stop

    def change(self, call: Call) -> str:
        """Names something that has changed, after `inputs` has given None."""
        if kind := self._changed_class():
            return f"an attribute of the class {kind.__name__}"
        guard = self._compiled.failed_guard(self._variables(call))
        if "L['args']" in guard and re.search(r"L\['args'\](\[[^]]*\])*(?![.\[])", guard):
            return "the form of its arguments, or a Python number among them,"
        found = re.search(r"[LG]\['[^\s,)]*", guard)
        return f"`{_readable(found[0].rstrip(chr(39)))}`" if found else "something that it reads"
