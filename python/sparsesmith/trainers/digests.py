"""Digests of a trainer's code as it is loaded: a function, and all of the trainer's own that it can call.

A digest covers the syntax tree without comments, docstrings, annotations and layout, so it is the same under
every Python.
"""

import ast
import dataclasses
import functools
import hashlib
import inspect
import linecache
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from .._imports import home_of, is_foundation

_IGNORED_FIELDS = frozenset({"annotation", "returns", "type_comment", "kind", "ctx"})
_Function = ast.FunctionDef | ast.Lambda
_ABSENT = object()


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _c_tokens(source: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", re.sub(r"//.*|/\*(?s:.*?)\*/", "", source))


def _canonical(node: Any) -> Any:
    if isinstance(node, list):
        return [_canonical(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.JoinedStr):
        # Python versions differ in the empty parts that they leave in a format string.
        return [_canonical(part) for part in node.values if getattr(part, "value", None) != ""]
    if isinstance(node, ast.Constant):
        if isinstance(node.value, str) and "\n" in node.value:  # It is the source of a CUDA kernel.
            return _c_tokens(node.value)
        return repr(node.value)
    if isinstance(node, ast.AnnAssign) and node.value is not None:
        return _canonical(ast.Assign([node.target], node.value))
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in _IGNORED_FIELDS]
    return [
        type(node).__name__,
        *[(name, _canonical(value)) for name, value in fields if value not in (None, [])],
    ]


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


@functools.cache
def _parsed(source: str, path: str) -> tuple[list[_Function], list[CodeType]]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree, code = ast.parse(source), compile(source, path, "exec", dont_inherit=True)
    return [node for node in ast.walk(tree) if isinstance(node, _Function)], list(_codes_in(code))


def _definition_of(code: CodeType) -> _Function | None:
    """None if the file is gone, or no longer holds the code that was loaded from it."""
    try:
        definitions, codes = _parsed("".join(linecache.getlines(code.co_filename)), code.co_filename)
    except SyntaxError:
        return None
    found = [
        node
        for node in definitions
        if getattr(node, "name", "<lambda>") == code.co_name
        and min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
    ]
    return found[0] if len(found) == 1 and code in codes else None


def _mentions(node: ast.AST, marks: Sequence[str]) -> bool:
    return any(
        isinstance(part, ast.Attribute) and ast.unparse(part).endswith(tuple(marks))
        for part in ast.walk(node)
    )


def _span(statements: list[ast.stmt], marks: Sequence[str]) -> list[ast.stmt]:
    """The shortest run of neighbouring statements that holds every mention of the marks."""
    places = [i for i, statement in enumerate(statements) if _mentions(statement, marks)]
    if len(places) == 1 and isinstance(loop := statements[places[0]], ast.For):
        return _span(loop.body, marks) if not any(_mentions(s, marks) for s in loop.orelse) else [loop]
    return statements[places[0] : places[-1] + 1] if places else statements


def _is_library(name: str) -> bool:
    return is_foundation(name) or name.partition(".")[0] in ("numpy", "cupy", "cupy_backends")


def _is_trainers_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and not _is_library(home_of(value))


def _is_generated(owner: type, member: Any) -> bool:
    """The methods that `dataclass` writes differ between Pythons, and hold only its fields' defaults."""
    if not (dataclasses.is_dataclass(owner) and isinstance(member, FunctionType)):
        return False
    function = inspect.unwrap(member)
    return home_of(function) == "dataclasses" or function.__code__.co_filename == "<string>"


class Code:
    """`digests` maps each digest to the name that the user knows its code by. `members` has the names of the
    methods, which an instance could hide."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self.members: set[str] = set()
        # Each name that was followed has the function that looks it up, and what that gave.
        self._bindings: dict[tuple[int, str], tuple[Callable[[], Any], Any]] = {}
        self._seen: set[tuple[str, int, int]] = set()

    def is_still_loaded(self) -> bool:
        """Whether every name that was followed is still bound to the same object."""
        for read, value in self._bindings.values():  # noqa: SIM110
            if read() is not value:
                return False
        return True

    def member(self, owner: type, name: str) -> Any:
        self.members.add(name)
        return next(
            (value for base in owner.__mro__ if (value := self._read(base, name)) is not _ABSENT), None
        )

    def add_methods(self, owner: type, *names: str) -> "Code":
        for name in names:
            self.add(name, self.member(owner, name), owner)
        return self

    def add(self, name: str, value: Any, owner: type | None = None) -> "Code":
        """`name` is the one by which the trainer reaches `value`. `owner` is the class of its `self`."""
        if (name, id(value), id(owner)) in self._seen:
            return self
        self._seen.add((name, id(value), id(owner)))
        if isinstance(value, staticmethod | classmethod | MethodType):
            return self.add(name, value.__func__, owner)
        if _is_trainers_function(value):
            self._add_function(name, value, owner)
        elif isinstance(value, ModuleType):
            if _is_library(value.__name__):
                self._note(name, f"the import of {name}", value.__name__)
        elif hasattr(value, "__wrapped__"):
            self.add(name, value.__wrapped__, owner)
        elif isinstance(value, type):
            self._add_class(name, value)
        elif type(value) in (int, float, str, tuple):
            self._note(name, name, _canonical(ast.Constant(value)))
        # Flags, None and dicts are left out. Known code keeps its caches there, and whether it has CuPy.
        elif type(value) not in (bool, type(None), dict):
            self._note(name, name, getattr(value, "__name__", type(value).__name__))
        return self

    def add_statements(self, function: Any, *marks: str, from_start: bool = False) -> "Code":
        """Adds the function without what it calls. With marks, only the statements between their mentions."""
        # Our own stand-ins may wrap it. A wrapper of the user's is not known.
        while is_foundation(home_of(function)) and hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        content: Any = _definition_of(function.__code__)
        if marks and isinstance(content, ast.FunctionDef):
            span = _span(content.body, marks)
            start = [
                content.args,
                *content.decorator_list,
                *[s for s in content.body if s.lineno < span[0].lineno],
            ]
            content = start + span if from_start else span
        title = f"{function.__qualname__} around {marks[0]}" if marks else function.__qualname__
        self._note(function.__name__, title, _canonical(content))
        return self

    def add_c_source(self, name: str, source: str) -> None:
        self._note(name, name, _c_tokens(source))

    def _read(self, holder: Any, name: str) -> Any:
        """`holder` is a class, or the globals of a module."""
        read = functools.partial((holder if isinstance(holder, dict) else vars(holder)).get, name, _ABSENT)
        self._bindings[id(holder), name] = read, read()
        return read()

    def _note(self, name: str, title: str, content: Any) -> None:
        self.digests[hashlib.sha256(repr((name, content)).encode()).hexdigest()[:12]] = title

    def _add_class(self, name: str, kind: type) -> None:
        own = [base for base in kind.__mro__ if not _is_library(base.__module__)]
        self._note(name, name, [base.__name__ for base in kind.__bases__] if own else kind.__name__)
        for base in own:
            for member, value in list(vars(base).items()):
                # A class keeps its compiled kernels too. Those are callable, but they are not descriptors.
                is_member = hasattr(type(value), "__get__") and member not in ("__dict__", "__weakref__")
                if is_member and not _is_generated(base, value):
                    self.add(f"{name}.{member}", self._read(base, member))

    def _add_function(self, name: str, function: FunctionType, owner: type | None) -> None:
        code = function.__code__
        definition = _definition_of(code)
        self._note(name, getattr(code, "co_qualname", function.__qualname__), _canonical(definition))
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if variable != "__class__":
                self.add(variable, cell.cell_contents, owner)
        used = {used for inner in _codes_in(code) for used in inner.co_names}
        # The defaults have been evaluated already, from names that may since have changed.
        for position, default in enumerate(function.__defaults__ or ()):
            self.add(f"{name}'s default {position}", default)
        for node in ast.walk(definition) if definition else ():
            if isinstance(node, ast.Name) and node.id in used and node.id in function.__globals__:
                self.add(node.id, self._read(function.__globals__, node.id))
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                holder = function.__globals__.get(node.value.id)
                if node.value.id == "self" and owner is not None:
                    member = inspect.getattr_static(owner, node.attr, None)
                    if callable(member) or hasattr(member, "__get__"):
                        self.add_methods(owner, node.attr)
                elif isinstance(holder, ModuleType):
                    self._add_from_module(holder, node.attr)

    def _add_from_module(self, module: ModuleType, name: str) -> None:
        """A library's function counts only if the user has put one of their own in its place."""
        value = vars(module).get(name, _ABSENT)
        if value is not _ABSENT and (_is_trainers_function(value) or not _is_library(module.__name__)):
            self.add(name, self._read(vars(module), name))
