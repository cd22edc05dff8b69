"""sst.chess: the reader as an iterator of tensors, and the piece-square features."""

import copy
import ctypes
import dataclasses
import io
import itertools
import os
import signal

import pytest
import torch
from position_files import random_positions, write_binpack

import sparsesmith.torch as sst
from sparsesmith import _layouts, _native
from sparsesmith.torch.chess._filters import native_filters

POSITIONS = random_positions(1000)


@pytest.fixture
def path(tmp_path):
    return write_binpack(tmp_path / "data.binpack", POSITIONS, 40)


def scores(batches, count=None):
    return [score for batch in itertools.islice(batches, count) for score in batch.score.tolist()]


def test_without_shuffling_every_position_comes_in_file_order_in_every_loop(path, device):
    reader = sst.chess.Reader(path, 300, shuffle=False, cycle=False, device=device)
    for _ in range(2):
        batches = list(reader)
        assert [len(batch.boards) for batch in batches] == [300, 300, 300, 100]
        assert {column.device.type for batch in batches for column in batch} == {device}
        _, *labels = (torch.cat(column).tolist() for column in zip(*batches, strict=True))
        assert list(zip(*labels, strict=True)) == [(*each[1:], len(each.pieces)) for each in POSITIONS]


def test_a_batch_keeps_its_values_while_later_ones_are_read(path, device):
    reader = sst.chess.Reader([path], 64, device=device)
    kept = [next(reader) for _ in range(40)]
    assert scores(kept) == scores(sst.chess.Reader(path, 64, threads=3, device="cpu"), 40)
    assert sorted(scores(kept)[:1000]) == list(range(1, 1001)) != scores(kept)[:1000]


def test_paths_are_taken_as_people_give_them(path, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    expected = scores(sst.chess.Reader([path], 9, device="cpu"), 1)
    for paths in (tmp_path / "data.binpack", tmp_path.glob("*.binpack"), "~/data.binpack", (path.encode(),)):
        assert scores(sst.chess.Reader(paths, 9, device="cpu"), 1) == expected


def test_peeking_gives_the_next_batches_and_moves_nothing(path, device):
    peeking, plain = (sst.chess.Reader(path, 7, seed=2, device=device) for _ in range(2))
    expected = [next(plain) for _ in range(45)]
    for step in range(40):
        if step % 11 == 10:
            peeking.load_state_dict(peeking.state_dict())
        seen = peeking.peek(5)
        count = len(seen.boards) // 7
        assert 1 <= count <= 5
        torch.testing.assert_close(
            list(seen), [*map(torch.cat, zip(*expected[step : step + count], strict=True))]
        )
        torch.testing.assert_close(next(peeking), expected[step])


def test_a_saved_state_resumes_with_the_next_batch(path, device):
    def make(**changes):
        return sst.chess.Reader(path, 7, sst.chess.Filters(), **{"seed": 5, "device": device, **changes})

    reader, resumed, file = make(), make(threads=1), io.BytesIO()
    scores(reader, 3), scores(resumed, 1)
    torch.save(reader.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert scores(resumed, 50) == scores(reader, 50)
    with pytest.raises(ValueError, match="another seed"):
        resumed.load_state_dict(make(seed=6).state_dict())
    assert scores(resumed, 5) == scores(reader, 5)
    with pytest.raises(TypeError, match="state_dict"):
        copy.deepcopy(reader)


def test_a_loop_that_is_left_early_goes_on_where_it_stopped(path):
    reader = sst.chess.Reader(path, 100, shuffle=False, cycle=False, device="cpu")
    assert scores(reader, 4) + scores(reader) == list(range(1, 1001))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_reads_on_and_so_does_its_parent(path):
    expected = scores(sst.chess.Reader(path, 50, device="cpu"), 60)[50:]
    reader = sst.chess.Reader(path, 50, device="cpu")
    next(reader)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(scores(reader, 59) != expected)
    assert os.waitpid(child, 0)[1] == 0 and scores(reader, 59) == expected


def test_ctrl_c_ends_a_wait_for_data(scripts, path):
    source = """
        import os, signal, sys, threading
        import sparsesmith.torch as sst
        reader = sst.chess.Reader(sys.argv[1], 10**7, sst.chess.Filters(), device="cpu")
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        next(reader)
    """
    assert "KeyboardInterrupt" in scripts.run_source(source, path, status=-signal.SIGINT).stderr


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        (dict(batch_size=0), ValueError, "batch_size"),
        (dict(batch_size=1.5), TypeError, "batch_size must be an integer"),
        (dict(threads=0), ValueError, "threads"),
        (dict(rank=2, ranks=2), ValueError, "rank is 2 and ranks is 2"),
        (dict(paths=[]), ValueError, "no files"),
        (dict(paths=__file__), ValueError, "test_chess.py, at offset 0: the file is not binpack"),
        (dict(filters={}), TypeError, "Filters or None"),
        (dict(filters=sst.chess.Filters(early_fen_skipping=1 << 32)), ValueError, "does not fit"),
        (dict(filters=sst.chess.Filters(early_fen_skipping=999)), ValueError, "no position"),
    ],
)
def test_bad_arguments_are_named(path, changes, error, words):
    with pytest.raises(error, match=words):
        next(sst.chess.Reader(**{"paths": path, "batch_size": 4, "device": "cpu", **changes}))


