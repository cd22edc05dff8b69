"""embedding-linear: a lookup followed by a linear layer."""

import ctypes
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ... import _layouts, _native
from ..._layouts import DENSE_GRADIENT, NO_GRADIENT, SPARSE_GRADIENT
from ..._messages import say_once
from .._core import arguments
from .._core.launch import (
    FUTURE_TENSOR,
    Launcher,
    address,
    bucket_of,
    dense,
    gradient_rows,
    recordings,
    table_with_stride,
    with_row_stride,
)
from .._core.ops import Op
from . import lookups, table_gradient
from .embedding import embedding

_NATIVE = _native.Operation("embedding_linear")
_HAS_PRECISION_NAMES = hasattr(torch.backends, "fp32_precision")


class ForwardInputs(NamedTuple):
    indices: Tensor
    weight: Tensor
    dense_weight: Tensor
    dense_bias: Tensor | None
    gradient: int


class BackwardInputs(NamedTuple):
    grad_out: Tensor
    indices: Tensor
    weight: Tensor
    dense_weight: Tensor
    has_bias: bool
    gradient: int


def _require_layer(given: ForwardInputs | BackwardInputs) -> None:
    weight, layer = given.weight, given.dense_weight
    device = arguments.require_table(weight)
    arguments.require_like("indices", given.indices, arguments.INDICES, device)
    arguments.require_matrix("dense_weight", layer, (weight.dtype,), device, "[outputs, width]")
    arguments.require_shape("dense_weight", layer, (weight.dtype,), device, (layer.shape[0], weight.shape[1]))


def _may_use_tf32(weight: Tensor) -> bool:
    if weight.dtype is not torch.float32 or not weight.is_cuda:
        return False
    matmul = torch.backends.cuda.matmul
    # Reading the older switch is an error once a program has set the newer one.
    return bool(matmul.fp32_precision == "tf32" if _HAS_PRECISION_NAMES else matmul.allow_tf32)


class _Layer(Launcher):
    """The launcher of one pass. `shape` is that of the output."""

    def __init__(self, direction: int, given: ForwardInputs | BackwardInputs, has_bias: bool) -> None:
        (inputs, width), outputs, rows = (
            given.weight.shape,
            given.dense_weight.shape[0],
            given.indices.numel(),
        )
        self.shape = (*given.indices.shape, outputs)
        options = {
            "inputs": inputs,
            "width": width,
            "outputs": outputs,
            "gradient": lookups.native_gradient(given.gradient),
            "allow_tf32": _may_use_tf32(given.weight),
        }
        template = _native.sized(_layouts.EmbeddingLinearArgs, rows=rows, **options)
        selectors = (bucket_of(rows), *options.values(), has_bias)
        super().__init__(_NATIVE, direction, template, given.indices, given.weight.dtype, selectors)

    def args_for(
        self, given: ForwardInputs | BackwardInputs, distinct_rows: ctypes.c_int64 | None
    ) -> tuple[Any, object]:
        """Gives a struct with what both passes read, and the tensors that must outlive the launch call."""
        args, indices = self.new_args(), given.indices.contiguous()
        weight, args.weight_stride = table_with_stride(given.weight)
        layer, args.dense_weight_stride = with_row_stride(given.dense_weight)
        args.indices, args.weight, args.dense_weight = indices.data_ptr(), weight.data_ptr(), layer.data_ptr()
        if distinct_rows is not None:
            args.distinct_rows = ctypes.addressof(distinct_rows)
        return args, (indices, weight, layer)


