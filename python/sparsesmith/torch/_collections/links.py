"""How a backward pass reaches a lookup that records.

Autograd spends longer on an edge to each of a few dozen tables than the GPU does on a small step. So a lookup
is linked to its weights only where something may need the edges. Otherwise its inputs are two anchors, and a
backward pass that names a table among its `inputs` leaves a request for it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from ... import _torch_private as private
from .._core.launch import is_surveyed
from .._core.ranks import has_process_group
from .tables import Request, Tables

# Nobody can ask for this anchor's gradient, so only a pass that accumulates into every leaf reaches it. On
# the CPU it ties no stream to a graph, and disturbs no capture.
with torch.inference_mode(False):
    COMMON_ANCHOR = torch.zeros((), device="cpu", requires_grad=True)
    _COMMON_NODE = get_gradient_edge(COMMON_ANCHOR).node


def new_anchor(tables: Tables, indices: Tensor) -> Tensor:
    """Gives a lookup's own anchor, which a request adds to a pass's inputs.

    It is a leaf on the lookup's stream. Only for such a leaf does autograd have the caller's stream wait for
    the lookup's at the end of a pass, and run the pass's callbacks on the caller's.
    """
    own = indices.new_empty(0, dtype=torch.float32, requires_grad=True)
    tables.own_anchors[id(own)] = own
    return own


def is_whole_pass() -> bool:
    return private.use_of_leaf(_COMMON_NODE) is not None


def request_of_pass(tables: Tables, own_anchor: Tensor) -> Request | None:
    return tables.request if private.use_of_leaf(get_gradient_edge(own_anchor).node) else None


def needs_links(tables: Tables, weights: Sequence[Tensor]) -> bool:
    """The edges serve weights that are not the module's own, hooks, and code that walks the graph, as DDP
    does.

    Whoever hooks a weight's AccumulateGrad node must hold that node, which then holds the weight.
    """
    return (
        [*map(id, weights)] != tables.own_ids
        or max(map(private.users, weights)) > 1
        or private.any_has_gradient_hooks(weights)
        or (tables.in_backward is None and has_process_group())
        or is_surveyed.get()
        or not _watch_partial_passes()
    )


def _leaf_of(given: Any) -> Any:
    return getattr(given.node, "variable", None) if isinstance(given, GradientEdge) else given


def _run_partial_pass(
    run: Callable[..., Any], inputs: Sequence[Any], accumulates: bool, allows_unused: bool
) -> Any:
    """`run` takes the inputs, and whether any may be unused."""
    leaves = [*map(_leaf_of, inputs)]
    request = Request({*map(id, leaves)}, accumulates, {})
    asked = [
        t for t in list(Tables.by_handle.values()) if t.records and not request.leaves.isdisjoint(t.own_ids)
    ]
    if not asked:
        return run(inputs, allows_unused)
    if any(tables.request for tables in asked):
        raise RuntimeError("two backward passes at once name the tables of one collection among their inputs")
    try:
        for tables in asked:
            tables.request = request
        found = run([*inputs, *[anchor for tables in asked for anchor in tables.own_anchors.values()]], True)
    finally:
        for tables in asked:
            tables.request = None
    if accumulates:
        return found
    ours = [request.returned.get(id(leaf)) for leaf in leaves]
    sums = [a if b is None else b if a is None else a + b for a, b in zip(found, ours, strict=False)]
    if not allows_unused and any(gradient is None for gradient in sums):
        raise RuntimeError(
            "an input appears to not have been used in the graph; pass allow_unused=True if that is meant"
        )
    return tuple(sums)


@functools.cache
def _watch_partial_passes() -> bool:
    return private.wrap_partial_passes(_run_partial_pass)
