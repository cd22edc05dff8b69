"""double-transformer: the fused layer that Stockfish trains."""

from typing import Any

import torch
from torch import Tensor

from .._native import BACKWARD, DOUBLE_TRANSFORMER, FORWARD
from . import _arguments as arguments
from . import _launch
from ._arguments import FLOATS, INDICES
from ._launch import FUTURE_TENSOR, address, dense

_SAVED_HEADER_BYTES = 128

Positions = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


def _require_positions(positions: Positions, device: torch.device) -> int:
    us, them, white, black, psqt = positions
    arguments.require_matrix("white_indices", white, INDICES, device, "[batch, max_active]")
    batch: int = white.shape[0]
    arguments.require_shape("black_indices", black, (white.dtype,), device, white.shape)
    arguments.require_shape("us", us, FLOATS, device, (batch, 1), (batch,))
    arguments.require_shape("them", them, FLOATS, device, (batch, 1), (batch,))
    arguments.require_shape("psqt_indices", psqt, (torch.int64,), device, (batch,))
    return batch


def _require_inputs(
    us: Tensor,
    them: Tensor,
    white: Tensor,
    black: Tensor,
    psqt: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    l1: int,
) -> None:
    device = arguments.require_table(weight)
    width = weight.shape[1]
    arguments.require_shape("bias", bias, FLOATS, device, (width,))
    if l1 % 2 != 0 or not 0 < l1 < width:
        raise ValueError(
            f"l1_size is {l1}; it must be even, and leave some of weight's {width} columns for PSQT"
        )
    _require_positions((us, them, white, black, psqt), device)


