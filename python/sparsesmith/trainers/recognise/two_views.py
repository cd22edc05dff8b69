"""Runs two calls of a sparse layer as one, so that both views share a sort and a gradient buffer.

Trainers call the layer once for each side. Where a `forward` plainly gives two of its own arguments to the
same layer, it is wrapped to announce them. The first call then works out both results, and keeps the second.
"""

import ast
import functools
import inspect
import itertools
import textwrap
import threading
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import Tensor

from ...torch._graphs.trace import scratch
from .signatures import by_name

_STRAIGHT_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.Return)
_BRANCHES = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.comprehension)


class _Pairing:
    """The pairs of parameters that a `forward` swaps. They are forgotten once a second result goes unused, as
    it does where each view has a table of its own."""

    def __init__(self, names: list[tuple[str, str]]) -> None:
        self.names = names


class _Views:
    """The state of one call of a `forward`. Each pair is an argument of its first call and of its second."""

    def __init__(self, pairs: list[tuple[Any, Any]]) -> None:
        self.pairs = pairs
        self.kept: list[tuple[list[Any], bool, Tensor]] = []

    def partner_of(self, tensor: Any) -> Any:
        for first, second in self.pairs:
            if tensor is first:
                return second
        return tensor


_scope = scratch(threading.local())


def _are_alike(first: Any, second: Any) -> bool:
    if first is None or not isinstance(second, Tensor):
        return first is second
    traits = [(t.shape, t.dtype, t.layout, t.device, t.requires_grad) for t in (first, second)]
    return traits[0] == traits[1]


def run(
    for_one: Callable[..., Tensor],
    for_both: Callable[..., tuple[Tensor, Tensor]],
    batch: Sequence[Any],
    table: Sequence[Any],
) -> Tensor:
    views: _Views | None = getattr(_scope, "views", None)
    if views is None:
        return for_one(*batch, *table)
    if views.kept:
        arguments, has_gradient, result = views.kept[0]
        is_same = [ours is theirs for ours, theirs in zip(arguments, [*batch, *table], strict=False)]
        if all(is_same) and has_gradient == torch.is_grad_enabled():
            views.kept.clear()
            return result
        return for_one(*batch, *table)
    other = [views.partner_of(tensor) for tensor in batch]
    if other[0] is batch[0] or not all(_are_alike(*pair) for pair in zip(batch, other, strict=True)):
        return for_one(*batch, *table)
    first, second = for_both(*batch, *other, *table)
    views.kept.append(([*other, *table], torch.is_grad_enabled(), second))
    return first


def _calls_in(statement: ast.stmt, layers: Container[str]) -> list[ast.Call]:
    """Gives the calls of a member or of a sparse layer that the statement is sure to make, in order."""
    nodes = list(ast.walk(statement))
    if not isinstance(statement, _STRAIGHT_STATEMENTS) or any(isinstance(node, _BRANCHES) for node in nodes):
        return []
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    ours = [
        call for call in calls if (root := ast.unparse(call.func).split(".")[0]) == "self" or root in layers
    ]
    return sorted(ours, key=lambda call: (call.lineno, call.col_offset))


def _swapped(first: ast.Call, second: ast.Call, parameters: Sequence[str]) -> list[tuple[str, str]]:
    """Gives the pairs of parameters in which two calls differ, if they differ in nothing else."""
    texts = [
        [ast.unparse(part) for part in (call.func, *call.args, *(named.value for named in call.keywords))]
        for call in (first, second)
    ]
    pairs = [(one, other) for one, other in itertools.zip_longest(*texts) if one != other]
    is_swap = texts[0][0] == texts[1][0] and all(text in parameters for pair in pairs for text in pair)
    return pairs if is_swap else []


def _swapped_parameters(
    forward: Any, parameters: Sequence[str], layers: Container[str]
) -> list[tuple[str, str]]:
    """The calls must be in one statement or in neighbours, so that nothing changes a view between them."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(forward))).body
    except (OSError, SyntaxError, ValueError):
        return []
    statements = [_calls_in(statement, layers) for statement in getattr(definition, "body", [])]
    for calls, following in itertools.pairwise([*statements, []]):
        for first, second in itertools.combinations([*calls, *following], 2):
            if pairs := _swapped(first, second, parameters):
                return pairs
    return []


def announce_views(owner: Any, layers: Container[str]) -> None:
    """Wraps the `forward` of a module's class, if it has two views. `layers` are the sparse layers' names."""
    original = vars(owner).get("forward")
    if not inspect.isfunction(original) or hasattr(original, "_announces_views"):
        return
    parameters = tuple(inspect.signature(original).parameters)
    pairing = _Pairing(_swapped_parameters(original, parameters, layers) if len(parameters) > 2 else [])
    if not pairing.names:
        return

    @functools.wraps(original)
    def forward(*args: Any, **kwargs: Any) -> Any:
        given = {**by_name(parameters, args), **kwargs}
        outer = getattr(_scope, "views", None)
        _scope.views = views = _Views(
            [(given.get(first), given.get(second)) for first, second in pairing.names]
        )
        try:
            result = original(*args, **kwargs)
        finally:
            _scope.views = outer
        if views.kept:
            pairing.names = []
        return result

    forward._announces_views = True  # type: ignore[attr-defined]
    owner.forward = forward
