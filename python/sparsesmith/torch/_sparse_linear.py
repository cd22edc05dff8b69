"""sparse-linear, for one view or for several that share a table and its gradient."""

from typing import Any

import torch
from torch import Tensor

from .._native import BACKWARD, FORWARD, SPARSE_LINEAR
from . import _arguments as arguments
from . import _launch, _ops
from ._arguments import FLOATS, INDICES
from ._eager import check_once, may_skip_dispatcher
from ._launch import FUTURE_TENSOR, address, dense

_SQUARED_CLIPPED_RELU = 3
_ACTIVATIONS = {
    None: 0,
    "none": 0,
    "relu": 1,
    "clippedrelu": 2,
    "crelu": 2,
    "squaredclippedrelu": _SQUARED_CLIPPED_RELU,
    "screlu": _SQUARED_CLIPPED_RELU,
}
_SAVED_BYTES_PER_OUTPUT = (0, 1, 1, 4)


def _require_inputs(indices: Tensor, weight: Tensor, bias: Tensor | None, values: Tensor | None) -> None:
    device = arguments.require_table(weight)
    arguments.require_matrix("indices", indices, INDICES, device, "[rows, max_active]")
    arguments.require_shape("bias", bias, (weight.dtype,), device, (weight.shape[1],))
    arguments.require_shape("values", values, FLOATS, device, indices.shape)


def _widened(values: Tensor | None) -> Tensor | None:
    return None if values is None else arguments.widened(values)


def _allocate(indices: Tensor, weight: Tensor, activation: int, save: bool) -> tuple[Tensor, Tensor]:
    rows, width = indices.shape[0], weight.shape[1]
    saved_bytes = rows * width * _SAVED_BYTES_PER_OUTPUT[activation] if save else 0
    return weight.new_empty((rows, width)), weight.new_empty(saved_bytes, dtype=torch.uint8)


def _fake_forward(*inputs: Any) -> tuple[Tensor, Tensor]:
    indices, weight, bias, values, activation, _, _, save = inputs
    _require_inputs(indices, weight, bias, values)
    return _allocate(indices, weight, activation, save)


def _inputs(
    saved: Tensor, indices: Tensor, values: Tensor | None, table: Tensor, activation: int, top: float
) -> tuple[float, ...]:
    return (
        address(saved),
        saved.numel(),
        *indices.shape,
        *table.shape,
        activation,
        top,
        address(indices),
        address(values),
    )


def _forward(
    indices: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    values: Tensor | None,
    activation: int,
    top: float,
    deterministic: bool,
    save: bool,
) -> tuple[Tensor, Tensor]:
    check_once(_require_inputs, (indices, weight, bias, values))
    out, saved = _allocate(indices, weight, activation, save)
    indices, bias, values = indices.contiguous(), dense(bias), dense(values)
    weight, stride = _launch.with_row_stride(weight)
    inputs = _inputs(saved, indices, values, weight, activation, top)
    tail = (*inputs, address(weight), stride, address(bias), address(out), 0, 0, 0, 0, 0, 0, 0)
    head = _launch.head_for(indices, weight, deterministic)
    shape = (weight.shape, activation, bias is None, values is None)
    _launch.launch(SPARSE_LINEAR, FORWARD, head, indices, shape, tail)
    if _launch.recordings.get() and save:
        gradients = (FUTURE_TENSOR, 0, FUTURE_TENSOR, 0, 0 if bias is None else FUTURE_TENSOR, 0)
        _launch.prepare_backward(SPARSE_LINEAR, head, (*inputs, 0, 0, 0, 0, 0, *gradients))
    return out, saved


def _require_gradient(
    grad_out: Tensor, indices: Tensor, values: Tensor | None, saved: Tensor, width: int
) -> None:
    device = saved.device
    arguments.require_matrix("indices", indices, INDICES, device, "[rows, max_active]")
    arguments.require_shape(
        "grad_out", grad_out, tuple(arguments.TABLE_TYPES), device, (indices.shape[0], width)
    )
    arguments.require_shape("values", values, FLOATS, device, indices.shape)
    arguments.require_like("saved", saved, (torch.uint8,), device)