def _allocate(weight: Tensor, batch: int, l1: int, save: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    saved = weight.new_empty(_SAVED_HEADER_BYTES + 8 * batch * l1 if save else 0, dtype=torch.uint8)
    white_psqt = weight.new_empty((batch, 1))
    return weight.new_empty((batch, l1)), white_psqt, torch.empty_like(white_psqt), saved


def _fake_forward(*inputs: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    us, them, white, black, psqt, weight, bias, _, l1, save = inputs
    _require_inputs(us, them, white, black, psqt, weight, bias, l1)
    return _allocate(weight, white.shape[0], l1, save)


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
    save: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    _launch.check_once(_require_inputs, (us, them, white, black, psqt, weight, bias), l1)
    outputs = l0, white_psqt, black_psqt, saved = _allocate(weight, white.shape[0], l1, save)
    positions = [tensor.contiguous() for tensor in (us, them, white, black, psqt)]
    bias = dense(bias)
    weight, stride = _launch.with_row_stride(weight)
    inputs = _inputs(saved, positions, weight, top, l1)
    written = (address(l0), 0, address(white_psqt), address(black_psqt))
    tail = (*inputs, address(weight), stride, address(bias), *written, 0, 0, 0, 0, 0, 0, 0)
    _launch.launch(DOUBLE_TRANSFORMER, FORWARD, positions[2], (weight.shape, l1, bias is None, save), tail)
    if _launch.recordings and save:
        gradients = (
            FUTURE_TENSOR,
            0,
            FUTURE_TENSOR,
            FUTURE_TENSOR,
            FUTURE_TENSOR,
            0,
            0 if bias is None else FUTURE_TENSOR,
        )
        _launch.prepare_backward(DOUBLE_TRANSFORMER, positions[2], (*inputs, 0, 0, 0, 0, 0, 0, 0, *gradients))
    return outputs


def _check_backward(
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
) -> _launch.Table:
    device = grad_l0.device
    batch = _require_positions((us, them, white, black, psqt), device)
    arguments.require_shape("grad_l0", grad_l0, FLOATS, device, (batch, grad_l0.shape[-1]))
    arguments.require_shape("grad_white_psqt", grad_white, FLOATS, device, (batch, 1))
    arguments.require_shape("grad_black_psqt", grad_black, FLOATS, device, (batch, 1))
    arguments.require_like("saved", saved, (torch.uint8,), device)
    return inputs, width, has_bias


def _backward(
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
) -> tuple[Tensor, Tensor]:
    grad_weight, grad_bias = _launch.table_gradients(grad_l0, inputs, width, has_bias)
    positions = [tensor.contiguous() for tensor in (us, them, white, black, psqt)]
    grad_white, grad_black, saved = grad_white.contiguous(), grad_black.contiguous(), saved.contiguous()
    grad_l0, stride = _launch.with_row_stride(grad_l0)
    l1 = grad_l0.shape[1]
    read = (address(grad_l0), stride, address(grad_white), address(grad_black))
    tail = (
        *_inputs(saved, positions, grad_weight, top, l1),
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        *read,
        address(grad_weight),
        0,
        address(grad_bias),
    )
    _launch.launch(DOUBLE_TRANSFORMER, BACKWARD, positions[2], (inputs, width, l1, has_bias), tail)
    return grad_weight, grad_bias


_forward_op = _launch.define_op(
    "double_transformer(Tensor us, Tensor them, Tensor white_indices, Tensor black_indices, "
    "Tensor psqt_indices, Tensor weight, Tensor? bias, float max_activation, SymInt l1, bool save) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _fake_forward,
)
_run_backward = _launch.define_backward_op(
    "double_transformer_backward(Tensor grad_l0, Tensor grad_white_psqt, Tensor grad_black_psqt, Tensor us, "
    "Tensor them, Tensor white_indices, Tensor black_indices, Tensor psqt_indices, Tensor saved, "
    "SymInt inputs, SymInt width, bool has_bias, float max_activation) -> (Tensor, Tensor)",
    _backward,
    _check_backward,
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    weight, bias, top, ctx.l1, _ = inputs[5:]
    ctx.save_for_backward(*inputs[:5], output[3])
    ctx.settings = (*weight.shape, bias is not None, top)
    # Otherwise autograd would also make zeros the size of the saved state.
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
    us, *rest = ctx.saved_tensors
    gradients = [
        us.new_zeros(us.shape[0], columns) if gradient is None else gradient
        for gradient, columns in zip(grad_outputs, (ctx.l1, 1, 1), strict=False)
    ]
    grad_weight, grad_bias = _run_backward(*gradients, us, *rest, *ctx.settings)
    return None, None, None, None, None, grad_weight, grad_bias if ctx.settings[2] else None, None, None, None


torch.library.register_autograd(_forward_op, _differentiate, setup_context=_remember)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        output = _forward(*inputs)
        _remember(ctx, inputs, output)
        return output[:3]

    backward = staticmethod(_differentiate)


_apply_eagerly = _launch.bare_apply(_Eager)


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
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives l0 [batch, l1_size] and each side's PSQT sum [batch, 1], as docs/operations.md defines them.

    The back ends "auto", "fused" and "sparse" run the tuned kernels; "torch" runs plain PyTorch operations.
    """
    arguments.require_tensors(
        us=us,
        them=them,
        white_indices=white_indices,
        black_indices=black_indices,
        psqt_indices=psqt_indices,
        weight=weight,
        bias=bias,
    )
    arguments.require_positive("max_ft_activation", max_ft_activation)
    positions = (us, them, white_indices, black_indices, psqt_indices)
    if backend == "torch":
        return _with_plain_operations(positions, weight, bias, max_ft_activation, l1_size)
    if backend not in ("auto", "fused", "sparse"):
        raise ValueError(f"backend is {backend!r}; use 'auto', 'fused', 'sparse' or 'torch'")
    arguments.refuse_gradient(
        "us or them", (us.requires_grad or them.requires_grad) and torch.is_grad_enabled()
    )
    inputs = (
        *positions,
        weight,
        bias,
        float(max_ft_activation),
        l1_size,
        arguments.wants_gradient(weight, bias),
    )
    outputs = (
        _apply_eagerly(*inputs) if _launch.is_plain_eager(*positions, weight, bias) else _forward_op(*inputs)
    )
    return outputs[0], outputs[1], outputs[2]
