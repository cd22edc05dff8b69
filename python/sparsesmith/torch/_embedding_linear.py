"""embedding-linear: a lookup followed by a linear layer."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._native import BACKWARD, EMBEDDING_LINEAR, FORWARD
from . import _arguments as arguments
from . import _launch, _lookups, _table_gradient
from ._embedding import embedding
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


def _allows_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    # Reading the older switch is an error once a program has set the newer one.
    return bool(matmul.fp32_precision == "tf32" if _HAS_PRECISION_NAMES else matmul.allow_tf32)


class _Pass:
    """What the two passes have in common. It keeps alive any copies that it makes."""

    def __init__(
        self, indices: Tensor, weight: Tensor, layer: Tensor, gradient: int, count: ctypes.c_int64 | None
    ) -> None:
        self._indices = indices.contiguous()
        self._weight, weight_stride = _launch.with_row_stride(weight)
        self._layer, layer_stride = _launch.with_row_stride(layer)
        self._shape = (*weight.shape, layer.shape[0], gradient, weight.is_cuda and _allows_tf32())
        ordinal, types = (
            indices.get_device(),
            (arguments.TABLE_TYPES[weight.dtype], indices.dtype is torch.int64),
        )
        self.head = (ordinal, *types, False, False, _lookups.stream_of(ordinal))
        self.fields = (
            *(0, 0, indices.numel(), *self._shape),
            *(self._indices.data_ptr(), 0 if count is None else ctypes.addressof(count)),
            *(self._weight.data_ptr(), weight_stride, self._layer.data_ptr(), layer_stride),
        )

    def launch(self, direction: int, has_bias: bool, *rest: int) -> None:
        key = (direction, self.head[:3], (self._indices.numel() - 1).bit_length(), self._shape, has_bias)
        _launch.launch_by_key(
            EMBEDDING_LINEAR, direction, self.head, self._indices, key, (*self.fields, *rest)
        )


def _fake_forward(indices: Tensor, weight: Tensor, layer: Tensor, bias: Tensor | None, _: int) -> Tensor:
    _require_inputs(indices, weight, layer, bias)
    return weight.new_empty((*indices.shape, layer.shape[0]))


def _forward(
    indices: Tensor,
    weight: Tensor,
    layer: Tensor,
    bias: Tensor | None,
    gradient: int,
    count: ctypes.c_int64 | None = None,
) -> Tensor:
    _launch.check_once(_require_inputs, (indices, weight, layer, bias))
    out, bias = weight.new_empty((*indices.shape, layer.shape[0])), dense(bias)
    forward = _Pass(indices, weight, layer, gradient, count)
    forward.launch(FORWARD, bias is not None, address(bias), out.data_ptr(), 0, 0, 0, 0, 0, 0, 0, 0, 0)
    if _launch.recordings:
        results = (
            FUTURE_TENSOR,
            0,
            FUTURE_TENSOR,
            0,
            0,
            0,
            FUTURE_TENSOR,
            0 if bias is None else FUTURE_TENSOR,
        )
        _launch.prepare_backward(EMBEDDING_LINEAR, forward.head, (*forward.fields, 0, 0, 0, *results))
    return out


def _check_backward(
    grad_out: Tensor, indices: Tensor, weight: Tensor, layer: Tensor, has_bias: bool, gradient: int
) -> _launch.Shapes:
    _require_inputs(indices, weight, layer, None)
    (inputs, width), outputs = weight.shape, layer.shape[0]
    arguments.require_shape("grad_out", grad_out, (weight.dtype,), weight.device, (*indices.shape, outputs))
    return (inputs if gradient == DENSE else 0, width), (outputs, width), (outputs if has_bias else 0,)


def _backward(
    grad_out: Tensor,
    indices: Tensor,
    weight: Tensor,
    layer: Tensor,
    has_bias: bool,
    gradient: int,
    count: ctypes.c_int64 | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_out, stride = _launch.as_rows(grad_out)
    inputs, width = weight.shape
    grad_weight, fields = _table_gradient.allocate(grad_out, inputs, width, gradient, indices.numel())
    grad_layer, grad_bias = layer.new_empty(layer.shape), layer.new_empty(layer.shape[0] if has_bias else 0)
    results = (*fields, grad_layer.data_ptr(), grad_bias.data_ptr() if has_bias else 0)
    backward = _Pass(indices, weight, layer, gradient, count)
    backward.launch(BACKWARD, has_bias, 0, 0, 0, grad_out.data_ptr(), stride, *results)
    return _table_gradient.finish(grad_weight), grad_layer, grad_bias


_forward_op = _launch.define_op(
    "embedding_linear(Tensor indices, Tensor weight, Tensor dense_weight, Tensor? dense_bias, int gradient) "
    "-> Tensor",
    _forward,
    _fake_forward,
)
_run_backward = _launch.define_backward_op(
    "embedding_linear_backward(Tensor grad_out, Tensor indices, Tensor weight, Tensor dense_weight, "
    "bool has_bias, int gradient) -> (Tensor, Tensor, Tensor)",
    _backward,
    _check_backward,
)


def _forward_with_count(*inputs: Any) -> tuple[Tensor, ctypes.c_int64]:
    """If forward learns how many rows are distinct, backward need not wait to learn it again."""
    indices, weight, layer, bias, gradient = inputs
    count = ctypes.c_int64(-1)
    return _forward(indices, weight, layer, bias, gradient, count), count


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor | tuple[Tensor, ctypes.c_int64]) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.settings = (inputs[3] is not None, inputs[4])
    ctx.count = output[1] if isinstance(output, tuple) else None


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    has_bias, gradient = ctx.settings
    indices, weight, layer = ctx.saved_tensors
    if _table_gradient.may_skip_op(grad_out, gradient):
        results = _backward(grad_out, indices, weight, layer, has_bias, gradient, ctx.count)
    else:
        results = _run_backward(grad_out, indices, weight, layer, has_bias, gradient)
    of_weight, of_layer, of_bias = results
    return None, None if gradient == NO_GRADIENT else of_weight, of_layer, of_bias if has_bias else None, None


torch.library.register_autograd(_forward_op, _differentiate, setup_context=_remember)
_apply_eagerly = _launch.eager_function(_forward_with_count, _remember, _differentiate)


def _apply(*inputs: Any) -> Tensor:
    out: Tensor = _apply_eagerly(*inputs)[0] if _launch.is_plain_eager(*inputs[:4]) else _forward_op(*inputs)
    return out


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
    kind = weight.device.type
    autocasts = arguments.is_supported(weight.device) and torch.is_autocast_enabled(kind)
    must_repeat = weight.is_cuda and torch.are_deterministic_algorithms_enabled()
    if must_repeat or (autocasts and torch.get_autocast_dtype(kind) != weight.dtype):
        return functional.linear(embedding(indices, weight, sparse=sparse), dense_weight, dense_bias)
    if autocasts:
        dense_weight, dense_bias = dense_weight.to(weight.dtype), arguments.bias_for(weight, dense_bias)
    gradient = _lookups.gradient_of(weight, sparse)
    inputs = (indices, weight, dense_weight, dense_bias, gradient)
    return _table_gradient.untraced(_apply, *inputs) if gradient == SPARSE else _apply(*inputs)
