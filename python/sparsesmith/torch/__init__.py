"""PyTorch operations and modules. docs/pytorch.md and docs/embeddings.md are their manual."""

from ._composed_transformer import composed_feature_transform
from ._control import check, explain, prepare, tune
from ._double_transformer import double_feature_transform
from ._embedding import embedding, embedding_bag
from ._embedding_linear import embedding_linear
from ._embedding_modules import Embedding, EmbeddingBag
from ._modules import DoubleFeatureTransformer, FeatureTransformer, SparseLinearFunction
from ._patch import patch_nnue_pytorch
from ._served_tables import PreparedTable, TableStatistics, TieredTable
from ._sparse_linear import sparse_linear

__all__ = [
    "DoubleFeatureTransformer",
    "Embedding",
    "EmbeddingBag",
    "FeatureTransformer",
    "PreparedTable",
    "SparseLinearFunction",
    "TableStatistics",
    "TieredTable",
    "check",
    "composed_feature_transform",
    "double_feature_transform",
    "embedding",
    "embedding_bag",
    "embedding_linear",
    "explain",
    "patch_nnue_pytorch",
    "prepare",
    "sparse_linear",
    "tune",
]
