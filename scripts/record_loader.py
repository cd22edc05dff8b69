"""Records the data loader of a trainer's checkout as one that the drop-in may replace, in known.json.

    python scripts/record_loader.py CHECKOUT

The checkout's library must be built. The loader is recorded only if ours gives its batches on the checkout's
sample, in exact replays. That shows nothing of how it mixes files or splits ranks, so read those parts of
a new version before you commit the record.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from peers.feed import DEFAULT_FEATURES, FLAGS, SAMPLE
from record_trainer import RECORD, write_record
from torch import Tensor

from sparsesmith.torch import chess
from sparsesmith.trainers.nnue_pytorch.feed import checks
from sparsesmith.trainers.nnue_pytorch.feed.loader import Loader, code_of

UNFILTERED = {"filtered": False, "wld_filtered": False, "soft_early_fen_skipping": 0}
RARE_FLAGS = {"simple_eval_skipping": 300, "param_index": 3, "filtered": False}
BATCH = 4096


def _contents(batches: list[tuple[Tensor, ...]]) -> tuple[object, ...]:
    return [(t.dtype, t.shape) for t in batches[0]], checks.fingerprints(batches).tobytes()


def try_loader(package: Any, features: str, flags: dict[str, Any]) -> None:
    """The drop-in's own check sees only the library, so this also compares the Python side's tensors."""
    config = package.DataloaderSkipConfig(**flags)
    positions = package.SparseBatchDataset(features, [SAMPLE], BATCH, cyclic=False, config=config)
    loader = Loader(package.FixedNumBatchesDataset(positions, 1))
    feature_set = checks.checked_features(loader)
    if flags is UNFILTERED:
        ours = chess.Reader(SAMPLE, BATCH, cycle=False, device="cpu")
        if _contents([loader.batch(batch, feature_set) for batch in ours]) != _contents(list(positions)):
            sys.exit("the trainer's batches differ from ours")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--features", default=DEFAULT_FEATURES, help="default: %(default)s")
    args = parser.parse_args()
    os.chdir(args.checkout)
    sys.path.insert(0, os.getcwd())
    commit = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], text=True).strip()
    package = importlib.import_module("data_loader")
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        for flags in (*FLAGS.values(), RARE_FLAGS, UNFILTERED):
            try_loader(package, args.features, flags)
    digests = " ".join(sorted(code_of(package.FixedNumBatchesDataset, package.SparseBatchDataset).digests))
    recorded = json.loads(RECORD.read_text())
    versions = recorded.setdefault("loader", {})
    if digests not in versions.values():
        versions[commit] = digests
        write_record(RECORD, recorded)
    print(f"{commit} loader: passed")


if __name__ == "__main__":
    main()
