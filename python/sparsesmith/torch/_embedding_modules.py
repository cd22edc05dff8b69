"""PyTorch's embedding modules, with our kernels. Their arguments and state dicts are PyTorch's.

Pickled models name this module, so it stays at this path.
"""

from typing import Any

from torch import Tensor, nn

from ._embeddings import lookups
from ._embeddings.embedding import embedding, embedding_bag


class Embedding(nn.Embedding):
    """A negative index gives zeros. `max_norm` and `scale_grad_by_freq` are refused."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        lookups.refuse_options(self.max_norm, self.scale_grad_by_freq)

    def forward(self, input: Tensor) -> Tensor:
        options = (self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse)
        return embedding(input, self.weight, *options)


class EmbeddingBag(nn.EmbeddingBag):
    """`mode="max"`, `max_norm` and `scale_grad_by_freq` are refused."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        lookups.refuse_options(self.max_norm, self.scale_grad_by_freq)
        lookups.pooling_of(self.mode)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return embedding_bag(
            input,
            self.weight,
            offsets,
            mode=self.mode,
            sparse=self.sparse,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
            max_norm=self.max_norm,
            scale_grad_by_freq=self.scale_grad_by_freq,
        )
