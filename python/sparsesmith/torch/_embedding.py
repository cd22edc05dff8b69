"""embedding and embedding-bag: one op, whose pooling may be none."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._native import BACKWARD, EMBEDDING, FORWARD
from . import _arguments as arguments
from . import _launch, _lookups, _ops, _table_gradient
from ._eager import check_once
from ._launch import FUTURE_TENSOR, address, dense
from ._lookups import DENSE, NO_GRADIENT, NO_POOLING, SPARSE, Lookup


def _fake_forward(*inputs: Any) -> Tensor:
    indices, weight, offsets, values, pooling, last = inputs[:6]
    _lookups.require_lookup(indices, offsets, values, arguments.require_table(weight), pooling, last)
    out: Tensor = weight.new_empty((*_lookups.batch_shape(indices, offsets, pooling, last), weight.shape[1]))
    return out


def _lookup_in(
    indices: Tensor, weight: Tensor, offsets: Tensor | None, values: Tensor | None, *options: Any
) -> Lookup:
    table = (weight.shape, weight.dtype, arguments.require_table(weight))
    return Lookup(indices, offsets, values, table, options)


def _look_up(
    lookup: Lookup, indices: Tensor, weight: Tensor, offsets: Tensor | None, values: Tensor | None
) -> Tensor:
    out = weight.new_empty(lookup.shape)
    weight, stride = _launch.with_row_stride(weight)
    table = weight.data_ptr()
    lookup.launch(FORWARD, indices, offsets, values, table, stride, out.data_ptr(), 0, 0, 0, 0, 0, 0, 0, 0)
    if _launch.recordings.get() and (lookup.gradient != NO_GRADIENT or lookup.values_gradient):
        indices, offsets, values = indices.contiguous(), dense(offsets), dense(values)
        rest = (table, stride, 0, 0, FUTURE_TENSOR, 0, FUTURE_TENSOR, 0, 0, 0, 0)
        _launch.prepare_backward(EMBEDDING, lookup.head(), lookup.tail(indices, offsets, values, *rest))
    return out


def _forward(
    indices: Tensor, weight: Tensor, offsets: Tensor | None, values: Tensor | None, *options: Any
) -> Tensor:
    tensors = (indices, weight, offsets, values)
    return _look_up(check_once(_lookup_in, tensors, *options), *tensors)


def _check_backward(*given: Any) -> _launch.Shapes:
    grad_out, indices, offsets, values, weight, inputs, pooling, last, _, gradient = given
    device, width = grad_out.device, grad_out.shape[-1]
    _lookups.require_lookup(indices, offsets, values, device, pooling, last)
    shape = (*_lookups.batch_shape(indices, offsets, pooling, last), width)
    arguments.require_shape("grad_out", grad_out, tuple(arguments.TABLE_TYPES), device, shape)
    arguments.require_shape("weight", weight, (grad_out.dtype,), device, (inputs, width))
    return (inputs if gradient == DENSE else 0, width), (0,) if weight is None else indices.shape


def _plan_backward(*given: Any) -> Lookup:
    _check_backward(*given)
    grad_out, indices, offsets, values, weight, inputs, pooling, last, padding, gradient = given
    table = ((inputs, grad_out.shape[-1]), grad_out.dtype, grad_out.device)
    return Lookup(indices, offsets, values, table, (pooling, last, padding, gradient, weight is not None))


def _backward(
    lookup: Lookup,
    grad_out: Tensor,
    indices: Tensor,
    offsets: Tensor | None,
    values: Tensor | None,
    weight: Tensor | None,
    *_: Any,
) -> tuple[Tensor, Tensor]:
    """The table is given only where the per-sample weights get a gradient."""
    grad_out, stride = _launch.as_rows(grad_out)
    grad_weight, fields = _table_gradient.allocate(
        grad_out, lookup.inputs, lookup.width, lookup.gradient, lookup.entries
    )
    grad_values, weight_stride = None, 0
    if weight is not None:
        weight, weight_stride = _launch.with_row_stride(weight)
        allocate = indices.new_empty if lookup.entries else indices.new_zeros
        grad_values = allocate(indices.shape, dtype=torch.float32)
    rest = (address(weight), weight_stride, 0, 0, grad_out.data_ptr(), stride, *fields, address(grad_values))
    lookup.launch(BACKWARD, indices, offsets, values, *rest)
    if grad_values is None:
        grad_values = grad_out.new_empty(0, dtype=torch.float32)
    return _table_gradient.finish(grad_weight), grad_values


_run_backward = _ops.BackwardOp(
    "embedding_backward(Tensor grad_out, Tensor indices, Tensor? offsets, Tensor? per_sample_weights, "
    "Tensor? weight, SymInt inputs, int pooling, bool include_last_offset, int padding_idx, int gradient) "
    "-> (Tensor, Tensor)",
    _backward,
    _check_backward,
    _plan_backward,
    last_dtype=torch.float32,
)


def _decide(*inputs: Any) -> tuple[Any, ...]:
    indices, weight, offsets, values, pooling, last, padding, gradient, _ = inputs
    wanted = _lookups.gradient_now(weight, gradient), values is not None and values.requires_grad
    return indices, weight, offsets, values, pooling, last, padding, *wanted


def _remember(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    indices, weight, offsets, values, pooling, last, padding, gradient, values_gradient = inputs
    ctx.save_for_backward(indices, offsets, values, weight if values_gradient else None)
    ctx.settings = (weight.shape[0], pooling, last, padding, _lookups.native_gradient(gradient))


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    saved, gradient = ctx.saved_tensors, ctx.settings[-1]
    grad_weight, grad_values = _run_backward(grad_out, *saved, *ctx.settings, is_sparse=gradient == SPARSE)
    of_weight = None if gradient == NO_GRADIENT else grad_weight
    return None, of_weight, None, None if saved[3] is None else grad_values, None, None, None, None, None


_apply: Callable[..., Tensor] = _ops.define_op(
    "embedding(Tensor indices, Tensor weight, Tensor? offsets, Tensor? per_sample_weights, int pooling, "
    "bool include_last_offset, int padding_idx, int gradient, bool weights_gradient) -> Tensor",
    _forward,
    _fake_forward,
    _decide,
    _remember,
    _differentiate,
)


def embedding(
    indices: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """torch.nn.functional.embedding, except that a negative index gives zeros.

    `max_norm` and `scale_grad_by_freq` are refused.
    """
    arguments.require_tensors(indices=indices, weight=weight)
    _lookups.refuse_options(max_norm, scale_grad_by_freq)
    padding, gradient = _lookups.padding_row(padding_idx, weight.shape), _lookups.gradient_of(weight, sparse)
    if _lookups.needs_pytorch(weight):
        rows = functional.embedding(indices.clamp(min=0), weight, padding_idx, sparse=sparse)
        return rows.masked_fill(indices.unsqueeze(-1) < 0, 0)
    inputs = (indices, weight, None, None, NO_POOLING, False, padding, gradient, False)
    return _table_gradient.untraced(_apply, *inputs) if gradient == SPARSE else _apply(*inputs)


def embedding_bag(
    indices: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    *,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """torch.nn.functional.embedding_bag. `mode="max"`, `max_norm` and `scale_grad_by_freq` are refused."""
    arguments.require_tensors(weight=weight)
    _lookups.refuse_options(max_norm, scale_grad_by_freq)
    pooling = _lookups.pooling_of(mode)
    padding, gradient = _lookups.padding_row(padding_idx, weight.shape), _lookups.gradient_of(weight, sparse)
    indices, offsets, values = _lookups.bag_inputs(indices, offsets, per_sample_weights, pooling)
    if _lookups.needs_pytorch(weight):
        return functional.embedding_bag(
            indices,
            weight,
            offsets,
            mode=mode,
            sparse=sparse,
            per_sample_weights=None if values is None else values.to(weight.dtype),
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
        )
    inputs = (indices, weight, offsets, values, pooling, bool(include_last_offset), padding, gradient, False)
    return _table_gradient.untraced(_apply, *inputs) if gradient == SPARSE else _apply(*inputs)
