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


class PairInputs(NamedTuple):
    first: Tensor
    first_values: Tensor | None
    second: Tensor
    second_values: Tensor | None
    weight: Tensor
    bias: Tensor | None

    def views(self) -> list[ForwardInputs]:
        rest = (NO_ACTIVATION, 1.0, False, True)
        return [
            ForwardInputs(indices, self.weight, self.bias, values, *rest)
            for indices, values in (self[:2], self[2:4])
        ]


class _Pair(Op[PairInputs]):
    name, results, trained = "sparse_linear_pair", "(Tensor, Tensor)", ("weight", "bias")

    def check(self, given: PairInputs) -> None:
        for view in given.views():
            forward.check(view)

    def allocate(self, given: PairInputs) -> tuple[Tensor, ...]:
        return tuple([forward.allocate(view)[0] for view in given.views()])

    def plan(self, given: PairInputs) -> list[Launcher]:
        return [forward.plan(view) for view in given.views()]

    def run(self, launchers: list[Launcher], given: PairInputs) -> tuple[Tensor, ...]:
        return tuple([out for out, _ in map(forward.run, launchers, given.views())])

    def decide(self, given: PairInputs) -> PairInputs:
        for view in given.views():
            forward.decide(view)
        return given

    def remember(self, ctx: Any, given: PairInputs, results: Any) -> None:
        ctx.save_for_backward(*given[:4])
        ctx.settings = given.weight.shape[0], given.bias is not None

    def differentiate(self, ctx: Any, *gradients: Any) -> tuple[Tensor, Tensor | None]:
        given = PairBackwardInputs(*gradients, *ctx.saved_tensors, *ctx.settings)
        grad_weight, grad_bias = _pair_backward(given)
        return grad_weight, grad_bias if given.has_bias else None


_pair = _Pair(PairInputs)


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
    are_alike = _are_alike(first, second) and _are_alike(first_values, second_values)
    # Only torch.compile can follow the choice to join the views. Another trace would take them to be alike
    # ever after.
    is_compiled = torch.compiler.is_dynamo_compiling() and not private.are_transforms_active()
    given = PairInputs(first, first_values, second, second_values, weight, bias)
    if (is_compiled or may_skip_dispatcher(given)) and are_alike and _may_be_doubled(*first.shape):
        sums = sparse_linear(
            torch.cat([first, second]), weight, bias, values=_joined(first_values, second_values)
        )
        # The plain split's results could not be changed in place.
        of_first, of_second = sums.unsafe_split_with_sizes([first.shape[0]] * 2)
    else:
        of_first, of_second = _pair(given)
    return of_first, of_second
