"""The feed beside nnue-pytorch's own loader, and under its real train.py.

SPARSESMITH_TEST_BUILT_TRAINERS names checkouts whose loaders are built, separated by colons.
"""

import ast
import os
from pathlib import Path

import pytest
import torch
from side_by_side import RUN, free_port

import sparsesmith.torch as sst
from sparsesmith import _layouts
from sparsesmith.torch.chess._reader import NativeReader

CHECKOUTS = [*filter(None, os.environ.get("SPARSESMITH_TEST_BUILT_TRAINERS", "").split(":"))]
pytestmark = pytest.mark.skipif(not CHECKOUTS, reason="needs SPARSESMITH_TEST_BUILT_TRAINERS")

SAMPLE = Path(*CHECKOUTS[:1], ".pgo/small.binpack")
RECIPE = sst.chess.Filters(
    **dict(early_fen_skipping=18, random_fen_skipping=10, soft_early_fen_skipping=32),
    **dict(pc_y0=-0.2, pc_y1=0.45, pc_y3=0.95, ply_x2=22, ply_x3=25.5, ply_x4=29.5),
    **dict(ply_y1=0.025, ply_y2=0.05, ply_y3=0.2, ply_y4=0.8),
)
SKIPPING_ALL, SKIPPING_NONE = _layouts.REPLAY_SKIPPING_ALL, _layouts.REPLAY_SKIPPING_NONE


@pytest.mark.parametrize(
    ("filters", "replay", "count"),
    [
        (None, _layouts.NO_REPLAY, 434_921),
        (sst.chess.Filters(), SKIPPING_NONE, 33_526),
        (sst.chess.Filters(), SKIPPING_ALL, 33_522),
        (RECIPE, SKIPPING_NONE, 5997),
        (RECIPE, SKIPPING_ALL, 5994),
    ],
)
def test_a_replay_keeps_as_many_positions_as_the_trainer(filters, replay, count):
    assert len(NativeReader(SAMPLE, filters, replay=replay).take(500_000).boards) == count


@pytest.mark.parametrize("filters", [sst.chess.Filters(), RECIPE])
def test_ordinary_reading_keeps_a_replays_distribution(filters):
    readers = [
        NativeReader(SAMPLE, filters, cycle=True, replay=mode) for mode in (_layouts.NO_REPLAY, SKIPPING_ALL)
    ]
    for _ in range(2):
        ours, theirs = (reader.take(2_000_000) for reader in readers)
        for column in (lambda p: p.piece_count, lambda p: p.ply.clamp(max=160) // 4, lambda p: p.result + 1):
            first, second = (column(side).bincount() / len(side.boards) for side in (ours, theirs))
            assert (first - second).abs().sum() / 2 < 0.005


NOTING_BATCHES = """
    import os, runpy, sys
    from torch.utils.data.dataloader import _BaseDataLoaderIter as Iterator
    notes, draw = open(sys.argv[1] + os.environ["RANK"], "w", buffering=1), Iterator.__next__
    def note(self):
        batch = draw(self)
        if len(self._dataset) > 2:  # Validation has two batches.
            print(batch[5 if len(batch) == 7 else 7].flatten().tolist(), file=notes)
        return batch
    Iterator.__next__ = note
    os.chdir(sys.argv[2])
    sys.argv, sys.path[0] = ["train.py", *sys.argv[3:]], os.getcwd()
    runpy.run_path("train.py", run_name="__main__")
"""


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("checkout", CHECKOUTS)
def test_train_py_resumes_with_the_batches_of_an_unbroken_run(scripts, checkout, device, ranks):
    if ranks > 1 and (device == "cuda" or not Path(checkout, "trainer/engine.py").exists()):
        pytest.skip("needs a trainer that runs several ranks on the CPU")
    script = scripts.write("noting.py", NOTING_BATCHES)

    def train(name, epochs, *more):
        flags = f"--accelerator {device} --l1 128 --batch-size 64 --epoch-size 448 --validation-size 128"
        launcher = f"-m torch.distributed.run --nproc-per-node {ranks} --master-port {free_port()}"
        said = scripts.run(
            *launcher.split(),
            *(*RUN, script, str(scripts.folder / name), checkout, str(SAMPLE), *flags.split(), *more),
            *("--max-epochs", str(epochs), "--default-root-dir", str(scripts.folder / f"{name}-logs")),
            TORCHDYNAMO_DISABLE="1",
        ).stderr
        assert "the data feed" in said, said
        return [(scripts.folder / f"{name}{rank}").read_text().splitlines() for rank in range(ranks)]

    whole, first = train("whole", 2), train("first", 1)
    (checkpoint,) = scripts.folder.glob("first-logs/**/last.ckpt")
    assert "sparsesmith_feed" in torch.load(checkpoint, weights_only=False)
    second = train("second", 2, "--resume-from-checkpoint", str(checkpoint))
    # Today's trainer takes the checkpoint's epoch again, so it may read on past the unbroken run.
    assert [(before + after)[:14] for before, after in zip(first, second, strict=True)] == whole
    batches = [tuple(ast.literal_eval(line)) for lines in whole for line in lines]
    assert len(set(batches)) == len(batches) and {*map(len, batches)} == {64 // ranks}
