"""Autotuned kernels for NNUE's sparse layer and embedding tables. `sparsesmith.torch` has the operations."""

from ._activity import Activity, activity, set_timing
from ._native import BadIndexError, Choice, NotFiniteError, SparsesmithError, reload, save_activity, version
from ._program import tune

__all__ = [
    "Activity",
    "BadIndexError",
    "Choice",
    "NotFiniteError",
    "SparsesmithError",
    "activity",
    "reload",
    "save_activity",
    "set_timing",
    "tune",
]
__version__ = version()
