"""What we read off the trainer's loader: its code, its library, its flags and the form of its batches."""

import dataclasses
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ....torch import chess
from ...digests import Code

# A batch has the tensors of those of these fields that the library's struct has, with `them` after the first.
_COLUMNS = (
    *("is_white", "white", "white_values", "black", "black_values", "outcome", "score"),
    *("piece_count", "psqt_indices", "layer_stack_indices"),
)
_COUNTS = (
    "num_inputs",
    "size",
    "num_active_white_features",
    "num_active_black_features",
    "max_active_features",
)
# No known loader reads this flag.
_IDLE_FLAG = "param_index"


class Declined(Exception):
    """The message says why the trainer keeps its loader."""


def code_of(batches: type, positions: type) -> Code:
    """The classes are those of the trainer's FixedNumBatchesDataset and of the dataset inside it."""
    code = Code().add("FixedNumBatchesDataset", batches).add("SparseBatchDataset", positions)
    stream = _stream_module(batches)
    native = sys.modules.get(type(getattr(stream, "c_lib", None)).__module__)
    code.add("SparseBatch", getattr(native, "SparseBatch", "absent"))
    folder = Path(getattr(stream, "__file__", "")).parent / "cpp"
    sources = [path for pattern in ("*.h", "*.cpp", "lib/*") for path in sorted(folder.glob(pattern))]
    for path in sources:
        if path.suffix in (".h", ".cpp") and not path.stem.endswith("bench"):
            code.add_c_source(path.name, path.read_text("utf-8-sig", "replace"))
    return code if sources else code.add("the loader's C++ source", "absent")


def _stream_module(batches: type) -> Any:
    return getattr(sys.modules.get(batches.__module__), "stream", None)


def _fields_of(struct: Any) -> list[tuple[str, str]]:
    return [(name, kind.__name__) for name, kind in struct._fields_]


def _rank_and_ranks(positions: Any) -> tuple[int, int]:
    if positions.ddp_config is not None:
        return positions.ddp_config.rank, positions.ddp_config.world_size
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


class Loader:
    """One FixedNumBatchesDataset of the trainer's. Raises Declined at a flag or field that we do not know."""

    def __init__(self, batches: Any) -> None:
        positions, stream = batches.dataset, _stream_module(type(batches))
        self.library = Path(stream.c_lib.dll._name)
        self.feature_set: str = positions.feature_set
        self.paths = [str(name) for name in positions.filenames]
        self.batch_size, self.cycles = positions.batch_size, positions.cyclic
        self.rank, self.ranks = _rank_and_ranks(positions)
        self.flag_fields = _fields_of(stream.CDataloaderSkipConfig)
        self.batch_fields = _fields_of(sys.modules[type(stream.c_lib).__module__].SparseBatch)
        filters = [field.name for field in dataclasses.fields(chess.Filters)]
        fields = dict(self.batch_fields)
        if unknown := sorted({*vars(positions.config), *dict(self.flag_fields)} ^ {*filters, _IDLE_FLAG}):
            raise Declined(f"the loader's flags differ from those that sparsesmith knows, in `{unknown[0]}`")
        if unknown := sorted(fields.keys() - {*_COLUMNS, *_COUNTS}):
            raise Declined(f"the loader's batches have a field `{unknown[0]}` that sparsesmith does not know")
        self.columns = [name for name in _COLUMNS if name in fields]
        # The library sees the flags as its struct has converted them.
        converted = stream.CDataloaderSkipConfig(positions.config)
        self.flags = {name: getattr(converted, name) for name, _ in self.flag_fields}
        self.filters = chess.Filters(**{name: self.flags[name] for name in filters})
        self.device: torch.device = batches._resolve_prefetch_device() or torch.device("cpu")

    def tensors(self, positions: chess.Positions, features: chess.FeatureSet) -> list[Tensor]:
        """Gives a tensor for each of `columns`."""
        white, black = features(positions.boards)
        made = {
            "is_white": positions.white_to_move.float()[:, None],
            "white": white,
            "black": black,
            "outcome": positions.result.float().add_(1).mul_(0.5)[:, None],
            "score": positions.score.float()[:, None],
            "piece_count": positions.piece_count.long(),
        }
        if "white_values" in self.columns:
            for name, rows in (("white_values", white), ("black_values", black)):
                made[name] = torch.ge(rows, 0, out=torch.empty_like(rows, dtype=torch.float32))
        if "psqt_indices" in self.columns:
            buckets = made["psqt_indices"] = (made["piece_count"] - 1) // 4
            made["layer_stack_indices"] = buckets.clone()
        return [made[name] for name in self.columns]

    def batch(self, positions: chess.Positions, features: chess.FeatureSet) -> tuple[Tensor, ...]:
        us, *rest = self.tensors(positions, features)
        return us, 1 - us, *rest
