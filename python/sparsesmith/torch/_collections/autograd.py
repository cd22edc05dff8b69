"""A collection's lookup under autograd: a plain function in eager mode, and two custom ops under a tracer.

Tables that are updated inside backward get no gradient, so an anchor stands in for them as the input that
needs one. The backward op does not declare the update, since a compiler would then copy the tables.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _torch_private as private
from .._core.eager import are_plain, may_skip_dispatcher
from .tables import HOST_ANCHOR, Batch, Tables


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


def _run_backward(
    tables: Tables, saved: Sequence[Tensor], trained: Sequence[bool], batch: Batch, gradient: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    weights = saved or tables.weights()
    gradients = tables.differentiate(weights, trained, batch, gradient)
    if tables.is_fused:
        torch.autograd.graph.increment_version(weights)
    return gradients


class _EagerLookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        given: tuple[Tables, list[Tensor], list[bool], Batch],
        values: Tensor | None,
        *leaves: Tensor,
    ) -> Tensor:
        tables, weights, trained, batch = given
        ctx.settings = tables, trained, batch.values_gradient
        ctx.save_for_backward(*batch[:3], *(weights if batch.values_gradient and not tables.is_fused else ()))
        return tables.look_up(weights, trained, batch)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _refuse_second_derivative()
        tables, trained, values_gradient = ctx.settings
        indices, offsets, values, *weights = ctx.saved_tensors
        if not are_plain((gradient,)):
            gradient = gradient.clone()  # This gives memory to a lazy zero or negation.
        flat, of_values = _run_backward(
            tables, weights, trained, Batch(indices, offsets, values, values_gradient), gradient
        )
        if tables.is_fused:
            return None, of_values, None
        return None, of_values, *_by_table(flat, tables.layout.shapes, trained)


_apply_eagerly: Callable[..., Tensor] = private.bare_apply(_EagerLookup)


def _tables_of(handle: int) -> Tables:
    if (tables := Tables.by_handle.get(handle)) is None:
        raise RuntimeError("a traced or exported collection runs only while its module lives in this process")
    return tables


def _dense_batch(indices: Tensor, offsets: Tensor, values: Tensor | None, values_gradient: bool) -> Batch:
    return Batch(
        indices.contiguous(),
        offsets.contiguous(),
        None if values is None else values.contiguous(),
        values_gradient,
    )


# PyTorch 2.6 cannot infer a schema from `list[Tensor]`, so the schemas are written out.
_BATCH = "Tensor indices, Tensor offsets, Tensor? values, SymInt handle, bool[] trained, bool values_gradient"


@torch.library.custom_op(
    "sparsesmith::collection",
    mutates_args=(),
    schema=f"(Tensor[] weights, Tensor? anchor, {_BATCH}, SymInt rows, SymInt columns, ScalarType dtype) "
    "-> Tensor",
)
def _forward(
    weights: list[Tensor],
    anchor: Tensor | None,
    indices: Tensor,
    offsets: Tensor,
    values: Tensor | None,
    handle: int,
    trained: list[bool],
    values_gradient: bool,
    rows: int,
    columns: int,
    dtype: torch.dtype,
) -> Tensor:
    return _tables_of(handle).look_up(
        weights, trained, _dense_batch(indices, offsets, values, values_gradient)
    )


@_forward.register_fake
def _allocate_output(
    weights: list[Tensor],
    anchor: Tensor | None,
    indices: Tensor,
    offsets: Tensor,
    values: Tensor | None,
    handle: int,
    trained: list[bool],
    values_gradient: bool,
    rows: int,
    columns: int,
    dtype: torch.dtype,
) -> Tensor:
    return indices.new_empty((rows, columns), dtype=dtype)


@torch.library.custom_op(
    "sparsesmith::collection_backward",
    mutates_args=(),
    schema=f"(Tensor gradient, Tensor[] weights, {_BATCH}, SymInt elements, ScalarType dtype) "
    "-> (Tensor, Tensor)",
)
def _backward(
    gradient: Tensor,
    weights: list[Tensor],
    indices: Tensor,
    offsets: Tensor,
    values: Tensor | None,
    handle: int,
    trained: list[bool],
    values_gradient: bool,
    elements: int,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    """Where the tables get no gradient, the first result has one element, which is the anchor's."""
    batch = _dense_batch(indices, offsets, values, values_gradient)
    flat, of_values = _run_backward(_tables_of(handle), weights, trained, batch, gradient)
    return (
        gradient.new_zeros(elements, dtype=dtype) if flat is None else flat,
        gradient.new_empty(0, dtype=torch.float32) if of_values is None else of_values,
    )


@_backward.register_fake
def _allocate_gradients(
    gradient: Tensor,
    weights: list[Tensor],
    indices: Tensor,
    offsets: Tensor,
    values: Tensor | None,
    handle: int,
    trained: list[bool],
    values_gradient: bool,
    elements: int,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    return gradient.new_empty(elements, dtype=dtype), gradient.new_empty(
        indices.numel() if values_gradient else 0, dtype=torch.float32
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weights, anchor, indices, offsets, values, ctx.handle, ctx.trained, ctx.values_gradient = inputs[:8]
    ctx.is_fused, ctx.shapes, ctx.dtype = (
        anchor is not None,
        [weight.shape for weight in weights],
        weights[0].dtype,
    )
    ctx.save_for_backward(
        indices, offsets, values, *(weights if ctx.values_gradient and anchor is None else ())
    )


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    _refuse_second_derivative()
    indices, offsets, values, *weights = ctx.saved_tensors
    elements = sum(shape.numel() for shape, flag in zip(ctx.shapes, ctx.trained, strict=True) if flag)
    first_result = (1, torch.float32) if ctx.is_fused else (elements, ctx.dtype)
    flat, of_values = _backward(
        gradient,
        weights,
        indices,
        offsets,
        values,
        ctx.handle,
        ctx.trained,
        ctx.values_gradient,
        *first_result,
    )
    of_tables = _by_table(None if ctx.is_fused else flat, ctx.shapes, ctx.trained)
    return (
        of_tables,
        flat[0] if ctx.is_fused else None,
        None,
        None,
        of_values if ctx.values_gradient else None,
        *[None] * 6,
    )


_forward.register_autograd(_differentiate, setup_context=_remember)


def look_up(
    tables: Tables, weights: list[Tensor], indices: Tensor, offsets: Tensor, values: Tensor | None
) -> Tensor:
    """The problem ignores `torch.no_grad`, so validation runs the kernels that were tuned for training."""
    trained = [weight.requires_grad for weight in weights]
    values_gradient, updates = values is not None and values.requires_grad, tables.is_fused and any(trained)
    if not may_skip_dispatcher((indices, offsets, values)):
        rows = (offsets.shape[0] - 1) // tables.features if tables.pools else indices.shape[0]
        dtype = torch.float32 if tables.float_output else weights[0].dtype
        anchor = tables.anchor if updates else None
        out: Tensor = _forward(
            weights,
            anchor,
            indices,
            offsets,
            values,
            tables.handle,
            trained,
            values_gradient,
            rows,
            tables.columns,
            dtype,
        )
        return out
    batch = _dense_batch(indices, offsets, values, values_gradient)
    if not torch.is_grad_enabled():
        return tables.look_up(weights, trained, batch)
    leaves = weights if not tables.is_fused else [HOST_ANCHOR] if updates else []
    out = _apply_eagerly((tables, weights, trained, batch), batch.values, *leaves)
    return out
