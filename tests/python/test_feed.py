"""The drop-in's part `feed`, on a small loader. test_real_trainer.py tries it on nnue-pytorch's own."""

import ast
import ctypes
import subprocess
from pathlib import Path
from unittest import mock

import pytest
import torch
from position_files import random_positions, write_binpack
from side_by_side import free_port
from small_loader import dataset, stream

from sparsesmith.trainers import summary
from sparsesmith.trainers.nnue_pytorch.feed import checks, datasets, probe

POSITIONS = random_positions(1200)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """Builds the loader's library once for each set of flags."""
    folder, source = tmp_path_factory.getbasetemp(), Path(dataset.__file__).with_name("cpp") / "loader.cpp"

    def build(*flags):
        if not (path := folder / f"loader{''.join(flags)}.so").exists():
            subprocess.run(
                ["c++", "-std=c++20", "-O1", "-shared", "-fPIC", *flags, source, "-o", path], check=True
            )
        return str(path)

    return build


@pytest.fixture
def path(tmp_path, library, monkeypatch):
    monkeypatch.setenv("SMALL_LOADER_LIBRARY", library())
    monkeypatch.setenv("SPARSESMITH_TRUST", "feed")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return write_binpack(tmp_path / "data.binpack", POSITIONS, 1100)


@pytest.fixture
def first_batch(path, monkeypatch):
    """Gives the first batch of a new dataset, under the patch."""
    kind = dataset.FixedNumBatchesDataset
    for name in ("__init__", "__getitem__"):
        monkeypatch.setattr(kind, name, getattr(kind, name))
    monkeypatch.setattr(summary, "_active", set())
    datasets.patch(kind)
    return lambda paths=(path,), device=None, **flags: kind(
        dataset.SparseBatchDataset(paths, **flags), 3, device
    )[0]


def librarys_rows(position):
    letters = [
        "PpNnBbRrQqKk"[position.pieces[s ^ 56]] if s ^ 56 in position.pieces else "1" for s in range(64)
    ]
    make = stream.c_lib.dll.get_sparse_batch_from_fens
    make.restype = ctypes.POINTER(stream.SparseBatch)
    fen = "/".join(letters) + " w"  # The small loader passes over any slash.
    batch = make(b"Leaps+Pieces+Pairs", 1, (ctypes.c_char_p * 1)(fen.encode())).contents
    return [sorted(rows[: batch.max_active_features]) for rows in (batch.white, batch.black)]


def test_a_batch_has_the_librarys_rows_and_the_files_labels(first_batch, device):
    us, them, white, black, outcome, score, pieces = batch = first_batch(device=device)
    assert summary.active_parts() == ["the data feed"] and {t.device.type for t in batch} == {device}
    assert [t.dtype for t in batch] == [
        *[torch.float32] * 2,
        *[torch.int32] * 2,
        *[torch.float32] * 2,
        torch.int64,
    ]
    assert [t.shape for t in batch] == [*[(50, 1)] * 2, *[(50, 288)] * 2, *[(50, 1)] * 2, (50,)]
    for i, position in enumerate(POSITIONS[int(number) - 1] for number in score):
        assert [sorted(rows[i].tolist()) for rows in (white, black)] == librarys_rows(position)
        labels = (
            position.white_to_move,
            not position.white_to_move,
            (position.result + 1) / 2,
            len(position.pieces),
        )
        assert (us[i].item(), them[i].item(), outcome[i].item(), pieces[i].item()) == labels


def test_the_tables_are_learned_once_and_each_set_of_flags_is_checked_once(first_batch, tmp_path):
    with mock.patch.object(checks, "_ask_library", wraps=checks._ask_library) as ask:
        for flags in ({}, {}, {"pc_y0": 0.5}, {"pc_y0": 0.5}):
            assert len(first_batch(**flags)) == 7
        (tables,) = (tmp_path / "cache/sparsesmith/feature-sets").glob("18688-*.npz")
        tables.write_bytes(tables.read_bytes()[:999])
        assert len(first_batch()) == len(first_batch()) == 7
    assert [call.args[2] for call in ask.call_args_list] == [True, False, True]


def test_a_cache_that_cannot_be_written_costs_only_time(first_batch, tmp_path):
    (tmp_path / "cache").write_text("")
    assert len(first_batch()) == 7