def _check_backward(
    grad_out: Tensor,
    indices: Tensor,
    values: Tensor | None,
    saved: Tensor,
    inputs: int,
    has_bias: bool,
    *_: Any,
) -> _launch.Shapes:
    _require_gradient(grad_out, indices, values, saved, grad_out.shape[-1])
    return _launch.table_shapes(inputs, grad_out.shape[1], has_bias)


def _scatter(
    gradients: tuple[Tensor, Tensor],
    grad_out: Tensor,
    indices: Tensor,
    values: Tensor | None,
    saved: Tensor,
    activation: int,
    top: float,
    deterministic: bool,
    accumulate: bool,
) -> None:
    grad_weight, grad_bias = gradients
    indices, values, saved = indices.contiguous(), dense(values), saved.contiguous()
    grad_out, stride = _launch.with_row_stride(grad_out)
    inputs = _inputs(saved, indices, values, grad_weight, activation, top)
    tail = (*inputs, 0, 0, 0, 0, 0, address(grad_out), stride, address(grad_weight), 0, address(grad_bias), 0)
    shape = (grad_weight.shape, activation, grad_bias.numel(), values is None)
    head = _launch.head_for(indices, grad_weight, deterministic, accumulate)
    _launch.launch(SPARSE_LINEAR, BACKWARD, head, indices, shape, tail)


def _backward(
    shapes: _launch.Shapes,
    grad_out: Tensor,
    indices: Tensor,
    values: Tensor | None,
    saved: Tensor,
    inputs: int,
    has_bias: bool,
    activation: int,
    top: float,
    deterministic: bool,
) -> tuple[Tensor, Tensor]:
    gradients = _launch.table_gradients(grad_out, shapes)
    _scatter(gradients, grad_out, indices, values, saved, activation, top, deterministic, accumulate=False)
    return gradients


_run_backward = _ops.BackwardOp(
    "sparse_linear_backward(Tensor grad_out, Tensor indices, Tensor? values, Tensor saved, SymInt inputs, "
    "bool has_bias, int activation, float max_activation, bool deterministic) -> (Tensor, Tensor)",
    _backward,
    _check_backward,
)


def _decide(
    indices: Tensor, weight: Tensor, bias: Tensor | None, values: Tensor | None, *settings: Any
) -> tuple[Any, ...]:
    arguments.refuse_gradient("values", values)
    return indices, weight, bias, values, *settings[:-1], arguments.wants_gradient(weight, bias)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    indices, weight, bias, values, activation, top, deterministic, _ = inputs
    ctx.save_for_backward(indices, values, output[1])
    ctx.settings = (weight.shape[0], bias is not None, activation, top, deterministic)
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad_out: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad_out is None:
        return (None,) * 8
    has_bias, activation = ctx.settings[1:3]
    if activation == _SQUARED_CLIPPED_RELU:
        grad_out = _ops.tied_to_inputs(ctx, grad_out)
    grad_weight, grad_bias = _run_backward(grad_out, *ctx.saved_tensors, *ctx.settings)
    return None, grad_weight, grad_bias if has_bias else None, None, None, None, None, None


_apply = _ops.define_op(
    "sparse_linear(Tensor indices, Tensor weight, Tensor? bias, Tensor? values, int activation, "
    "float max_activation, bool deterministic, bool save) -> (Tensor, Tensor)",
    _forward,
    _fake_forward,
    _decide,
    _remember,
    _differentiate,
)


def sparse_linear(
    indices: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    values: Tensor | None = None,
    activation: str | None = None,
    max_activation: float = 1.0,
    deterministic: bool = False,
) -> Tensor:
    """out[r] = activation(bias + sum over k of values[r, k] * weight[indices[r, k]]).

    The first negative index ends its row. `activation` is None, "relu", "clipped_relu" or
    "squared_clipped_relu"; its gradient is zero at 0 and at `max_activation`.
    """
    arguments.require_tensors(indices=indices, weight=weight, bias=bias, values=values)
    arguments.require_positive("max_activation", max_activation)
    spelled = (
        activation.lower().replace("-", "").replace("_", "") if isinstance(activation, str) else activation
    )
    kind = _ACTIVATIONS.get(spelled)
    if kind is None:
        raise ValueError(
            f"activation is {activation!r}; use None, 'relu', 'clipped_relu' or 'squared_clipped_relu'"
        )
    bias, values = arguments.bias_for(weight, bias), _widened(values)
    out: Tensor = _apply(indices, weight, bias, values, kind, float(max_activation), deterministic, False)[0]
    return out


