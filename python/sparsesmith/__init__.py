"""Autotuned kernels for the sparse first layer of NNUE networks. `sparsesmith.torch` has the operations."""

from ._native import BadIndexError, Choice, SparsesmithError, reload, version
from ._program import tune

__all__ = ["BadIndexError", "Choice", "SparsesmithError", "reload", "tune"]
__version__ = version()
