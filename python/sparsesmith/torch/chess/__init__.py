"""Chess positions, their features, and nets for engines: see docs/chess-data.md and docs/engine-nets.md."""

from ._features import FeatureSet, PieceSquare
from ._filters import Filters
from ._reader import Positions, Reader
from ._saved_net import Quantised, save_net

__all__ = ["FeatureSet", "Filters", "PieceSquare", "Positions", "Quantised", "Reader", "save_net"]
