"""A collection's lookup under autograd: a plain function in eager mode, and custom ops under a tracer."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _torch_private as private
from .._core.eager import are_plain, may_skip_dispatcher
from .._core.ops import LIBRARY, refuse_transform
from .binding import Batch
from .links import anchors_for, needs_links
from .recording import record_linked, record_traced, record_unlinked
from .records import Record, copy_of
from .tables import CUDAGRAPH_UNSAFE, Tables


def _by_table(
    flat: Tensor | None, shapes: Sequence[tuple[int, int]], trained: Sequence[bool]
) -> list[Tensor | None]:
    if flat is None or not any(trained):
        return [None] * len(shapes)
    parts = flat.split([rows * width * flag for (rows, width), flag in zip(shapes, trained, strict=True)])
    return [
        part.view(shape) if flag else None for part, shape, flag in zip(parts, shapes, trained, strict=True)
    ]


def _refuse_second_derivative() -> None:
    if torch.is_grad_enabled():
        raise NotImplementedError("a collection has no second derivative; leave out create_graph=True")


class _EagerLookup(torch.autograd.Function):
    """Its leaves are the weights. A lookup that records has two anchors before them, or those alone."""

    @staticmethod
    def forward(
        ctx: Any,
        given: tuple[Tables, list[Tensor], list[bool], Batch, bool],
        values: Tensor | None,
        *leaves: Tensor,
    ) -> Tensor:
        tables, weights, trained, batch, of_values = given
        ctx.settings = tables, weights, trained, of_values, tables.records, leaves
        copy = None
        # A loader may refill its buffers before a TableOptimizer's step, even through NumPy, which PyTorch
        # does not see.
        if tables.records and tables.in_backward is None:
            copy = batch.indices.new_empty(batch.indices.numel() + batch.offsets.numel())
        out = tables.look_up(weights, trained, batch, of_values, copy)
        if copy is not None:
            batch = copy_of(batch, copy if out.numel() else None)
        ctx.save_for_backward(*batch, *(weights if of_values else ()))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _refuse_second_derivative()
        tables, weights, trained, of_values, records, leaves = ctx.settings
        indices, offsets, values, *saved = ctx.saved_tensors
        batch, flat, for_values = Batch(indices, offsets, values), None, None
        if records != tables.records:
            raise RuntimeError(
                "a collection's TableOptimizer was made between a lookup and its backward pass"
            )
        if not are_plain((gradient,)):
            gradient = gradient.clone()  # This gives memory to a lazy zero or negation.
        if of_values or not records:
            flat, for_values = tables.differentiate(saved or weights, trained, batch, of_values, gradient)
        if not records:
            return None, for_values, *_by_table(flat, tables.layout.shapes, trained)
        if len(leaves) > 2:
            return (
                None,
                for_values,
                None,
                None,
                *record_linked(ctx, tables, weights, trained, Record(batch, gradient)),
            )
        if leaves:
            record_unlinked(leaves[1], tables, weights, trained, Record(batch, gradient))
        return None, for_values, *[None] * len(leaves)


_apply_eagerly: Callable[..., Tensor] = private.bare_apply(_EagerLookup)


def _tables_of(handle: int) -> Tables:
    if (tables := Tables.by_handle.get(handle)) is None:
        raise RuntimeError("a traced or exported collection runs only while its module lives in this process")
    return tables


def _dense_batch(indices: Tensor, offsets: Tensor, values: Tensor | None) -> Batch:
    return Batch(indices.contiguous(), offsets.contiguous(), None if values is None else values.contiguous())


# PyTorch 2.6 cannot infer a schema from `list[Tensor]`, so the schemas are written out.
_BATCH = "Tensor indices, Tensor offsets, Tensor? values, SymInt handle, bool[] trained, bool values_gradient"


def _define(name: str, schema: str, run: Callable[..., Any], allocate: Callable[..., Any], *tags: Any) -> Any:
    LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    LIBRARY.impl(name, private.never_traced(run), "CompositeExplicitAutograd")
    torch.library.register_fake(f"sparsesmith::{name}", allocate, lib=LIBRARY)
    return getattr(torch.ops.sparsesmith, name).default


def _look_up(weights: list[Tensor], _: Tensor | None, *given: Any) -> Tensor:
    handle, trained, of_values = given[3:6]
    return _tables_of(handle).look_up(weights, trained, _dense_batch(*given[:3]), of_values)


def _allocate_output(weights: list[Tensor], _: Tensor | None, indices: Tensor, *given: Any) -> Tensor:
    return indices.new_empty(given[-3:-1], dtype=given[-1])


_forward = _define(
    "collection",
    f"(Tensor[] weights, Tensor? anchor, {_BATCH}, SymInt rows, SymInt columns, ScalarType dtype) -> Tensor",
    _look_up,
    _allocate_output,
)


def _run_backward(gradient: Tensor, weights: list[Tensor], *given: Any) -> tuple[Tensor, Tensor]:
    handle, trained, of_values, _, dtype = given[3:]
    tables = _tables_of(handle)
    batch = _dense_batch(*given[:3])
    flat, for_values = tables.differentiate(weights or tables.weights(), trained, batch, of_values, gradient)
    return (
        gradient.new_empty(0, dtype=dtype) if flat is None else flat,
        gradient.new_empty(0, dtype=torch.float32) if for_values is None else for_values,
    )


def _allocate_gradients(
    gradient: Tensor, _: list[Tensor], indices: Tensor, *given: Any
) -> tuple[Tensor, Tensor]:
    of_values, elements, dtype = given[-3:]
    for_values = gradient.new_empty(indices.numel() if of_values else 0, dtype=torch.float32)
    return gradient.new_empty(elements, dtype=dtype), for_values


_backward = _define(
    "collection_backward",
    f"(Tensor gradient, Tensor[] weights, {_BATCH}, SymInt elements, ScalarType dtype) -> (Tensor, Tensor)",
    _run_backward,
    _allocate_gradients,
)


def _allocate_for_anchor(gradient: Tensor, *_: Any) -> Tensor:
    return gradient.new_empty((), dtype=torch.float32, device=gradient.device if CUDAGRAPH_UNSAFE else "cpu")


def _run_record(gradient: Tensor, *given: Any) -> Tensor:
    tables = _tables_of(given[3])
    tables.anchor.grad = None  # The last one may lie in a CUDA graph's memory, which is not to be added to.
    record_traced(tables, given[4], _dense_batch(*given[:3]), gradient)
    return _allocate_for_anchor(gradient).zero_()


# The op's result is the gradient of the collection's anchor, which keeps a compiler from dropping it.
# `serial` keeps one from merging two equal lookups' records. The op must run at every step, so inductor may
# not put it in a CUDA graph. Where PyTorch has no tag for that, an anchor on the CPU does it.
_record = _define(
    "collection_record",
    f"(Tensor gradient, {_BATCH}, int serial) -> Tensor",
    _run_record,
    _allocate_for_anchor,
    *CUDAGRAPH_UNSAFE,
)
_serials = itertools.count()


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weights, anchor, indices, offsets, values, *ctx.settings = inputs[:8]
    ctx.records, ctx.shapes, ctx.dtype = anchor is not None, [w.shape for w in weights], weights[0].dtype
    ctx.save_for_backward(indices, offsets, values, *(weights if ctx.settings[-1] else ()))


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    _refuse_second_derivative()
    indices, offsets, values, *weights = ctx.saved_tensors
    given, (_, trained, of_values) = (indices, offsets, values, *ctx.settings), ctx.settings
    dense = [flag and not ctx.records for flag in trained]
    flat = for_values = for_anchor = None
    if of_values or not ctx.records:
        elements = sum(shape.numel() for shape in itertools.compress(ctx.shapes, dense))
        flat, for_values = _backward(gradient, weights, *given, elements, ctx.dtype)
    if ctx.records:
        for_anchor = _record(gradient, *given, next(_serials))
    for_tables = _by_table(flat, ctx.shapes, dense)
    return for_tables, for_anchor, None, None, for_values if of_values else None, *[None] * 6


torch.library.register_autograd(
    "sparsesmith::collection", _differentiate, setup_context=_remember, lib=LIBRARY
)


def look_up(
    tables: Tables, weights: list[Tensor], indices: Tensor, offsets: Tensor, values: Tensor | None
) -> Tensor:
    """The problem ignores `torch.no_grad`, so validation runs the kernels that were tuned for training."""
    trained = [weight.requires_grad for weight in weights]
    of_values = values is not None and values.requires_grad
    records = tables.records and any(trained)
    if not may_skip_dispatcher((indices, offsets, values)):
        if not torch.compiler.is_compiling() and any(
            map(private.is_differentiated_by_transform, [*weights, values])
        ):
            refuse_transform()
        rows = (offsets.shape[0] - 1) // tables.features if tables.pools else indices.shape[0]
        dtype = torch.float32 if tables.float_output else weights[0].dtype
        given = (indices, offsets, values, tables.handle, trained, of_values)
        out: Tensor = _forward(
            weights, tables.anchor if records else None, *given, rows, tables.columns, dtype
        )
        return out
    batch = _dense_batch(indices, offsets, values)
    if not torch.is_grad_enabled():
        return tables.look_up(weights, trained, batch, of_values)
    leaves = [] if tables.records else weights
    if records:
        leaves = anchors_for(tables, indices) + (weights if needs_links(tables, weights) else [])
    return _apply_eagerly((tables, weights, trained, batch, of_values), batch.values, *leaves)