def test_the_mode_frozen_writes_nothing(first_batch, tmp_path):
    with mock.patch.object(checks._native, "mode", return_value="frozen"):
        assert len(first_batch()) == 7
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"random_fen_skipping": 3}, "filters keep other positions"),
        ({"new_flag": 1}, "in `new_flag`"),
        ({"feature_set": "Pairs+Pairs"}, "second set of pawn pairs"),
    ],
)
def test_a_loader_that_differs_stays_the_trainers(first_batch, said, flags, cause):
    assert first_batch(**flags) == dataset.THE_TRAINERS_BATCH
    assert (
        cause in said() and "the trainer's own loader reads the data" in said() and not summary.active_parts()
    )


def test_a_rebuilt_library_is_checked_again(first_batch, said, library, monkeypatch):
    assert len(first_batch()) == 7
    monkeypatch.setenv("SMALL_LOADER_LIBRARY", library("-DCROWDED"))
    assert first_batch() == dataset.THE_TRAINERS_BATCH and "rows or labels" in said()


def test_an_unknown_field_or_unknown_code_stays_the_trainers(first_batch, said, monkeypatch):
    fields = (*stream.SparseBatch._fields_, ("weights", ctypes.c_void_p))
    with mock.patch.object(
        stream, "SparseBatch", type("SparseBatch", (ctypes.Structure,), {"_fields_": fields})
    ):
        assert first_batch() == dataset.THE_TRAINERS_BATCH and "a field `weights`" in said()
    monkeypatch.delenv("SPARSESMITH_TRUST")
    assert first_batch() == dataset.THE_TRAINERS_BATCH
    assert "is not a version that sparsesmith knows, so the part 'feed' is left out" in said()


def test_a_damaged_file_is_named_and_never_reaches_the_trainers_library(first_batch, path, tmp_path):
    content = Path(path).read_bytes()
    for name, damaged, words in (
        ("cut", content[:5000], "cut, at offset 0: a chunk claims"),
        ("zeros", content[:348] + bytes(34) + content[382:], "zeros, at offset 348: a board"),
    ):
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(ValueError, match=words):
            first_batch([tmp_path / name])


def test_a_fingerprint_ignores_only_the_order_within_a_row():
    rows = torch.tensor([[1, 2, -1], [2, 1, -1], [0, 3, -1], [1, 2, 0]], dtype=torch.int32).numpy()
    found = probe.fingerprints([rows, rows[:, :1] * 0])
    assert found[0] == found[1] and len(set(found)) == 3


RANKS = """
    import sys, torch
    from small_loader import dataset
    from sparsesmith.trainers import nnue_pytorch
    nnue_pytorch.install(dataset, frozenset())
    path, port, rank = sys.argv[1], sys.argv[2], int(sys.argv[3])
    torch.distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    torch.manual_seed(7)
    positions, net = dataset.SparseBatchDataset([path], "Pieces", rank, 2), dataset.NNUE()
    training, validation = (dataset.FixedNumBatchesDataset(positions, count) for count in (3, 1))
    is_resumed = sys.argv[4] == "resumed"
    if is_resumed:
        net.on_load_checkpoint(torch.load("checkpoint", weights_only=True))
    seen = []
    for step in range(5 * is_resumed, 12):
        # Rank 1 has ended an epoch of each dataset by the time that rank 0 saves.
        if step == 5 and rank == 0 and not is_resumed:
            torch.distributed.barrier()
            net.on_save_checkpoint(checkpoint := {})
            torch.save(checkpoint, "checkpoint")
        seen.append([each[step % len(each)][5].flatten().tolist() for each in (training, validation)])
        if step == 5 and rank == 1 and not is_resumed:
            torch.distributed.barrier()
        torch.distributed.barrier()
    print(seen)
"""


def test_ranks_share_the_data_and_resume_from_a_checkpoint_that_one_saved_inside_an_epoch(scripts, path):
    script = scripts.write("train.py", RANKS)
    whole, resumed = (
        [ast.literal_eval(out) for out in scripts.run_ranks(2, script, path, free_port(), after=[mode])]
        for mode in ("whole", "resumed")
    )
    for stream_number in (0, 1):
        seen = [score for rank in whole for step in rank for score in step[stream_number]]
        assert sorted(seen) == list(range(1, 1201))
    assert whole[0][0][0] != whole[0][0][1]
    assert resumed == [steps[5:] for steps in whole]
