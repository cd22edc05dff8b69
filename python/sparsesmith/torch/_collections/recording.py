"""The backward pass of a collection that has an optimizer: it adds a record to the tables' `.grad`."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _torch_private as private
from . import links
from .binding import Batch
from .records import Record, copy_of
from .tables import Tables


def _wishes(node: Any, weights: Sequence[Tensor]) -> tuple[list[bool], list[bool]]:
    """Gives the weights into which this pass accumulates, and those whose gradient `autograd.grad`
    returns."""
    edges = {id(edge.variable): edge for edge, _ in node.next_functions if hasattr(edge, "variable")}
    uses = [private.use_of_leaf(edges[id(weight)]) if id(weight) in edges else None for weight in weights]
    return [use == "accumulated" for use in uses], [use == "returned" for use in uses]


def _dense(tables: Tables, number: int, weight: Tensor, record: Record) -> Tensor:
    return tables.ledger.alone(number, weight, record).elements("a hook, autograd.grad or functional_call")


def record_linked(
    node: Any, tables: Tables, weights: Sequence[Tensor], trained: Sequence[bool], record: Record
) -> list[Tensor | None]:
    """Gives a dense gradient for each weight that needs one from autograd: one that has a hook, one that
    `autograd.grad` asks for, and one that `functional_call` has put in the module's place."""
    if not all(map(operator.is_, weights, tables.weights())):
        added, returned = [False] * len(weights), list(trained)
    elif links.is_whole_pass():
        added, returned = list(trained), [False] * len(weights)
    else:
        added, returned = _wishes(node, weights)
    hooked = [flag and private.has_gradient_hooks(w) for w, flag in zip(weights, added, strict=True)]
    if any(added):
        (tables.in_backward or tables.ledger).add(weights, [*map(operator.xor, added, hooked)], record)
    return [
        _dense(tables, number, weight, record) if hooked[number] or returned[number] else None
        for number, weight in enumerate(weights)
    ]


def record_unlinked(
    anchor: Tensor, tables: Tables, weights: Sequence[Tensor], trained: Sequence[bool], record: Record
) -> None:
    if not links.is_whole_pass():
        if (request := links.request_of_pass(tables, anchor)) is None:
            return
        trained = [
            flag and id(weight) in request.leaves for weight, flag in zip(weights, trained, strict=True)
        ]
        if not request.accumulates:
            for number, weight in itertools.compress(enumerate(weights), trained):
                dense, earlier = _dense(tables, number, weight, record), request.returned.get(id(weight))
                request.returned[id(weight)] = dense if earlier is None else earlier.add_(dense)
            return
    if private.any_has_gradient_hooks(weights) or not all(map(operator.is_, weights, tables.weights())):
        raise RuntimeError(
            "a collection's weight got a hook, or was replaced, between a lookup and its backward pass; do "
            "that before the lookup"
        )
    if any(trained):
        (tables.in_backward or tables.ledger).add(weights, trained, record)


def record_traced(tables: Tables, trained: Sequence[bool], batch: Batch, gradient: Tensor) -> None:
    """Compiled code has no way to return a dense gradient, and it reuses its buffers."""
    node, weights = private.current_node(), tables.weights()
    leaves = {id(getattr(edge, "variable", None)) for edge, _ in node.next_functions}
    if not leaves.issuperset(map(id, itertools.compress(weights, trained))):
        raise RuntimeError(
            "a compiled or exported collection that has an optimizer trains only its own weights, in the "
            "process that traced it. These are others, as functional_call gives; run it without compiling"
        )
    added, returned = _wishes(node, weights)
    if any(returned) or any(map(private.has_gradient_hooks, itertools.compress(weights, added))):
        raise RuntimeError(
            "a compiled collection that has an optimizer cannot give its tables' gradients to a hook or to "
            "autograd.grad; run it without compiling"
        )
    added = [*map(operator.and_, added, trained)]
    if any(added):
        record = Record(copy_of(batch), gradient.clone(memory_format=torch.contiguous_format))
        (tables.in_backward or tables.ledger).add(weights, added, record)
