"""Chess positions from data files, and their features. Their manual is docs/chess-data.md."""

from ._features import FeatureSet, PieceSquare
from ._filters import Filters
from ._reader import Positions, Reader

__all__ = ["FeatureSet", "Filters", "PieceSquare", "Positions", "Reader"]
