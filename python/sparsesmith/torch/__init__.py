"""PyTorch operations and modules. docs/pytorch.md is their manual."""

from ._composed_transformer import composed_feature_transform
from ._control import check, explain, prepare, tune
from ._double_transformer import double_feature_transform
from ._modules import DoubleFeatureTransformer, FeatureTransformer, SparseLinearFunction
from ._patch import patch_nnue_pytorch
from ._sparse_linear import sparse_linear

__all__ = [
    "DoubleFeatureTransformer",
    "FeatureTransformer",
    "SparseLinearFunction",
    "check",
    "composed_feature_transform",
    "double_feature_transform",
    "explain",
    "patch_nnue_pytorch",
    "prepare",
    "sparse_linear",
    "tune",
]