def test_the_filters_defaults_are_those_of_the_c_interface():
    defaults = _native.sized(_layouts.Filters)
    _native.call_on("default", "filters", ctypes.byref(defaults))
    assert bytes(defaults) == bytes(native_filters(sst.chess.Filters()))
    assert len(dataclasses.fields(sst.chess.Filters)) == 19


def bullets_row(pieces, view, buckets, mirrored):
    king = next(square for square, piece in pieces.items() if piece == 10 + view) ^ 56 * view
    flip = 7 if mirrored and king % 8 > 3 else 0
    bucket = buckets[king] if len(buckets) == 64 else buckets[king // 8 * 4 + (king ^ flip) % 8]
    return sorted(
        768 * bucket + 384 * (piece % 2 != view) + 64 * (piece // 2) + (square ^ 56 * view ^ flip)
        for square, piece in pieces.items()
    )


@pytest.mark.parametrize(
    ("buckets", "mirrored"),
    [(None, False), (None, True), (range(64), False), ([0, 1, 2, 3] + [4] * 28, True)],
)
def test_piece_square_rows_are_bullets_inputs(path, device, buckets, mirrored):
    features = sst.chess.PieceSquare(buckets, mirrored)
    assert features.num_inputs == 768 * (max(buckets or [0]) + 1) and not features.state_dict()
    boards = next(sst.chess.Reader(path, 600, shuffle=False, device=device)).boards
    for view, rows in enumerate(features(boards[::2])):
        assert rows.dtype == torch.int32 and rows.shape == (300, 32)
        for row, position in zip(rows.tolist(), POSITIONS[:600:2], strict=True):
            expected = bullets_row(position.pieces, view, buckets or [0] * 64, mirrored)
            assert sorted(row[: len(expected)]) == expected and set(row[len(expected) :]) == {-1}
    assert features(boards[:0])[0].shape == (0, 32)


def test_features_compile_and_feed_a_layer(path, device):
    features, weight = sst.chess.PieceSquare().to(device), torch.randn(768, 8, device=device)
    boards = next(sst.chess.Reader(path, 20, device=device)).boards

    def layer(boards):
        return sst.sparse_linear(features(boards)[1], weight)

    torch.testing.assert_close(
        torch.compile(layer, backend="aot_eager", fullgraph=True)(boards), layer(boards)
    )


def test_bad_boards_and_buckets_are_named(device):
    with pytest.raises((ValueError, IndexError), match="one king a side"):
        sst.chess.PieceSquare()(torch.zeros(3, 32, dtype=torch.uint8, device=device))
        sst.check()
    with pytest.raises(ValueError, match="boards"):
        sst.chess.PieceSquare()(torch.zeros(3, 31, dtype=torch.uint8, device=device))
    for buckets, mirrored, words in (([0] * 32, False, "32 entries"), (range(64), True, "mirrored squares")):
        with pytest.raises(ValueError, match=words):
            sst.chess.PieceSquare(buckets, mirrored)
