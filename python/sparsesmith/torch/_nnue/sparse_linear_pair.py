"""sparse-linear for two views that share a table and its gradient.

Views of one shape run as one batch, with one sort. For others, backward adds the second to the first.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _torch_private as private
from ..._layouts import NO_ACTIVATION
from .._core import arguments
from .._core.eager import may_skip_dispatcher
from .._core.launch import Launcher
from .._core.ops import Op, Size
from .sparse_linear import BackwardInputs, ForwardInputs, backward, forward, sparse_linear, widened_values


class PairBackwardInputs(NamedTuple):
    grad_first: Tensor
    grad_second: Tensor
    first: Tensor
    first_values: Tensor | None
    second: Tensor
    second_values: Tensor | None
    inputs: Size
    has_bias: bool


def _views(given: PairBackwardInputs) -> tuple[BackwardInputs, BackwardInputs]:
    rest = (
        given.grad_first.new_empty(0, dtype=torch.uint8),
        given.inputs,
        given.has_bias,
        NO_ACTIVATION,
        1.0,
        False,
    )
    return (
        BackwardInputs(given.grad_first, given.first, given.first_values, *rest),
        BackwardInputs(given.grad_second, given.second, given.second_values, *rest),
    )


class _PairBackward(Op[PairBackwardInputs]):
    name, results = "sparse_linear_pair_backward", "(Tensor, Tensor)"

    def check(self, given: PairBackwardInputs) -> None:
        first, shape = given.grad_first, (given.second.shape[0], given.grad_first.shape[-1])
        arguments.require_shape("grad_second", given.grad_second, (first.dtype,), first.device, shape)
        for view in _views(given):
            backward.check(view)

    def allocate(self, given: PairBackwardInputs) -> tuple[Tensor, Tensor]:
        first, _ = _views(given)
        return backward.allocate(first)

    def plan(self, given: PairBackwardInputs) -> list[Launcher]:
        return [backward.plan(view) for view in _views(given)]

    def run(self, launchers: list[Launcher], given: PairBackwardInputs) -> tuple[Tensor, Tensor]:
        (of_first, of_second), (first, second) = launchers, _views(given)
        return backward.run(of_second, second, backward.run(of_first, first))


_pair_backward = _PairBackward(PairBackwardInputs)


def _sums(indices: Tensor, values: Tensor | None, weight: Tensor, bias: Tensor | None) -> Tensor:
    given = ForwardInputs(indices, weight, bias, values, NO_ACTIVATION, 1.0, False, True)
    out: Tensor
    out, _ = (
        forward.dispatched(*given)
        if torch.compiler.is_compiling()
        else forward.run(forward.planned(given), given)
    )
    return out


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
        return _sums(first, first_values, weight, bias), _sums(second, second_values, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_first: Tensor, grad_second: Tensor) -> tuple[Tensor | None, ...]:
        first, first_values, second, second_values = ctx.saved_tensors
        grad_weight, grad_bias = _pair_backward(
            PairBackwardInputs(
                grad_first, grad_second, first, first_values, second, second_values, ctx.inputs, ctx.has_bias
            )
        )
        return None, None, None, None, grad_weight, grad_bias if ctx.has_bias else None


def _are_alike(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.dim() == 2 and (first.shape, first.dtype, first.device) == (
        second.shape,
        second.dtype,
        second.device,
    )


def _may_be_doubled(rows: int, max_active: int) -> bool:
    """Twice the batch must be within the size limit of the deterministic backward pass."""
    return rows * (max_active + 256) <= 1 << 28


def _joined(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return None if first is None or second is None else torch.cat([first, second])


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
    first_values, second_values = widened_values(first_values), widened_values(second_values)
    is_plain = may_skip_dispatcher((first, first_values, second, second_values, weight, bias))
    # A transform or a trace would lose the pair's own backward pass, which only torch.compile can follow.
    is_compiled = torch.compiler.is_dynamo_compiling() and not private.are_transforms_active()
    are_alike = _are_alike(first, second) and _are_alike(first_values, second_values)
    if (is_plain or is_compiled) and are_alike and _may_be_doubled(*first.shape):
        sums = sparse_linear(
            torch.cat([first, second]), weight, bias, values=_joined(first_values, second_values)
        )
        # The plain split's results could not be changed in place.
        of_first, of_second = sums.unsafe_split_with_sizes([first.shape[0]] * 2)
        return of_first, of_second
    if not (is_plain or (is_compiled and arguments.wants_gradient(weight, bias))):
        return sparse_linear(first, weight, bias, values=first_values), sparse_linear(
            second, weight, bias, values=second_values
        )
    if second is first or (second_values is first_values and first_values is not None):
        # torch.compile cannot trace a Function that is given one tensor twice.
        second = second.view_as(second)
        second_values = None if second_values is None else second_values.view_as(second_values)
    outputs = _Pair.apply(first, first_values, second, second_values, weight, bias)  # type: ignore[no-untyped-call]
    return outputs[0], outputs[1]