def _pair_backward(
    shapes: _launch.Shapes,
    grad_first: Tensor,
    grad_second: Tensor,
    first: Tensor,
    first_values: Tensor | None,
    second: Tensor,
    second_values: Tensor | None,
    inputs: int,
    has_bias: bool,
) -> tuple[Tensor, Tensor]:
    nothing = grad_first.new_empty(0, dtype=torch.uint8)
    gradients = _backward(shapes, grad_first, first, first_values, nothing, inputs, has_bias, 0, 1.0, False)
    _scatter(gradients, grad_second, second, second_values, nothing, 0, 1.0, False, accumulate=True)
    return gradients


def _check_pair_backward(*given: Any) -> _launch.Shapes:
    grad_first, grad_second, first, first_values, second, second_values, inputs, has_bias = given
    nothing = grad_first.new_empty(0, dtype=torch.uint8)
    arguments.require_like("grad_second", grad_second, (grad_first.dtype,), grad_first.device)
    _require_gradient(grad_second, second, second_values, nothing, grad_first.shape[-1])
    return _check_backward(grad_first, first, first_values, nothing, inputs, has_bias)


_run_pair_backward = _ops.BackwardOp(
    "sparse_linear_pair_backward(Tensor grad_first, Tensor grad_second, Tensor first, Tensor? first_values, "
    "Tensor second, Tensor? second_values, SymInt inputs, bool has_bias) -> (Tensor, Tensor)",
    _pair_backward,
    _check_pair_backward,
)


class _Pair(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        first: Tensor,
        first_values: Tensor | None,
        second: Tensor,
        second_values: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(first, first_values, second, second_values)
        ctx.inputs, ctx.has_bias = weight.shape[0], bias is not None
        run = torch.ops.sparsesmith.sparse_linear if torch.compiler.is_compiling() else _forward
        return run(first, weight, bias, first_values, 0, 1.0, False, True)[0], run(
            second, weight, bias, second_values, 0, 1.0, False, True
        )[0]

    @staticmethod
    def backward(ctx: Any, grad_first: Tensor, grad_second: Tensor) -> tuple[Tensor | None, ...]:
        grad_weight, grad_bias = _run_pair_backward(
            grad_first, grad_second, *ctx.saved_tensors, ctx.inputs, ctx.has_bias
        )
        return None, None, None, None, grad_weight, grad_bias if ctx.has_bias else None


def sparse_linear_pair(
    first: Tensor,
    first_values: Tensor | None,
    second: Tensor,
    second_values: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Two views of one table. Backward adds both into one gradient, where autograd would make two."""
    for indices, values in ((first, first_values), (second, second_values)):
        arguments.require_tensors(indices=indices, values=values, weight=weight, bias=bias)
        arguments.refuse_gradient("values", values)
    bias = arguments.bias_for(weight, bias)
    first_values, second_values = _widened(first_values), _widened(second_values)
    tensors = (first, first_values, second, second_values, weight, bias)
    # A transform or a trace would lose the pair's own backward pass, which only torch.compile can follow.
    is_compiled = torch.compiler.is_dynamo_compiling() and not torch._C._are_functorch_transforms_active()
    if not (may_skip_dispatcher(tensors) or (is_compiled and arguments.wants_gradient(weight, bias))):
        return sparse_linear(first, weight, bias, values=first_values), sparse_linear(
            second, weight, bias, values=second_values
        )
    if second is first or (second_values is first_values and first_values is not None):
        # torch.compile cannot trace a Function that is given one tensor twice.
        second = second.view_as(second)
        second_values = None if second_values is None else second_values.view_as(second_values)
    outputs = _Pair.apply(first, first_values, second, second_values, weight, bias)  # type: ignore[no-untyped-call]
    return outputs[0], outputs[1]
