import ctypes
import dataclasses
import os

from sparsesmith.torch import chess

FLAGS = {"param_index": 0, **dataclasses.asdict(chess.Filters())}


class CDataloaderSkipConfig(ctypes.Structure):
    _fields_ = tuple(
        (name, getattr(ctypes, "c_" + type(value).__name__.replace("float", "double")))
        for name, value in FLAGS.items()
    )

    def __init__(self, config):
        super().__init__(**vars(config))


class SparseBatch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("num_inputs", "size", "max_active_features")),
        *((name, ctypes.POINTER(ctypes.c_float)) for name in ("is_white", "outcome", "score")),
        *((name, ctypes.POINTER(ctypes.c_int)) for name in ("white", "black", "piece_count")),
    )


class Library:
    @property
    def dll(self):
        return ctypes.CDLL(os.environ["SMALL_LOADER_LIBRARY"])


c_lib = Library()
