"""nn.Linear for sparse batches.

Pickled models name this module, so it stays at this path.
"""

import torch
from torch import Tensor, nn

from .._messages import say_once
from ._core.arguments import INDICES, TABLE_TYPES, is_supported
from ._nnue.column_major import make_column_major, table_of
from ._nnue.sparse_linear import sparse_linear
from ._nnue.sparse_product import is_sparse_batch, sparse_product


class SparseLinear(nn.Linear):
    """It has nn.Linear's parameters and state dict. `weight` is column-major, so no call copies it."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        make_column_major(self.weight)

    def forward(self, input: Tensor, values: Tensor | None = None) -> Tensor:
        """`input` is a COO, CSR or dense matrix [rows, in_features]. Or it is padded indices
        [rows, max_active], with optional `values` of their shape."""
        if input.layout is torch.strided and input.dtype in INDICES:
            return sparse_linear(input, table_of(self.weight), self.bias, values=values)
        if values is not None:
            raise ValueError(
                f"values go with int32 or int64 indices, but input is {input.dtype}, {input.layout}"
            )
        weight = self.weight
        if not (is_sparse_batch(input) and weight.dtype in TABLE_TYPES and is_supported(weight.device)):
            say_once("SparseLinear has an input or a weight that its kernels lack, and runs as nn.Linear")
            return super().forward(input)
        if input.shape[1] != self.in_features:
            raise ValueError(f"input has {input.shape[1]} columns, but in_features is {self.in_features}")
        return sparse_product(input, table_of(weight), self.bias)
