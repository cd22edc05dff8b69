"""double-transformer: the fused layer that Stockfish trains."""

from typing import Any

import torch
from torch import Tensor

from .._native import BACKWARD, DOUBLE_TRANSFORMER, FORWARD
from . import _arguments as arguments
from . import _launch, _ops, _transformer
from ._eager import check_once
from ._launch import FUTURE_TENSOR, address, dense
from ._transformer import Positions

_NO_FORWARD = (0,) * 7


def _require_inputs(*given: Any) -> None:
    _transformer.require_forward(given[:5], *given[5:])


def _fake_forward(*inputs: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    weight, bias, _, l1, _, save = inputs[5:]
    _transformer.require_forward(inputs[:5], weight, bias, l1)
    return _transformer.allocate(weight, inputs[2].shape[0], l1, save)


def _inputs(saved: Tensor, positions: list[Tensor], table: Tensor, top: float, l1: int) -> tuple[float, ...]:
    inputs, width = table.shape
    return (
        address(saved),
        saved.numel(),
        *positions[2].shape,
        inputs,
        l1,
        width - l1,
        top,
        0,
        *map(Tensor.data_ptr, positions),
    )


def _forward(
    us: Tensor,
    them: Tensor,
    white: Tensor,
    black: Tensor,
    psqt: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    top: float,
    l1: int,
    deterministic: bool,
    save: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    check_once(_require_inputs, (us, them, white, black, psqt, weight, bias), l1)
    outputs = l0, white_psqt, black_psqt, saved = _transformer.allocate(weight, white.shape[0], l1, save)
    positions = [tensor.contiguous() for tensor in (us, them, white, black, psqt)]
    bias = dense(bias)
    weight, stride = _launch.with_row_stride(weight)
    inputs = _inputs(saved, positions, weight, top, l1)
    written = (address(l0), 0, address(white_psqt), address(black_psqt))
    tail = (*inputs, address(weight), stride, address(bias), *written, 0, 0, 0, 0, 0, 0, 0)
    head = _launch.head_for(white, weight, deterministic)
    _launch.launch(DOUBLE_TRANSFORMER, FORWARD, head, white, (weight.shape, l1, bias is None, save), tail)
    if _launch.recordings.get() and save:
        gradients = (*_transformer.FUTURE_GRADIENTS, FUTURE_TENSOR, 0, 0 if bias is None else FUTURE_TENSOR)
        _launch.prepare_backward(DOUBLE_TRANSFORMER, head, (*inputs, *_NO_FORWARD, *gradients))
    return outputs


def _check_backward(*given: Any) -> _launch.Shapes:
    _transformer.require_backward(given[:3], given[3:8], given[8])
    return _launch.table_shapes(*given[9:12])


def _backward(
    shapes: _launch.Shapes,
    grad_l0: Tensor,
    grad_white: Tensor,
    grad_black: Tensor,
    us: Tensor,
    them: Tensor,
    white: Tensor,
    black: Tensor,
    psqt: Tensor,
    saved: Tensor,
    inputs: int,
    width: int,
    has_bias: bool,
    top: float,
    deterministic: bool,
) -> tuple[Tensor, Tensor]:
    grad_weight, grad_bias = _launch.table_gradients(grad_l0, shapes)
    positions = [tensor.contiguous() for tensor in (us, them, white, black, psqt)]
    grad_white, grad_black, saved = grad_white.contiguous(), grad_black.contiguous(), saved.contiguous()
    grad_l0, stride = _launch.with_row_stride(grad_l0)
    l1 = grad_l0.shape[1]
    read = (address(grad_l0), stride, address(grad_white), address(grad_black))
    tail = (
        *_inputs(saved, positions, grad_weight, top, l1),
        *_NO_FORWARD,
        *read,
        address(grad_weight),
        0,
        address(grad_bias),
    )
    head = _launch.head_for(white, grad_weight, deterministic)
    _launch.launch(DOUBLE_TRANSFORMER, BACKWARD, head, white, (inputs, width, l1, has_bias), tail)
    return grad_weight, grad_bias


_run_backward = _ops.BackwardOp(
    "double_transformer_backward(Tensor grad_l0, Tensor grad_white_psqt, Tensor grad_black_psqt, Tensor us, "
    "Tensor them, Tensor white_indices, Tensor black_indices, Tensor psqt_indices, Tensor saved, "
    "SymInt inputs, SymInt width, bool has_bias, float max_activation, bool deterministic) "
    "-> (Tensor, Tensor)",
    _backward,
    _check_backward,
)


def _decide(*inputs: Any) -> tuple[Any, ...]:
    us, them, _, _, _, weight, bias, *_ = inputs
    _transformer.refuse_gradients(us, them)
    return *inputs[:-1], arguments.wants_gradient(weight, bias)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    weight, bias, top, ctx.l1, deterministic, _ = inputs[5:]
    ctx.save_for_backward(*inputs[:5], output[3])
    ctx.settings = (*weight.shape, bias is not None, top, deterministic)
    ctx.dtype = weight.dtype
    # Otherwise autograd would also make zeros the size of the saved state.
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
    us, *rest = ctx.saved_tensors
    gradients = _transformer.output_gradients(ctx, grad_outputs, us)
    grad_weight, grad_bias = _run_backward(*gradients, us, *rest, *ctx.settings)
    return *(None,) * 5, grad_weight, grad_bias if ctx.settings[2] else None, *(None,) * 4


_apply = _ops.define_op(
    "double_transformer(Tensor us, Tensor them, Tensor white_indices, Tensor black_indices, "
    "Tensor psqt_indices, Tensor weight, Tensor? bias, float max_activation, SymInt l1, bool deterministic, "
    "bool save) -> (Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _fake_forward,
    _decide,
    _remember,
    _differentiate,
)


def _with_plain_operations(
    positions: Positions, weight: Tensor, bias: Tensor | None, top: float, l1: int
) -> tuple[Tensor, Tensor, Tensor]:
    us, them, white_indices, black_indices, psqt = positions

    def sums(indices: Tensor) -> Tensor:
        live = (indices < 0).cumsum(1) == 0
        # Padding points at an added row of zeros: a zero weight would let a NaN in the table through.
        table = torch.nn.functional.pad(weight, (0, 0, 1, 0))
        total = torch.nn.functional.embedding_bag((indices.long() + 1) * live, table, mode="sum")
        return total if bias is None else total + bias

    (w, white_psqt), (b, black_psqt) = (
        sums(indices).tensor_split([l1], 1) for indices in (white_indices, black_indices)
    )
    mixed = us.reshape(-1, 1) * torch.cat([w, b], 1) + them.reshape(-1, 1) * torch.cat([b, w], 1)
    # torch.clamp would pass the gradient at the bounds.
    x = torch.where((mixed <= 0) | (mixed >= top), mixed.detach().clamp(0, top), mixed).chunk(4, 1)
    bucket = psqt.unsqueeze(1)
    return (
        torch.cat([x[0] * x[1], x[2] * x[3]], 1),
        white_psqt.gather(1, bucket),
        black_psqt.gather(1, bucket),
    )


def double_feature_transform(
    us: Tensor,
    them: Tensor,
    white_indices: Tensor,
    black_indices: Tensor,
    psqt_indices: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    max_ft_activation: float,
    l1_size: int,
    backend: str = "auto",
    *,
    deterministic: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives l0 [batch, l1_size] and each side's PSQT sum [batch, 1], as docs/operations.md defines them.

    The back ends "auto", "fused" and "sparse" run the tuned kernels; "torch" runs plain PyTorch operations.
    """
    arguments.require_tensors(weight=weight, bias=bias)
    arguments.require_positive("max_ft_activation", max_ft_activation)
    given = (us, them, white_indices, black_indices, psqt_indices)
    if backend == "torch":
        return _with_plain_operations(given, weight, bias, max_ft_activation, l1_size)
    if backend not in ("auto", "fused", "sparse"):
        raise ValueError(f"backend is {backend!r}; use 'auto', 'fused', 'sparse' or 'torch'")
    positions, bias = _transformer.positions_from(*given), arguments.bias_for(weight, bias)
    outputs = _apply(*positions, weight, bias, float(max_ft_activation), l1_size, deterministic, False)
    return outputs[0], outputs[1], outputs[2]
