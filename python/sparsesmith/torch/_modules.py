"""The interfaces of older nnue-pytorch forks."""

import math

import torch
from torch import Tensor, nn

from ._sparse_linear import sparse_linear, sparse_linear_pair


class SparseLinearFunction:
    """Called as the forks call their autograd function."""

    @staticmethod
    def apply(indices: Tensor, values: Tensor | None, weight: Tensor, bias: Tensor | None) -> Tensor:
        return sparse_linear(indices, weight, bias, values=values)


class _Table(nn.Module):
    def __init__(self, num_inputs: int, num_outputs: int) -> None:
        super().__init__()
        if num_inputs < 1 or num_outputs < 1:
            raise ValueError(
                f"num_inputs and num_outputs must be positive, not {num_inputs} and {num_outputs}"
            )
        self.num_inputs = num_inputs
        self.num_outputs = num_outputs
        self.weight = nn.Parameter(torch.empty(num_inputs, num_outputs, dtype=torch.float32))
        self.bias = nn.Parameter(torch.empty(num_outputs, dtype=torch.float32))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = math.sqrt(1 / self.num_inputs)
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        return f"num_inputs={self.num_inputs}, num_outputs={self.num_outputs}"


class FeatureTransformer(_Table):
    """One view of a table `weight` [num_inputs, num_outputs], with a `bias`."""

    def forward(self, feature_indices: Tensor, feature_values: Tensor | None = None) -> Tensor:
        return sparse_linear(feature_indices, self.weight, self.bias, values=feature_values)


class DoubleFeatureTransformer(_Table):
    """Two views of one table, with one gradient buffer. Either view's values may be None."""

    def forward(
        self,
        feature_indices_0: Tensor,
        feature_values_0: Tensor | None,
        feature_indices_1: Tensor,
        feature_values_1: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        return sparse_linear_pair(
            feature_indices_0, feature_values_0, feature_indices_1, feature_values_1, self.weight, self.bias
        )
