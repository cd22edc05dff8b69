"""embedding-linear: a lookup followed by a linear layer."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._native import BACKWARD, EMBEDDING_LINEAR, EMBEDDING_LINEAR_SHAPE, FORWARD
from . import _arguments as arguments
from . import _launch, _lookups, _ops, _table_gradient
from ._eager import check_once
from ._embedding import embedding
from ._fallbacks import say_once
from ._launch import FUTURE_TENSOR, address, dense
from ._lookups import DENSE, NO_GRADIENT, SPARSE

_HAS_PRECISION_NAMES = hasattr(torch.backends, "fp32_precision")


def _require_inputs(indices: Tensor, weight: Tensor, dense_weight: Tensor, dense_bias: Tensor | None) -> None:
    device = arguments.require_table(weight)
    arguments.require_like("indices", indices, arguments.INDICES, device)
    arguments.require_matrix("dense_weight", dense_weight, (weight.dtype,), device, "[outputs, width]")
    outputs = dense_weight.shape[0]
    arguments.require_shape("dense_weight", dense_weight, (weight.dtype,), device, (outputs, weight.shape[1]))
    arguments.require_shape("dense_bias", dense_bias, (weight.dtype,), device, (outputs,))


def _may_use_tf32(weight: Tensor) -> bool:
    if weight.dtype is not torch.float32 or not weight.is_cuda:
        return False
    matmul = torch.backends.cuda.matmul
    # Reading the older switch is an error once a program has set the newer one.
    return bool(matmul.fp32_precision == "tf32" if _HAS_PRECISION_NAMES else matmul.allow_tf32)


class _Count(NamedTuple):
    """The number of distinct rows among the indices at an address, or -1."""

    address: int
    rows: ctypes.c_int64


class _Layer:
    """All that follows from a call's shapes and options, as Lookup has it for a plain one."""

    def __init__(
        self, indices: Tensor, weight: Tensor, layer: Tensor, has_bias: bool, gradient: int, tf32: bool
    ) -> None:
        (self.inputs, self.width), self.outputs, self.rows = weight.shape, layer.shape[0], indices.numel()
        self.shape, self.has_bias, self.gradient = (*indices.shape, self.outputs), has_bias, gradient
        self._head = _lookups.fixed_head(indices, weight.dtype)
        fields = (self.inputs, self.width, self.outputs, gradient, tf32)
        self._fields = EMBEDDING_LINEAR_SHAPE.pack(0, 0, self.rows, *fields)
        key = (self._head, (self.rows - 1).bit_length(), fields, has_bias)
        self._keys = (hash((FORWARD, key)), hash((BACKWARD, key)))

    def launch(
        self,
        direction: int,
        indices: Tensor,
        weight: Tensor,
        layer: Tensor,
        count: ctypes.c_int64 | None,
        *rest: int,
    ) -> None:
        """`rest` is the struct's fields from `dense_bias` on."""
        indices = indices.contiguous()
        weight, weight_stride = _launch.with_row_stride(weight)
        layer, layer_stride = _launch.with_row_stride(layer)
        head = (*self._head, _launch.stream_of(self._head[0]))
        known = 0 if count is None else ctypes.addressof(count)
        inputs = (
            self._fields,
            indices.data_ptr(),
            known,
            weight.data_ptr(),
            weight_stride,
            layer.data_ptr(),
            layer_stride,
        )
        _launch.launch_by_key(
            EMBEDDING_LINEAR, direction, head, indices, self._keys[direction], (*inputs, *rest)
        )
        if _launch.recordings.get() and direction == FORWARD:
            future = FUTURE_TENSOR
            results = (future, 0, future, 0, 0, 0, future, future if self.has_bias else 0)
            _launch.prepare_backward(EMBEDDING_LINEAR, head, (*inputs, 0, 0, 0, *results))


def _checked_layer(
    indices: Tensor, weight: Tensor, layer: Tensor, bias: Tensor | None, gradient: int, tf32: bool
) -> _Layer:
    _require_inputs(indices, weight, layer, bias)
    return _Layer(indices, weight, layer, bias is not None, _lookups.native_gradient(gradient), tf32)


def _layer_for(indices: Tensor, weight: Tensor, layer: Tensor, bias: Tensor | None, gradient: int) -> _Layer:
    return check_once(_checked_layer, (indices, weight, layer, bias), gradient, _may_use_tf32(weight))


def _fake_forward(indices: Tensor, weight: Tensor, layer: Tensor, bias: Tensor | None, _: int) -> Tensor:
    _require_inputs(indices, weight, layer, bias)
    return weight.new_empty((*indices.shape, layer.shape[0]))


