"""The reader beside a trainer's data loader, in core time, and board-features on a GPU."""

import importlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from sparsesmith.torch import chess
from sparsesmith.torch.chess._reader import NativeReader
from sparsesmith.trainers.nnue_pytorch.feed import checks
from sparsesmith.trainers.nnue_pytorch.feed.loader import Loader

from . import timing

SAMPLE = ".pgo/small.binpack"
DEFAULT_FEATURES = "Full_Threats+PP_3Wide+HalfKAv2_hm"
RECIPE_FEATURES = "Full_Threats+HalfKAv2_hm"
FLAGS: dict[str, dict[str, Any]] = {
    "default": {},
    "recipe": {
        **dict(early_fen_skipping=18, random_fen_skipping=10, soft_early_fen_skipping=32),
        **dict(pc_y0=-0.2, pc_y1=0.45, pc_y2=1.0, pc_y3=0.95, pc_y4=0.75),
        **dict(ply_x1=0, ply_x2=22, ply_x3=25.5, ply_x4=29.5),
        **dict(ply_y1=0.025, ply_y2=0.05, ply_y3=0.2, ply_y4=0.8),
    },
}
BATCH, ROUNDS = 16384, 3
# The sample is repeated until each side keeps two or three million positions of it.
COPIES = {"default": 96, "recipe": 352}


def _write_copies(path: Path, copies: int) -> None:
    """Identical chunks would take their branches in step, which flatters interleaving. So each copy starts
    with another number of chains that have only the first position."""
    chunk = Path(SAMPLE).read_bytes()[8:]
    with path.open("wb") as file:
        for copy in range(copies):
            content = (chunk[:32] + bytes(2)) * (copy % 16 * 7) + chunk
            file.write(b"BINP" + len(content).to_bytes(4, "little") + content)


def _read_theirs(package: Any, features: str, path: str, config: object) -> int:
    """Only the library's work is timed, without the copies into tensors that follow it."""
    stream, kept = package.stream, 0
    handle = stream.create_sparse_batch_stream(
        features.encode(), 1, [path], BATCH, False, config, package.config.DataloaderDDPConfig()
    )
    while batch := stream.fetch_next_sparse_batch(handle):
        kept += batch.contents.size
        stream.destroy_sparse_batch(batch)
    stream.destroy_sparse_batch_stream(handle)
    return kept


def _read_ours(path: str, filters: chess.Filters, portable: bool) -> int:
    reader, kept = NativeReader(path, filters, shuffle=True, threads=1, portable=portable), 0
    while count := len(reader.take(BATCH).boards):
        kept += count
    return kept


def _core_ms(read: Callable[[], int]) -> float:
    start = time.process_time()
    kept = read()
    return (time.process_time() - start) * 1000 * BATCH / kept


def _compare_flags(package: Any, name: str, features: str, folder: Path) -> dict[str, float]:
    path = folder / f"{name}.binpack"
    _write_copies(path, COPIES[name])
    config = package.DataloaderSkipConfig(**FLAGS[name])
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    positions = package.SparseBatchDataset(features, [str(path)], BATCH, config=config)
    loader = Loader(package.FixedNumBatchesDataset(positions, 1, device=device))
    os.environ["XDG_CACHE_HOME"], start = str(folder / name), time.perf_counter()
    feature_set = checks.checked_features(loader)
    figures = {"first checks, wall ms": (time.perf_counter() - start) * 1000}
    sides = {
        "the trainer, core ms": partial(_read_theirs, package, features, str(path), config),
        "sparsesmith, core ms": partial(_read_ours, str(path), loader.filters, False),
        "without pdep, core ms": partial(_read_ours, str(path), loader.filters, True),
    }
    rounds = [{side: _core_ms(read) for side, read in sides.items()} for _ in range(ROUNDS)]
    figures |= {side: statistics.median(times[side] for times in rounds) for side in sides}
    if device.type == "cuda":
        boards = next(chess.Reader(path, BATCH, loader.filters)).boards
        (figures["board-features, GPU ms"],) = timing.gpu_milliseconds({"": lambda _: feature_set(boards)})
    return figures


def compare(checkout: Path) -> dict[str, dict[str, float]]:
    """Gives the figures for 16,384 kept positions, under each set of flags."""
    os.chdir(checkout)
    sys.path.insert(0, os.getcwd())
    package = importlib.import_module("data_loader")
    has_pairs = any("PP_3Wide" in path.read_text() for path in Path("data_loader/cpp").glob("*.cpp"))
    features = {"default": DEFAULT_FEATURES if has_pairs else RECIPE_FEATURES, "recipe": RECIPE_FEATURES}
    with tempfile.TemporaryDirectory() as folder:
        return {name: _compare_flags(package, name, features[name], Path(folder)) for name in FLAGS}
