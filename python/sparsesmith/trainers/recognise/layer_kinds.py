"""The kinds of sparse layer that trainers have, and our function for each."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._torch_private import called_while_tracing
from ...torch import double_feature_transform, sparse_linear
from ...torch._core.arguments import INDICES, TABLE_TYPES
from ...torch._nnue.sparse_linear_pair import sparse_linear_pair
from ...torch._nnue.sparse_product import is_sparse_batch, sparse_product


class Reading(NamedTuple):
    """Layers of one kind differ in these points, which few batches show. A comparison settles them."""

    skips_holes: bool = False  # A row goes on after a negative index.
    ignores_values: bool = False
    gradient_at_bounds: bool = False
    # The trainer's own PyTorch code does all but the sums, as where a fork pairs the products differently.
    is_unfused: bool = False


class Kind(NamedTuple):
    """Each function takes the layer's arguments. The table is argument `table_at`, and the bias is next.

    `views` has the positions of each view's indices and values. `for_both` takes two batches, and then the
    table and the bias.
    """

    run: Callable[..., Any]
    fits: Callable[..., bool]
    table_at: int
    views: tuple[tuple[int, int | None], ...]
    for_both: Callable[..., tuple[Tensor, Tensor]] | None = None
    is_clamped: bool = False

    def readings(self) -> list[Reading]:
        """The cheapest come first."""
        varies = self.is_clamped, self.is_clamped, bool(self.views) and not self.is_clamped, bool(self.views)
        return [
            Reading(*flags[::-1]) for flags in itertools.product(*[(False, True)[: 1 + v] for v in varies])
        ]

    def as_read(self, reading: Reading, arguments: Sequence[Any]) -> list[Any]:
        """Gives the arguments for which our function computes what the trainer's does for these."""
        given = list(arguments)
        for indices_at, values_at in self.views:
            values = None if values_at is None or reading.ignores_values else given[values_at]
            if reading.skips_holes:
                given[indices_at], values = without_holes(given[indices_at], values)
            if values_at is not None:
                given[values_at] = values
        return given


def without_holes(indices: Tensor, values: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
    """Moves each row's negative indices to its end, since our layers end a row at the first."""
    order = torch.argsort((indices < 0).to(torch.uint8), dim=1, stable=True)
    return indices.gather(1, order), None if values is None else values.gather(1, order)


@called_while_tracing
def clamp_passes_at_bounds() -> bool:
    """Whether torch.clamp passes the gradient of a value that equals a bound. PyTorch has changed that."""
    return _CLAMP_PASSES_AT_BOUNDS


with torch.inference_mode(False), torch.enable_grad():
    # Calling the node itself starts none of autograd's threads.
    _clamped: Any = torch.zeros((), device="cpu", requires_grad=True).clamp(0.0, 1.0)
    _CLAMP_PASSES_AT_BOUNDS = bool(_clamped.grad_fn(torch.ones_like(_clamped)))


def _is_table(weight: Any, bias: Any) -> bool:
    return (
        isinstance(weight, Tensor)
        and weight.dim() == 2
        and weight.dtype in TABLE_TYPES
        and (bias is None or (isinstance(bias, Tensor) and bias.dim() == 1 and bias.dtype in TABLE_TYPES))
    )


def _is_factor(factor: Any) -> bool:
    """Our kernels give no gradient for a factor."""
    return isinstance(factor, Tensor) and factor.dtype in TABLE_TYPES and not factor.requires_grad


def _is_view(indices: Any, values: Any = None) -> bool:
    return (
        isinstance(indices, Tensor)
        and indices.dim() == 2
        and indices.dtype in INDICES
        and (values is None or (_is_factor(values) and values.shape == indices.shape))
    )


def _one_view(indices: Tensor, values: Tensor | None, weight: Tensor, bias: Tensor | None) -> Tensor:
    return sparse_linear(indices, weight, bias, values=values)


def _fits_one_view(indices: Any, values: Any, weight: Any, bias: Any) -> bool:
    return _is_view(indices, values) and _is_table(weight, bias)


def _fits_two_views(first: Any, first_values: Any, *second: Any) -> bool:
    return _is_view(first, first_values) and _fits_one_view(*second)


def _fits_fused(
    us: Any, them: Any, white: Any, black: Any, psqt: Any, weight: Any, bias: Any, *_: Any
) -> bool:
    return _is_factor(us) and _is_factor(them) and _fits_two_views(white, None, black, None, weight, bias)


def _fits_sparse_batch(batch: Any, table: Any, bias: Any) -> bool:
    return (
        is_sparse_batch(batch)
        and _is_table(table, bias)
        and not batch.requires_grad
        and (batch.dtype, batch.device, batch.shape[1]) == (table.dtype, table.device, table.shape[0])
    )


KINDS = {
    "one view": Kind(_one_view, _fits_one_view, 2, ((0, 1),), for_both=sparse_linear_pair),
    "two views": Kind(sparse_linear_pair, _fits_two_views, 4, ((0, 1), (2, 3))),
    "fused": Kind(double_feature_transform, _fits_fused, 5, ((2, None), (3, None)), is_clamped=True),
    "sparse batch": Kind(sparse_product, _fits_sparse_batch, 1, ()),
}
