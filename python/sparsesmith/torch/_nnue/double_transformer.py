"""double-transformer: the fused layer that Stockfish trains."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _layouts, _native
from .._core import arguments
from .._core.launch import (
    FUTURE_TENSOR,
    Launcher,
    address,
    dense,
    recordings,
    table_with_stride,
)
from .._core.ops import Op, Size
from . import transformer
from .transformer import OutputRounding, Results

_NATIVE = _native.Operation("double_transformer")


class ForwardInputs(NamedTuple):
    us: Tensor
    them: Tensor
    white_indices: Tensor
    black_indices: Tensor
    psqt_indices: Tensor
    weight: Tensor
    bias: Tensor | None
    max_activation: float
    l1: Size
    deterministic: bool
    save: bool
    l0_rounding: tuple[float, ...] = ()
    gradient_at_bounds: bool = False


class BackwardInputs(NamedTuple):
    grad_l0: Tensor
    grad_white_psqt: Tensor
    grad_black_psqt: Tensor
    us: Tensor
    them: Tensor
    white_indices: Tensor
    black_indices: Tensor
    psqt_indices: Tensor
    saved: Tensor
    inputs: Size
    width: Size
    has_bias: bool
    max_activation: float
    deterministic: bool
    l0_rounding: tuple[float, ...] = ()
    gradient_at_bounds: bool = False


def _launcher(
    direction: int,
    given: ForwardInputs | BackwardInputs,
    table: Sequence[int],
    l1: int,
    dtype: torch.dtype,
    *selectors: bool,
) -> Launcher:
    inputs, width = table
    fields = transformer.shape_fields(given, l1, width, given.deterministic, given.l0_rounding)
    template = _native.sized(
        _layouts.DoubleTransformerArgs, inputs=inputs, max_activation=given.max_activation, **fields
    )
    shape = (template.positions, template.max_active, inputs, width, l1)
    return Launcher(_NATIVE, direction, template, given.white_indices, dtype, (shape, selectors))


def _needs_state(us: Tensor, them: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    transformer.refuse_gradients(us, them)
    return arguments.wants_gradient(weight, bias)


class _Forward(Op[ForwardInputs]):
    name, results, trained = "double_transformer", transformer.RESULTS, ("weight", "bias")

    def check(self, given: ForwardInputs) -> None:
        transformer.require_forward(given, given.weight, given.bias, given.l1)

    def allocate(self, given: ForwardInputs) -> Results:
        return transformer.allocate(given.weight, given.white_indices.shape[0], given.l1, given.save)

    def plan(self, given: ForwardInputs) -> Launcher:
        weight = given.weight
        return _launcher(
            _layouts.FORWARD, given, weight.shape, given.l1, weight.dtype, given.bias is None, given.save
        )

    def run(self, launcher: Launcher, given: ForwardInputs) -> Results:
        results, args, bias = self.allocate(given), launcher.new_args(), dense(given.bias)
        weight, args.weight_stride = table_with_stride(given.weight)
        args.weight, args.bias = weight.data_ptr(), address(bias)
        _alive = transformer.add_positions(args, given)
        transformer.add_results(args, results)
        launcher.launch(args, weight)
        if given.save and recordings.get():
            args.grad_bias = 0 if bias is None else FUTURE_TENSOR
            launcher.prepare_backward(args, *transformer.GRADIENT_FIELDS, "grad_weight")
        return results

    def decide(self, given: ForwardInputs) -> ForwardInputs:
        return given._replace(save=_needs_state(given.us, given.them, given.weight, given.bias))

    def remember(self, ctx: Any, given: ForwardInputs, results: Results) -> None:
        transformer.remember(ctx, given, results)
        ctx.settings = (
            *given.weight.shape,
            given.bias is not None,
            given.max_activation,
            given.deterministic,
            given.l0_rounding,
            given.gradient_at_bounds,
        )

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> tuple[Tensor, Tensor | None]:
        given = BackwardInputs(*transformer.backward_tensors(ctx, gradients), *ctx.settings)
        grad_weight, grad_bias = _backward(given)
        return grad_weight, grad_bias if given.has_bias else None


class _Backward(Op[BackwardInputs]):
    name, results = "double_transformer_backward", "(Tensor, Tensor)"

    def check(self, given: BackwardInputs) -> None:
        transformer.require_backward(given)

    def allocate(self, given: BackwardInputs) -> tuple[Tensor, Tensor]:
        like = given.grad_l0
        return like.new_empty(given.inputs, given.width), like.new_empty(given.width if given.has_bias else 0)

    def plan(self, given: BackwardInputs) -> Launcher:
        table, grad_l0 = (given.inputs, given.width), given.grad_l0
        return _launcher(_layouts.BACKWARD, given, table, grad_l0.shape[1], grad_l0.dtype, given.has_bias)

    def run(self, launcher: Launcher, given: BackwardInputs) -> tuple[Tensor, Tensor]:
        (grad_weight, grad_bias), args = self.allocate(given), launcher.new_args()
        args.grad_weight, args.grad_bias = grad_weight.data_ptr(), grad_bias.data_ptr()
        _alive = transformer.add_gradients(args, given)
        launcher.launch(args, grad_weight)
        return grad_weight, grad_bias


_forward, _backward = _Forward(ForwardInputs), _Backward(BackwardInputs)


def _with_plain_operations(
    positions: Sequence[Tensor], weight: Tensor, bias: Tensor | None, top: float, l1: int, at_bounds: bool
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
    # torch.clamp's own gradient at the bounds depends on PyTorch's version.
    is_clamped = (mixed < 0) | (mixed > top) if at_bounds else (mixed <= 0) | (mixed >= top)
    x = torch.where(is_clamped, mixed.detach().clamp(0, top), mixed).chunk(4, 1)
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
    l0_rounding: OutputRounding | None = None,
    gradient_at_bounds: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives l0 [batch, l1_size] and each side's PSQT sum [batch, 1], as docs/operations.md defines them.

    The back ends "auto", "fused" and "sparse" run the tuned kernels; "torch" runs plain PyTorch operations.
    """
    arguments.require_tensors(weight=weight, bias=bias)
    arguments.require_positive("max_ft_activation", max_ft_activation)
    given = (us, them, white_indices, black_indices, psqt_indices)
    rounding = transformer.rounding_numbers(l0_rounding)
    if backend == "torch":
        products, white_psqt, black_psqt = _with_plain_operations(
            given, weight, bias, max_ft_activation, l1_size, gradient_at_bounds
        )
        return transformer.rounded_plainly(products, l0_rounding), white_psqt, black_psqt
    if backend not in ("auto", "fused", "sparse"):
        raise ValueError(f"backend is {backend!r}; use 'auto', 'fused', 'sparse' or 'torch'")
    us, them = transformer.sides_from(*given)
    bias, top = arguments.bias_for(weight, bias), float(max_ft_activation)
    save = _needs_state(us, them, weight, bias)
    l0, white_psqt, black_psqt, _ = _forward(
        ForwardInputs(
            us,
            them,
            white_indices,
            black_indices,
            psqt_indices,
            weight,
            bias,
            top,
            l1_size,
            deterministic,
            save,
            rounding,
            gradient_at_bounds,
        )
    )
    return l0, white_psqt, black_psqt
