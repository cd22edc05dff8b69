"""The kinds of sparse layer that trainers have, and our function for each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..torch._core.arguments import INDICES, TABLE_TYPES
from ..torch._nnue.double_transformer import double_feature_transform
from ..torch._nnue.sparse_linear import sparse_linear
from ..torch._nnue.sparse_linear_pair import sparse_linear_pair
from ..torch._nnue.sparse_product import is_sparse_batch, sparse_product


class Kind(NamedTuple):
    """Each function takes the layer's arguments. The table is argument `table_at`, and the bias is next.

    `for_both` takes two batches and then the table and the bias. `smooth` gives a mask of the elements of the
    first output whose gradient does not hang on rounding, for a tolerance.
    """

    run: Callable[..., Any]
    fits: Callable[..., bool]
    table_at: int
    for_both: Callable[..., tuple[Tensor, Tensor]] | None = None
    smooth: Callable[[Sequence[Any], float], Tensor] | None = None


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


def _away_from_bounds(arguments: Sequence[Any], tolerance: float) -> Tensor:
    """The last bit of a sum decides whether the clamp passes its gradient. A trainer's own back ends also
    disagree about a sum that equals a bound."""
    us, them, white, black, _, weight, bias, top, l1 = arguments
    first, second = (sums[:, :l1] for sums in sparse_linear_pair(white, None, black, None, weight, bias))
    masks = []
    for own, other in ((first, second), (second, first)):
        mixed = us.reshape(-1, 1) * own + them.reshape(-1, 1) * other
        is_clear = torch.minimum(mixed.abs(), (mixed - top).abs()) > tolerance * mixed.abs().amax(0)
        masks.append(torch.logical_and(*is_clear.chunk(2, 1)))
    return torch.cat(masks, 1)


KINDS = {
    "one view": Kind(_one_view, _fits_one_view, 2, for_both=sparse_linear_pair),
    "two views": Kind(sparse_linear_pair, _fits_two_views, 4),
    "fused": Kind(double_feature_transform, _fits_fused, 5, smooth=_away_from_bounds),
    "sparse batch": Kind(sparse_product, _fits_sparse_batch, 1),
}
