"""embedding and embedding-bag: one op, whose pooling may be none."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._native import BACKWARD, EMBEDDING, FORWARD
from . import _arguments as arguments
from . import _launch, _lookups
from ._launch import FUTURE_TENSOR, address, dense
from ._lookups import DENSE, NO_GRADIENT, NO_POOLING, SPARSE


def _require_inputs(
    indices: Tensor, weight: Tensor, offsets: Tensor | None, values: Tensor | None, pooling: int, last: bool
) -> None:
    _lookups.require_lookup(indices, offsets, values, arguments.require_table(weight), pooling, last)


def _fake_forward(*inputs: Any) -> Tensor:
    indices, weight, offsets, values, pooling, last = inputs[:6]
    _require_inputs(indices, weight, offsets, values, pooling, last)
    out: Tensor = weight.new_empty((*_lookups.batch_shape(indices, offsets, pooling, last), weight.shape[1]))
    return out


def _launch_pass(direction: int, head: _launch.Head, indices: Tensor, tail: tuple[int, ...]) -> None:
    rows, entries = tail[2:4]
    shape = (((entries - 1) // (rows or 1)).bit_length(), tail[4:9], tail[13] == 0, tail[14] == 0)
    _launch.launch_rows(EMBEDDING, direction, head, indices, rows, shape, tail)


def _forward(
    indices: Tensor,
    weight: Tensor,
    offsets: Tensor | None,
    values: Tensor | None,
    pooling: int,
    last: bool,
    padding: int,
    gradient: int,
    values_gradient: bool,
) -> Tensor:
    _launch.check_once(_require_inputs, (indices, weight, offsets, values), pooling, last)
    inputs, width = weight.shape
    out = weight.new_empty((*_lookups.batch_shape(indices, offsets, pooling, last), width))
    indices, offsets, values = indices.contiguous(), dense(offsets), dense(values)
    weight, stride = _launch.with_row_stride(weight)
    options = (pooling, last, padding, gradient, values_gradient)
    fields = (*_lookups.fields(indices, offsets, values, inputs, width, *options), weight.data_ptr(), stride)
    head = _lookups.head_for(indices.get_device(), indices, weight.dtype)
    _launch_pass(FORWARD, head, indices, (*fields, out.data_ptr(), 0, 0, 0, 0, 0, 0, 0, 0))
    if _launch.recordings and (gradient != NO_GRADIENT or values_gradient):
        _launch.prepare_backward(
            EMBEDDING, head, (*fields, 0, 0, FUTURE_TENSOR, 0, FUTURE_TENSOR, 0, 0, 0, 0)
        )
    return out


def _check_backward(*given: Any) -> _launch.Shapes:
    grad_out, indices, offsets, values, weight, inputs, pooling, last, _, gradient = given
    device, width = grad_out.device, grad_out.shape[-1]
    _lookups.require_lookup(indices, offsets, values, device, pooling, last)
    shape = (*_lookups.batch_shape(indices, offsets, pooling, last), width)
    arguments.require_shape("grad_out", grad_out, tuple(arguments.TABLE_TYPES), device, shape)
    arguments.require_shape("weight", weight, (grad_out.dtype,), device, (inputs, width))
    return (inputs if gradient == DENSE else 0, width), (0,) if weight is None else indices.shape


def _gradients(
    grad_out: Tensor,
    indices: Tensor,
    offsets: Tensor | None,
    values: Tensor | None,
    weight: Tensor | None,
    inputs: int,
    pooling: int,
    last: bool,
    padding: int,
    gradient: int,
) -> tuple[Tensor, Tensor | None]:
    """The table is given only where the per-sample weights get a gradient."""
    width = grad_out.shape[-1]
    indices, offsets, values = indices.contiguous(), dense(offsets), dense(values)
    grad_out, stride = _launch.as_rows(grad_out)
    grad_weight = _lookups.TableGradient(grad_out, inputs, width, gradient, indices.numel())
    grad_values, weight_stride = None, 0
    if weight is not None:
        weight, weight_stride = _launch.with_row_stride(weight)
        allocate = indices.new_empty if grad_out.numel() else indices.new_zeros
        grad_values = allocate(indices.shape, dtype=torch.float32)
    options = (pooling, last, padding, gradient, weight is not None)
    fields = _lookups.fields(indices, offsets, values, inputs, width, *options)
    results = (grad_out.data_ptr(), stride, *grad_weight.fields, address(grad_values))
    head = _lookups.head_for(indices.get_device(), indices, grad_out.dtype)
    _launch_pass(BACKWARD, head, indices, (*fields, address(weight), weight_stride, 0, 0, *results))
    return grad_weight.result(), grad_values


def _backward(grad_out: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    grad_weight, grad_values = _gradients(grad_out, *rest)
    return grad_weight, grad_out.new_empty(0, dtype=torch.float32) if grad_values is None else grad_values


_forward_op = _launch.define_op(
    "embedding(Tensor indices, Tensor weight, Tensor? offsets, Tensor? per_sample_weights, int pooling, "
    "bool include_last_offset, int padding_idx, int gradient, bool weights_gradient) -> Tensor",
    _forward,
    _fake_forward,
)
_run_backward = _launch.define_backward_op(
    "embedding_backward(Tensor grad_out, Tensor indices, Tensor? offsets, Tensor? per_sample_weights, "
    "Tensor? weight, SymInt inputs, int pooling, bool include_last_offset, int padding_idx, int gradient) "
    "-> (Tensor, Tensor)",
    _backward,
    _check_backward,
    last_dtype=torch.float32,
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    indices, weight, offsets, values, pooling, last, padding, gradient, values_gradient = inputs
    ctx.save_for_backward(indices, offsets, values, weight if values_gradient else None)
    ctx.settings = (weight.shape[0], pooling, last, padding, gradient)


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    saved, gradient = ctx.saved_tensors, ctx.settings[-1]
    direct = gradient == SPARSE or (_launch.is_plain_eager(grad_out) and not torch.is_grad_enabled())
    grad_weight, grad_values = (_gradients if direct else _run_backward)(grad_out, *saved, *ctx.settings)
    of_weight = None if gradient == NO_GRADIENT else grad_weight
    return None, of_weight, None, None if saved[3] is None else grad_values, None, None, None, None, None


torch.library.register_autograd(_forward_op, _differentiate, setup_context=_remember)
_apply = _lookups.applier(
    _forward_op, _launch.eager_function(lambda *inputs: (_forward(*inputs), None), _remember, _differentiate)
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
    return _apply(gradient, indices, weight, None, None, NO_POOLING, False, padding, gradient, False)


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
    options = (pooling, bool(include_last_offset), padding, gradient)
    return _apply(
        gradient, indices, weight, offsets, values, *options, values is not None and values.requires_grad
    )
