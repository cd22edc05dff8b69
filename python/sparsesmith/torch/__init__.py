"""PyTorch operations and modules. docs/pytorch.md and docs/embeddings.md are their manual."""

from collections.abc import Iterable

from . import optim
from ._core.control import check, explain, prepare, tune
from ._dense.bucketed_linear import BucketedLinear, bucketed_linear
from ._embedding_modules import Embedding, EmbeddingBag
from ._embeddings.embedding import embedding, embedding_bag
from ._embeddings.embedding_linear import embedding_linear
from ._embeddings.served_tables import PreparedTable, TableStatistics, TieredTable
from ._graphs.graphed import graphed
from ._modules import DoubleFeatureTransformer, FeatureTransformer, SparseLinearFunction
from ._nnue.composed_transformer import composed_feature_transform
from ._nnue.double_transformer import double_feature_transform
from ._nnue.sparse_linear import sparse_linear
from ._nnue.transformer import OutputRounding

__all__ = [
    "BucketedLinear",
    "DoubleFeatureTransformer",
    "Embedding",
    "EmbeddingBag",
    "FeatureTransformer",
    "OutputRounding",
    "PreparedTable",
    "SparseLinearFunction",
    "TableStatistics",
    "TieredTable",
    "bucketed_linear",
    "check",
    "composed_feature_transform",
    "double_feature_transform",
    "embedding",
    "embedding_bag",
    "embedding_linear",
    "explain",
    "graphed",
    "optim",
    "patch_nnue_pytorch",
    "prepare",
    "sparse_linear",
    "tune",
]


def patch_nnue_pytorch(without: str | Iterable[str] = ()) -> None:
    """Makes the nnue-pytorch on `sys.path` run sparsesmith's kernels. A second call does nothing.

    `without` names parts that stay the trainer's: "update", "bucketed" or "graph".
    Raises RuntimeError, having changed nothing, if the trainer's layout is not one that it knows.
    """
    # The drop-in builds on this package, so it is imported only now.
    from ..trainers import nnue_pytorch

    nnue_pytorch.patch(without)
