"""The backward pass of a collection that has an optimizer: it adds a record to the tables' `.grad`."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from ... import _torch_private as private
from .binding import Batch
from .records import Record, copy_of
from .tables import Tables

# Every recording lookup has this input. Nobody can ask for its gradient, so a backward pass reaches it only
# if it accumulates into every leaf. On the CPU it ties no stream to a graph, and so never disturbs a capture.
with torch.inference_mode(False):
    ANCHOR = torch.zeros((), device="cpu", requires_grad=True)
    _ANCHORS_NODE = get_gradient_edge(ANCHOR).node


def _wishes(node: Any, weights: Sequence[Tensor]) -> tuple[list[bool], list[bool]]:
    """Gives the weights into which this pass accumulates, and those whose gradient `autograd.grad`
    returns."""
    edges = {id(edge.variable): edge for edge, _ in node.next_functions if hasattr(edge, "variable")}
    uses = [private.use_of_leaf(edges[id(weight)]) if id(weight) in edges else None for weight in weights]
    return [use == "accumulated" for use in uses], [use == "returned" for use in uses]


def record_eagerly(
    node: Any,
    tables: Tables,
    weights: Sequence[Tensor],
    trained: Sequence[bool],
    batch: Batch,
    gradient: Tensor,
) -> list[Tensor | None]:
    """Gives a dense gradient for each weight that needs one from autograd: one that has a hook, one that
    `autograd.grad` asks for, and one that `functional_call` has put in the module's place."""
    dense: list[Tensor | None] = [None] * len(weights)
    record = Record(batch if tables.in_backward else copy_of(batch), gradient)
    is_own = all(map(operator.is_, weights, tables.weights()))
    if not is_own:
        added, returned = [False] * len(weights), list(trained)
    elif private.use_of_leaf(_ANCHORS_NODE):
        added, returned = list(trained), []
    else:
        added, returned = _wishes(node, weights)
    accumulates = any(added)
    if private.any_has_gradient_hooks(weights):
        hooked = [flag and private.has_gradient_hooks(w) for w, flag in zip(weights, added, strict=True)]
        added = [*map(operator.xor, added, hooked)]
        returned = [*map(any, itertools.zip_longest(returned, hooked))]
    if accumulates:
        (tables.in_backward or tables.ledger).add(weights, added, record)
    for number in itertools.compress(itertools.count(), returned):
        alone = tables.ledger.alone(number, weights[number], record)
        dense[number] = alone.elements("a hook, autograd.grad or functional_call")
    return dense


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
