"""Learns a loader's feature tables, and compares our rows and filters with its own on the run's first chunk.

The tables are kept under the library's digest. Beside them lies an empty file for each set of flags that has
passed.
"""

import contextlib
import hashlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .... import _layouts, _native
from ...._paths import feature_sets_folder
from ....torch import chess
from ....torch.chess._reader import NativeReader
from . import probe
from .loader import Declined, Loader

_TIMEOUT_S = 120
_BIN_RECORD_BYTES, _BIN_RECORDS, _BATCH = 40, 100_000, 2048
# A pass on fewer positions holds for this run alone.
_CONVINCING_POSITIONS = 1000
_REPLAYS = (_layouts.REPLAY_SKIPPING_NONE, _layouts.REPLAY_SKIPPING_ALL, _layouts.REPLAY_SKIPPING_HALF)

Tables = dict[str, Any]


def _digest(content: bytes, *more: object) -> str:
    return hashlib.sha256(content + repr(more).encode()).hexdigest()[:24]


def _feature_set(tables: Tables) -> chess.FeatureSet:
    return chess.FeatureSet(**{name: torch.from_numpy(tables[name]) for name in tables if name != "inputs"})


def _copy_start(path: str, folder: Path) -> Path:
    """The trainer tells a file's format by its name."""
    with open(path, "rb") as file:
        header = file.read(8)
        if header.startswith(b"BINP"):
            name, size = "sample.binpack", int.from_bytes(header[4:], "little")
        elif path.endswith(".bin") and os.path.getsize(path) % _BIN_RECORD_BYTES == 0:
            name, size = "sample.bin", _BIN_RECORDS * _BIN_RECORD_BYTES - len(header)
        else:
            raise Declined(f"the trainer's library cannot read {path}, so ours cannot be compared with it")
        (folder / name).write_bytes(header + file.read(size))
    return folder / name


def _replay(loader: Loader, sample: Path, mode: int) -> list[chess.Positions]:
    try:
        reader = NativeReader(sample, loader.filters, replay=mode, threads=1)
        batches = []
        while len((batch := reader.take(_BATCH)).boards) > 0:
            batches.append(batch)
    except ValueError as error:
        raise ValueError(str(error).replace(str(sample), loader.paths[0])) from None
    return batches


def _tensors(
    loader: Loader, batches: list[chess.Positions], features: chess.FeatureSet
) -> Iterator[list[Tensor]]:
    for batch in batches:
        yield loader.tensors(chess.Positions(*(column.to(loader.device) for column in batch)), features)


def fingerprints(batches: Iterable[Iterable[Tensor]]) -> probe.Array:
    """Gives a number for each position, sorted, since the two sides shuffle differently."""
    found = [
        probe.fingerprints((t if t.is_floating_point() else t.int()).cpu().numpy() for t in tensors)
        for tensors in batches
    ]
    return np.sort(np.concatenate([np.empty(0, np.uint64), *found]))


def _ask_library(loader: Loader, sample: Path, learns: bool) -> Tables:
    request = {
        name: getattr(loader, name)
        for name in ("feature_set", "flag_fields", "batch_fields", "flags", "columns")
    }
    request |= {"library": str(loader.library), "sample": str(sample), "learns": learns}
    (sample.parent / "request.json").write_text(json.dumps(request))
    try:
        child = subprocess.run(
            [sys.executable, probe.__file__, sample.parent],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise Declined(f"the trainer's library did not answer a probe within {_TIMEOUT_S} s") from None
    if child.returncode != 0:
        cause = [f"status {child.returncode}", *child.stderr.strip().splitlines()][-1]
        raise Declined(f"a probe of the trainer's library failed ({cause})")
    return _load(sample.parent / "answer.npz")


def _load(path: Path) -> Tables:
    with np.load(path) as archive:
        return dict(archive)


def _compare(loader: Loader, tables: Tables | None) -> tuple[Tables, int]:
    """Gives the tables, which it learns if there are none, and the number of positions that it compared."""
    with tempfile.TemporaryDirectory(prefix="sparsesmith-") as folder:
        sample = _copy_start(loader.paths[0], Path(folder))
        # Our reader goes first, since it names the offset of damage that would crash the trainer's library.
        replays = (_replay(loader, sample, mode) for mode in _REPLAYS)
        first = next(replays)
        answer = _ask_library(loader, sample, tables is None)
        theirs = answer.pop("fingerprints")
        tables = tables or answer
        features = _feature_set(tables)
        cause = f"the trainer's filters keep other positions of {loader.paths[0]} than ours"
        for batches in itertools.chain([first], replays):
            if sum(len(batch.boards) for batch in batches) == len(theirs):
                if np.array_equal(fingerprints(_tensors(loader, batches, features)), theirs):
                    return tables, len(theirs)
                cause = f"the trainer's rows or labels for {loader.paths[0]} differ from ours"
    raise Declined(cause)


def _stored(key: str) -> Tables | None:
    for path in feature_sets_folder().glob(f"*-{key}.npz"):
        with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            return _load(path)
    return None


def _store(key: str, tables: Tables) -> None:
    """Several ranks may store the same tables at once."""
    folder = feature_sets_folder()
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as unfinished:
        np.savez_compressed(path := Path(unfinished, "tables.npz"), **tables)
        path.replace(folder / f"{tables['inputs']}-{key}.npz")


def checked_features(loader: Loader) -> chess.FeatureSet:
    """Raises Declined unless they and our filters give the library's own results."""
    key = _digest(loader.library.read_bytes(), loader.feature_set, _native.version())
    is_binpack = not loader.paths[0].endswith(".bin")
    passed = (
        feature_sets_folder() / f"{key}-{_digest(b'', loader.flags, loader.device.type, is_binpack)}.passed"
    )
    stored = _stored(key)
    if stored is not None and passed.exists():
        return _feature_set(stored)
    tables, compared = _compare(loader, stored)
    # Without a cache that can be written, each start checks again.
    with contextlib.suppress(OSError):
        if compared >= _CONVINCING_POSITIONS and _native.mode() != "frozen":
            if stored is None:
                _store(key, tables)
            passed.touch()
    return _feature_set(tables)