class _Forward(Op[ForwardInputs]):
    name, results, trained = "embedding_linear", "Tensor", ("weight", "dense_weight", "dense_bias")

    def check(self, given: ForwardInputs) -> None:
        _require_layer(given)
        weight, outputs = given.weight, given.dense_weight.shape[0]
        arguments.require_shape("dense_bias", given.dense_bias, (weight.dtype,), weight.device, (outputs,))

    def allocate(self, given: ForwardInputs) -> Tensor:
        return given.weight.new_empty((*given.indices.shape, given.dense_weight.shape[0]))

    def global_settings(self, given: ForwardInputs) -> bool:
        return _may_use_tf32(given.weight)

    def plan(self, given: ForwardInputs) -> _Layer:
        return _Layer(_layouts.FORWARD, given, given.dense_bias is not None)

    def run(self, layer: _Layer, given: ForwardInputs, distinct_rows: ctypes.c_int64 | None = None) -> Tensor:
        args, _alive = layer.args_for(given, distinct_rows)
        out, bias = given.weight.new_empty(*layer.shape), dense(given.dense_bias)
        args.out, args.dense_bias = out.data_ptr(), address(bias)
        layer.launch(args, out)
        if recordings.get():
            args.grad_dense_bias = 0 if bias is None else FUTURE_TENSOR
            layer.prepare_backward(args, "grad_out", "grad_weight", "grad_dense_weight")
        return out

    def decide(self, given: ForwardInputs) -> ForwardInputs:
        return given._replace(gradient=lookups.gradient_now(given.weight, given.gradient))

    def remember(self, ctx: Any, given: ForwardInputs, results: Tensor) -> None:
        ctx.save_for_backward(given.indices, given.weight, given.dense_weight)
        ctx.settings = (given.dense_bias is not None, lookups.native_gradient(given.gradient))
        ctx.table_shape, ctx.counted_at = given.weight.shape, None

    def run_and_remember(self, ctx: Any, layer: _Layer, given: ForwardInputs) -> Tensor:
        """If forward learns how many rows are distinct, backward need not wait to learn it again."""
        ctx.distinct_rows = ctypes.c_int64(-1)
        out = self.run(layer, given, ctx.distinct_rows)
        self.remember(ctx, given, out)
        ctx.counted_at = given.indices.data_ptr()
        return out

    def differentiate(self, ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        given = BackwardInputs(gradients[0], *ctx.saved_tensors, *ctx.settings)
        if given.weight.shape != ctx.table_shape:
            raise ValueError(
                f"weight must have shape {list(ctx.table_shape)}, not {list(given.weight.shape)}"
            )
        if not torch.is_grad_enabled() and (layer := _backward.planned_if_plain(given)):
            distinct_rows = ctx.distinct_rows if ctx.counted_at == given.indices.data_ptr() else None
            results = _backward.run(layer, given, distinct_rows)
        else:
            results = (
                _backward.call_for_sparse_result(given)
                if given.gradient == SPARSE_GRADIENT
                else _backward(given)
            )
        of_weight, of_layer, of_bias = results
        return (
            None if given.gradient == NO_GRADIENT else of_weight,
            of_layer,
            of_bias if given.has_bias else None,
        )


class _Backward(Op[BackwardInputs]):
    name, results = "embedding_linear_backward", "(Tensor, Tensor, Tensor)"

    def check(self, given: BackwardInputs) -> None:
        _require_layer(given)
        weight, shape = given.weight, (*given.indices.shape, given.dense_weight.shape[0])
        arguments.require_shape("grad_out", given.grad_out, (weight.dtype,), weight.device, shape)

    def allocate(self, given: BackwardInputs) -> tuple[Tensor, Tensor, Tensor]:
        inputs, width = given.weight.shape
        like, outputs = given.grad_out, given.dense_weight.shape[0]
        grad_weight = like.new_empty(inputs if given.gradient == DENSE_GRADIENT else 0, width)
        return grad_weight, like.new_empty(outputs, width), like.new_empty(outputs if given.has_bias else 0)

    def global_settings(self, given: BackwardInputs) -> bool:
        return _may_use_tf32(given.weight)

    def plan(self, given: BackwardInputs) -> _Layer:
        return _Layer(_layouts.BACKWARD, given, given.has_bias)

    def run(
        self, layer: _Layer, given: BackwardInputs, distinct_rows: ctypes.c_int64 | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        args, _alive = layer.args_for(given, distinct_rows)
        grad_out, args.grad_out_stride = gradient_rows(given.grad_out)
        grad_weight = table_gradient.allocate(args, grad_out, args.rows)
        grad_layer = grad_out.new_empty(args.outputs, args.width)
        grad_bias = grad_out.new_empty(args.outputs if given.has_bias else 0)
        args.grad_out, args.grad_dense_weight, args.grad_dense_bias = (
            grad_out.data_ptr(),
            grad_layer.data_ptr(),
            grad_bias.data_ptr(),
        )
        layer.launch(args, grad_out)
        return table_gradient.finish(grad_weight), grad_layer, grad_bias


_forward, _backward = _Forward(ForwardInputs), _Backward(BackwardInputs)


def embedding_linear(
    indices: Tensor,
    weight: Tensor,
    dense_weight: Tensor,
    dense_bias: Tensor | None = None,
    *,
    sparse: bool = False,
) -> Tensor:
    """torch.nn.functional.linear(embedding(indices, weight), dense_weight, dense_bias).

    Where the tuner has chosen to project only the distinct rows, it waits once for the GPU to count them.
    """
    arguments.require_tensors(
        indices=indices, weight=weight, dense_weight=dense_weight, dense_bias=dense_bias
    )
    kind = "cuda" if weight.is_cuda else "cpu"
    autocasts = torch.is_autocast_enabled(kind)
    must_repeat = weight.is_cuda and torch.are_deterministic_algorithms_enabled()
    if must_repeat or (autocasts and torch.get_autocast_dtype(kind) != weight.dtype):
        cause = "deterministic mode is on" if must_repeat else "autocast's type is not the table's"
        say_once(cause + ", so embedding_linear runs a lookup and then PyTorch's linear")
        return functional.linear(embedding(indices, weight, sparse=sparse), dense_weight, dense_bias)
    if autocasts:
        dense_weight, dense_bias = dense_weight.to(weight.dtype), arguments.bias_for(weight, dense_bias)
    gradient = lookups.gradient_of(weight, sparse)
    return table_gradient.look_up(
        _forward, ForwardInputs(indices, weight, dense_weight, dense_bias, gradient)
    )
