"""Gives sparsesmith's kernels to an nn.Linear that is called on a sparse batch, as in shogi's trainers."""

from torch import Tensor, nn
from torch.nn import functional

from ...torch._nnue.column_major import table_of
from ...torch._nnue.sparse_product import sparse_product, sparse_product_pair
from . import two_views
from .stand_ins import SparseLayer

_LAYER = SparseLayer(
    "nn.Linear on a sparse batch",
    "sparse batch",
    lambda given, _: functional.linear(given[0], given[1].t(), given[2]),
)


def _for_one(batch: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return sparse_product(batch, weight.t(), bias)


def _for_both(first: Tensor, second: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    return sparse_product_pair(first, second, weight.t(), bias)


def forward(layer: nn.Linear, batch: Tensor) -> Tensor:
    weight, bias = layer.weight, layer.bias
    if _LAYER.kind.fits(batch, weight.t(), bias) and _LAYER.verdict([batch, table_of(weight), bias]):
        return two_views.run(_for_one, _for_both, [batch], [weight, bias])
    return functional.linear(batch, weight, bias)