def _project(
    known: _Layer,
    indices: Tensor,
    weight: Tensor,
    layer: Tensor,
    bias: Tensor | None,
    count: ctypes.c_int64 | None,
) -> Tensor:
    out, bias = weight.new_empty(known.shape), dense(bias)
    known.launch(
        FORWARD, indices, weight, layer, count, address(bias), out.data_ptr(), 0, 0, 0, 0, 0, 0, 0, 0, 0
    )
    return out


def _forward(indices: Tensor, weight: Tensor, layer: Tensor, bias: Tensor | None, gradient: int) -> Tensor:
    return _project(_layer_for(indices, weight, layer, bias, gradient), indices, weight, layer, bias, None)


def _check_backward(
    grad_out: Tensor, indices: Tensor, weight: Tensor, layer: Tensor, has_bias: bool, gradient: int
) -> _launch.Shapes:
    _require_inputs(indices, weight, layer, None)
    (inputs, width), outputs = weight.shape, layer.shape[0]
    arguments.require_shape("grad_out", grad_out, (weight.dtype,), weight.device, (*indices.shape, outputs))
    return (inputs if gradient == DENSE else 0, width), (outputs, width), (outputs if has_bias else 0,)


def _backward(
    _: _launch.Shapes,
    grad_out: Tensor,
    indices: Tensor,
    weight: Tensor,
    layer: Tensor,
    has_bias: bool,
    gradient: int,
    counted: _Count | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    known = check_once(_Layer, (indices, weight, layer), has_bias, gradient, _may_use_tf32(weight))
    count = counted.rows if counted is not None and counted.address == indices.data_ptr() else None
    grad_out, stride = _launch.as_rows(grad_out)
    grad_weight, fields = _table_gradient.allocate(grad_out, known.inputs, known.width, gradient, known.rows)
    grad_layer = layer.new_empty(known.outputs, known.width)
    grad_bias = layer.new_empty(known.outputs if has_bias else 0)
    rest = (0, 0, 0, grad_out.data_ptr(), stride, *fields, grad_layer.data_ptr(), address(grad_bias))
    known.launch(BACKWARD, indices, weight, layer, count, *rest)
    return _table_gradient.finish(grad_weight), grad_layer, grad_bias


_run_backward = _ops.BackwardOp(
    "embedding_linear_backward(Tensor grad_out, Tensor indices, Tensor weight, Tensor dense_weight, "
    "bool has_bias, int gradient) -> (Tensor, Tensor, Tensor)",
    _backward,
    _check_backward,
)


def _decide(
    indices: Tensor, weight: Tensor, layer: Tensor, bias: Tensor | None, gradient: int
) -> tuple[Any, ...]:
    return indices, weight, layer, bias, _lookups.gradient_now(weight, gradient)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    indices, weight, layer, bias, gradient = inputs
    ctx.save_for_backward(indices, weight, layer)
    ctx.settings = (bias is not None, _lookups.native_gradient(gradient))
    ctx.table_shape, ctx.counted = weight.shape, None


def _forward_and_count(ctx: Any, *inputs: Any) -> Tensor:
    """If forward learns how many rows are distinct, backward need not wait to learn it again."""
    indices, weight, layer, bias, _ = inputs
    counted = _Count(indices.data_ptr(), ctypes.c_int64(-1))
    out = _project(_layer_for(*inputs), indices, weight, layer, bias, counted.rows)
    _remember(ctx, inputs, out)
    ctx.counted = counted
    return out


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    has_bias, gradient = ctx.settings
    indices, weight, layer = ctx.saved_tensors
    arguments.require_shape("weight", weight, (grad_out.dtype,), grad_out.device, ctx.table_shape)
    of_weight, of_layer, of_bias = _run_backward(
        grad_out,
        indices,
        weight,
        layer,
        has_bias,
        gradient,
        is_sparse=gradient == SPARSE,
        counted=ctx.counted,
    )
    return None, None if gradient == NO_GRADIENT else of_weight, of_layer, of_bias if has_bias else None, None


_apply: Callable[..., Tensor] = _ops.define_op(
    "embedding_linear(Tensor indices, Tensor weight, Tensor dense_weight, Tensor? dense_bias, int gradient) "
    "-> Tensor",
    _forward,
    _fake_forward,
    _decide,
    _remember,
    _differentiate,
    _forward_and_count,
)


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
    gradient = _lookups.gradient_of(weight, sparse)
    inputs = (indices, weight, dense_weight, dense_bias, gradient)
    return _table_gradient.untraced(_apply, *inputs) if gradient == SPARSE else _apply(*inputs)
