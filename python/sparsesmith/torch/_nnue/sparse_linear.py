"""sparse-linear: a sum of table rows, with an activation."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _layouts, _native
from .._core import activations, arguments
from .._core.arguments import FLOATS, INDICES
from .._core.launch import Launcher, address, dense, gradient_rows, recordings, table_with_stride
from .._core.ops import Op, Size, tied_to_inputs

_NATIVE = _native.Operation("sparse_linear")
_SAVED_BYTES_PER_OUTPUT = {
    _layouts.NO_ACTIVATION: 0,
    _layouts.RELU: 1,
    _layouts.CLIPPED_RELU: 1,
    _layouts.SQUARED_CLIPPED_RELU: 4,
}


class ForwardInputs(NamedTuple):
    indices: Tensor
    weight: Tensor
    bias: Tensor | None
    values: Tensor | None
    activation: int
    max_activation: float
    deterministic: bool
    save: bool


class BackwardInputs(NamedTuple):
    grad_out: Tensor
    indices: Tensor
    values: Tensor | None
    saved: Tensor
    inputs: Size
    has_bias: bool
    activation: int
    max_activation: float
    deterministic: bool


def _launcher(
    direction: int, given: ForwardInputs | BackwardInputs, inputs: int, matrix: Tensor, has_bias: bool
) -> Launcher:
    """`matrix` has the table's width and type."""
    rows, max_active = given.indices.shape
    width = matrix.shape[1]
    template = _native.sized(
        _layouts.SparseLinearArgs,
        deterministic=given.deterministic or torch.are_deterministic_algorithms_enabled(),
        rows=rows,
        max_active=max_active,
        inputs=inputs,
        width=width,
        activation=given.activation,
        max_activation=given.max_activation,
    )
    selectors = (rows, max_active, inputs, width, given.activation, has_bias, given.values is None)
    return Launcher(_NATIVE, direction, template, given.indices, matrix.dtype, selectors)


def _needs_state(weight: Tensor, bias: Tensor | None, values: Tensor | None) -> bool:
    arguments.refuse_gradient("values", values)
    return arguments.wants_gradient(weight, bias)


class _Forward(Op[ForwardInputs]):
    name, results, trained = "sparse_linear", "(Tensor, Tensor)", ("weight", "bias")

    def check(self, given: ForwardInputs) -> None:
        device = arguments.require_table(given.weight)
        arguments.require_matrix("indices", given.indices, INDICES, device, "[rows, max_active]")
        arguments.require_shape("bias", given.bias, (given.weight.dtype,), device, (given.weight.shape[1],))
        arguments.require_shape("values", given.values, FLOATS, device, given.indices.shape)

    def allocate(self, given: ForwardInputs) -> tuple[Tensor, Tensor]:
        weight = given.weight
        rows, width = given.indices.shape[0], weight.shape[1]
        saved_bytes = rows * width * _SAVED_BYTES_PER_OUTPUT[given.activation] if given.save else 0
        return weight.new_empty(rows, width), weight.new_empty(saved_bytes, dtype=torch.uint8)

    def plan(self, given: ForwardInputs) -> Launcher:
        return _launcher(_layouts.FORWARD, given, given.weight.shape[0], given.weight, given.bias is not None)

    def run(self, launcher: Launcher, given: ForwardInputs) -> tuple[Tensor, Tensor]:
        out, saved = self.allocate(given)
        indices, bias, values = given.indices.contiguous(), dense(given.bias), dense(given.values)
        args = launcher.new_args()
        weight, args.weight_stride = table_with_stride(given.weight)
        args.indices, args.values = indices.data_ptr(), address(values)
        args.weight, args.bias, args.out = weight.data_ptr(), address(bias), out.data_ptr()
        args.saved, args.saved_bytes = saved.data_ptr(), saved.numel()
        launcher.launch(args, out)
        if given.save and recordings.get():
            launcher.prepare_backward(args, "grad_out", "grad_weight", *["grad_bias"] * (bias is not None))
        return out, saved

    def decide(self, given: ForwardInputs) -> ForwardInputs:
        return given._replace(save=_needs_state(given.weight, given.bias, given.values))

    def remember(self, ctx: Any, given: ForwardInputs, results: tuple[Tensor, Tensor]) -> None:
        _, saved = results
        ctx.save_for_backward(given.indices, given.values, saved)
        ctx.settings = (
            given.weight.shape[0],
            given.bias is not None,
            given.activation,
            given.max_activation,
            given.deterministic,
        )
        ctx.set_materialize_grads(False)

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        grad_out, _ = gradients
        if grad_out is None:
            return None, None
        given = BackwardInputs(grad_out, *ctx.saved_tensors, *ctx.settings)
        if given.activation == _layouts.SQUARED_CLIPPED_RELU:
            given = given._replace(grad_out=tied_to_inputs(ctx, grad_out))
        grad_weight, grad_bias = backward(given)
        return grad_weight, grad_bias if given.has_bias else None


class _Backward(Op[BackwardInputs]):
    name, results = "sparse_linear_backward", "(Tensor, Tensor)"

    def check(self, given: BackwardInputs) -> None:
        device, shape = given.saved.device, (given.indices.shape[0], given.grad_out.shape[-1])
        arguments.require_matrix("indices", given.indices, INDICES, device, "[rows, max_active]")
        arguments.require_shape("grad_out", given.grad_out, tuple(arguments.TABLE_TYPES), device, shape)
        arguments.require_shape("values", given.values, FLOATS, device, given.indices.shape)
        arguments.require_like("saved", given.saved, (torch.uint8,), device)

    def allocate(self, given: BackwardInputs) -> tuple[Tensor, Tensor]:
        """An op cannot return None, so a layer without a bias gets an empty gradient."""
        like = given.grad_out
        width = like.shape[1]
        return like.new_empty(given.inputs, width), like.new_empty(width if given.has_bias else 0)

    def plan(self, given: BackwardInputs) -> Launcher:
        return _launcher(_layouts.BACKWARD, given, given.inputs, given.grad_out, given.has_bias)

    def run(
        self, launcher: Launcher, given: BackwardInputs, sums: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """It adds to `sums`, if they are given."""
        grad_weight, grad_bias = sums or self.allocate(given)
        indices, values, saved = given.indices.contiguous(), dense(given.values), given.saved.contiguous()
        args = launcher.new_args()
        grad_out, args.grad_out_stride = gradient_rows(given.grad_out)
        args.indices, args.values, args.grad_out = indices.data_ptr(), address(values), grad_out.data_ptr()
        args.grad_weight, args.grad_bias, args.accumulate = (
            grad_weight.data_ptr(),
            grad_bias.data_ptr(),
            sums is not None,
        )
        args.saved, args.saved_bytes = saved.data_ptr(), saved.numel()
        launcher.launch(args, grad_out)
        return grad_weight, grad_bias


forward, backward = _Forward(ForwardInputs), _Backward(BackwardInputs)


def widened_values(values: Tensor | None) -> Tensor | None:
    return None if values is None else arguments.widened(values)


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
    kind = activations.number_of(activation)
    bias, values = arguments.bias_for(weight, bias), widened_values(values)
    save = _needs_state(weight, bias, values)
    inputs = ForwardInputs(indices, weight, bias, values, kind, float(max_activation), deterministic, save)
    out: Tensor = forward(inputs)[0]
    return out
