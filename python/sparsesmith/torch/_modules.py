"""The modules of a table. Their calls are those of older nnue-pytorch forks.

Pickled models name this module, so it stays at this path.
"""

import functools
import math

import torch
from torch import Tensor, nn

from .. import _torch_private as private
from ._dense.bucket_groups import BucketGroups
from ._dense.bucketed_linear import BucketedLinear
from ._nnue.sparse_linear import sparse_linear
from ._nnue.sparse_linear_pair import sparse_linear_pair
from ._nnue.two_views import two_view_transform


class SparseLinearFunction:
    """Called as the forks call their autograd function."""

    @staticmethod
    def apply(indices: Tensor, values: Tensor | None, weight: Tensor, bias: Tensor | None) -> Tensor:
        return sparse_linear(indices, weight, bias, values=values)


class _Table(nn.Module):
    virtual_weight: nn.Parameter | None

    def __init__(self, num_inputs: int, num_outputs: int, num_virtual_inputs: int = 0) -> None:
        super().__init__()
        if num_inputs < 1 or num_outputs < 1:
            raise ValueError(
                f"num_inputs and num_outputs must be positive, not {num_inputs} and {num_outputs}"
            )
        if not 0 <= num_virtual_inputs <= num_inputs:
            raise ValueError(f"num_virtual_inputs must be from 0 to num_inputs, not {num_virtual_inputs}")
        self.num_inputs = num_inputs
        self.num_outputs = num_outputs
        self.weight = nn.Parameter(torch.empty(num_inputs, num_outputs, dtype=torch.float32))
        self.bias = nn.Parameter(torch.empty(num_outputs, dtype=torch.float32))
        virtual = torch.empty(num_virtual_inputs, num_outputs, dtype=torch.float32)
        self.register_parameter("virtual_weight", nn.Parameter(virtual) if num_virtual_inputs else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = math.sqrt(1 / self.num_inputs)
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.uniform_(self.bias, -bound, bound)
        if self.virtual_weight is not None:
            nn.init.zeros_(self.virtual_weight)

    def merged_weight(self) -> Tensor:
        """The table in use: row i has virtual row i, modulo their number, added."""
        if self.virtual_weight is None:
            return self.weight
        copies = -(-self.num_inputs // len(self.virtual_weight))
        return self.weight + self.virtual_weight.repeat(copies, 1)[: self.num_inputs]

    def coalesce(self) -> None:
        """Folds the virtual rows into the real ones and zeroes them, for export. No output changes."""
        if self.virtual_weight is not None:
            with torch.no_grad():
                self.weight.copy_(self.merged_weight())
                self.virtual_weight.zero_()

    def extra_repr(self) -> str:
        return f"num_inputs={self.num_inputs}, num_outputs={self.num_outputs}"


class FeatureTransformer(_Table):
    """One view of a table `weight` [num_inputs, num_outputs], with a `bias`."""

    def forward(self, feature_indices: Tensor, feature_values: Tensor | None = None) -> Tensor:
        return sparse_linear(feature_indices, self.merged_weight(), self.bias, values=feature_values)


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
            feature_indices_0,
            feature_values_0,
            feature_indices_1,
            feature_values_1,
            self.merged_weight(),
            self.bias,
        )

    def joined(
        self,
        white_to_move: Tensor,
        white_indices: Tensor,
        black_indices: Tensor,
        activation: str | None = None,
        head: BucketedLinear | None = None,
        buckets: Tensor | BucketGroups | None = None,
        max_activation: float = 1.0,
    ) -> Tensor:
        """Gives `two_view_transform` of this table, or `head(that, buckets)`, fused where it can be."""
        # The fused kernels take a factoriser only in float32.
        is_merged = self.weight.dtype is not torch.float32
        transform = functools.partial(
            two_view_transform,
            *(
                white_to_move,
                white_indices,
                black_indices,
                self.merged_weight() if is_merged else self.weight,
                self.bias,
            ),
            activation=activation,
            max_activation=max_activation,
            virtual_weight=None if is_merged else self.virtual_weight,
        )
        if head is None:
            return transform(buckets=buckets)
        is_plain = (
            type(head) is BucketedLinear and "forward" not in vars(head) and not private.has_hooks(head)
        )
        if is_plain and head.activation is None:
            return transform(head_weight=head.weight, head_bias=head.bias, buckets=buckets)
        if buckets is None and head.num_buckets > 1:
            raise ValueError(f"the head has {head.num_buckets} buckets, so it needs `buckets`")
        out: Tensor = head(
            transform(), white_indices.new_zeros(len(white_indices)) if buckets is None else buckets
        )
        return out
