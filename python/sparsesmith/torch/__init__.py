"""PyTorch operations and modules. Their manual starts at docs/pytorch.md."""

from collections.abc import Iterable

from . import chess, optim
from ._collection_modules import EmbeddingBagCollection, EmbeddingCollection
from ._core.control import check, explain, prepare, tune
from ._dense.bucket_groups import BucketGroups, group_buckets
from ._dense.bucketed_linear import BucketedLinear, bucketed_linear
from ._embedding_modules import Embedding, EmbeddingBag, convert, revert
from ._embeddings.embedding import embedding, embedding_bag
from ._embeddings.embedding_linear import embedding_linear
from ._embeddings.served_tables import PreparedTable, TableStatistics, TieredTable
from ._graphs.graphed import graphed
from ._graphs.passes import graphed_passes
from ._linear_modules import SparseLinear
from ._modules import DoubleFeatureTransformer, FeatureTransformer, SparseLinearFunction
from ._nnue.composed_transformer import composed_feature_transform
from ._nnue.double_transformer import double_feature_transform
from ._nnue.sparse_linear import sparse_linear
from ._nnue.transformer import OutputRounding
from ._nnue.two_views import two_view_transform

__all__ = [
    "BucketGroups",
    "BucketedLinear",
    "DoubleFeatureTransformer",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingCollection",
    "FeatureTransformer",
    "OutputRounding",
    "PreparedTable",
    "SparseLinear",
    "SparseLinearFunction",
    "TableStatistics",
    "TieredTable",
    "bucketed_linear",
    "check",
    "chess",
    "composed_feature_transform",
    "convert",
    "double_feature_transform",
    "embedding",
    "embedding_bag",
    "embedding_linear",
    "explain",
    "graphed",
    "graphed_passes",
    "group_buckets",
    "optim",
    "patch_nnue_pytorch",
    "prepare",
    "revert",
    "sparse_linear",
    "tune",
    "two_view_transform",
]


def patch_nnue_pytorch(without: str | Iterable[str] = ()) -> None:
    """Makes the nnue-pytorch on `sys.path`, or a fork of it, run sparsesmith's kernels. It may be called
    before or after the trainer's imports, and more than once.

    `without` names parts that stay the trainer's: "composed", "bucketed", "update", "clipping", "deferral",
    "graph", "feed" or "linear".
    Raises RuntimeError, having changed nothing, if the trainer has nothing like a sparse layer.
    """
    # The drop-in builds on this package, so it is imported only now.
    from ..trainers import drop_in

    drop_in.patch(without)
