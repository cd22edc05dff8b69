import importlib.util
import math
import os
import struct
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from engine import Engine
from position_files import BLACK_KING, WHITE_KING, Position, random_positions, write_binpack

import sparsesmith.torch as sst
from sparsesmith.torch.chess import Quantised

EXAMPLE = Path(__file__).parents[2] / "examples/train.py"
PAWN, ROOK, QUEEN = 0, 6, 8
SHORT = "--batch-size=256", "--batches=5", "--superbatches=3", "--deterministic"


@pytest.fixture
def example():
    specification = importlib.util.spec_from_file_location("example_trainer", EXAMPLE)
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    yield module
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def train(example, device):
    """Gives a function that runs the example's command line on `device`."""

    def run(*arguments):
        with (
            mock.patch.object(sys, "argv", ["train.py", *map(str, arguments)]),
            mock.patch.object(torch.cuda, "device_count", return_value=int(device == "cuda")),
        ):
            example.main()

    return run


def by_material(position):
    lead = sum((100, 300, 300, 500, 900, 0)[piece // 2] * (-1) ** piece for piece in position.pieces.values())
    score = lead if position.white_to_move else -lead
    return position._replace(score=score, result=int(np.sign(score)))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    positions = map(by_material, random_positions(20_000))
    return write_binpack(tmp_path_factory.mktemp("data") / "material.binpack", [*positions])


def checkpoint_of(folder):
    return torch.load(folder / "checkpoint.pt", map_location="cpu")


def read(positions, folder, device="cpu"):
    file = write_binpack(folder / "asked.binpack", positions)
    return next(sst.chess.Reader(file, len(positions), shuffle=False, device=device))


def worths(engine, positions):
    """Gives what the side to move gains, on average, from one more pawn, rook and queen."""

    def gain(position, piece):
        square = next(square for square in range(16, 48) if square not in position.pieces)
        richer = {**position.pieces, square: piece + (not position.white_to_move)}
        return engine.evaluate(position._replace(pieces=richer)) - engine.evaluate(position)

    roomy = [position for position in positions if len(position.pieces) < 32 and abs(position.score) < 300]
    return [np.mean([gain(position, piece) for position in roomy]) for piece in (PAWN, ROOK, QUEEN)]


def test_the_c_example_learns_from_a_data_file(data, device):
    program = EXAMPLE.parents[1] / "build/examples/train"
    lines = subprocess.check_output([program, data, device, "300", "256"], text=True).splitlines()
    first, *_, last = [float(line.split()[-1]) for line in lines]
    assert len(lines) == 4 and last < first / 2


def test_a_net_is_saved_in_bullets_layout(tmp_path, device):
    weight = torch.tensor([[0.5, -1.5, 2.5], [0.49999997, 32767, -32768]], device=device, requires_grad=True)
    tensors = {
        "a": Quantised(weight.T, 1),
        "b": Quantised(weight[0], 2, torch.int8),
        "c": weight[0, :1].half(),
    }
    sst.chess.save_net(tmp_path / "net.bin", tensors | {"d": Quantised(weight[1, 1], 64, torch.int32)})
    content = struct.pack("<6h3bfi", 1, 0, -2, 32767, 3, -32768, 1, -3, 5, 0.5, 32767 * 64)
    assert (tmp_path / "net.bin").read_bytes() == (content + b"bullet" * 9)[:64]
    sst.chess.save_net(tmp_path / "net.bin", {"a": torch.zeros(16)})
    assert (tmp_path / "net.bin").read_bytes() == bytes(64)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (
            Quantised(torch.tensor([[0, 1.98], [1.993, 3]]), 64, torch.int8),
            r"l1w\[1, 0\] is 1.993.*-2 to 1.98438; 2 of",
        ),
        (Quantised(torch.tensor([-128.51]), 255), r"l1w\[0\] is -128.51"),
        (Quantised(torch.tensor([0, math.nan]), 255), r"l1w\[1\] is nan"),
        (Quantised(torch.tensor([math.inf]), 255), r"l1w\[0\] is inf"),
        (torch.tensor([math.inf]), r"l1w\[0\] is inf"),
        (Quantised(torch.ones(1), 0), "positive scale"),
        (Quantised(torch.ones(1), 1, torch.uint8), "uint8"),
    ],
)
def test_a_weight_that_does_not_fit_is_named_and_the_old_net_stays(tmp_path, entry, words):
    (tmp_path / "net.bin").write_bytes(b"old")
    with pytest.raises(ValueError, match=words):
        sst.chess.save_net(tmp_path / "net.bin", {"l0w": torch.ones(9), "l1w": entry})
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("net.bin", b"old")]


@pytest.mark.parametrize("kind", ["simple", "buckets", "layers"])
def test_an_engine_gets_the_trained_nets_scores_from_the_file(example, train, data, tmp_path, kind):
    positions = [*map(by_material, random_positions(300, seed=1))]
    crowded = {square: 2 + square % 8 for square in range(16, 46)} | {3: WHITE_KING, 60: BLACK_KING}
    positions.append(by_material(Position(dict(sorted(crowded.items())), False, 0, 0, 0)))
    held_out = write_binpack(tmp_path / "held-out.binpack", positions)
    length = "--batch-size=256", "--batches=25", "--superbatches=3", "--lr=3e-3", "--final-lr=1e-3", "--wdl=0"
    train(data, "--net", kind, "--out", tmp_path, "--validation", held_out, *length)
    saved, net = checkpoint_of(tmp_path), example.Net(example.NETS[kind])
    assert saved["history"][-1]["validation"] < saved["history"][0]["validation"]
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")

    engine, batch = Engine(tmp_path / "quantised.bin", kind), read(positions, tmp_path)
    scores = torch.tensor([*map(engine.evaluate, positions)]).float()
    net.load_state_dict(saved["net"])
    with torch.no_grad():
        assert (400 * net.evaluate(batch) - scores).std() < 0.05 * scores.std()
        # With its weights rounded too, the float model differs only by the engine's last divisions.
        net.table.coalesce()
        for entry in {**net.for_engine(), "l0w": Quantised(net.table.weight, 255)}.values():
            if isinstance(entry, Quantised):
                entry.tensor.copy_((entry.tensor.double() * entry.scale).round() / entry.scale)
        torch.testing.assert_close(400 * net.evaluate(batch), scores, rtol=0, atol=1.1)
    pawn, rook, queen = worths(engine, positions)
    assert 0 < pawn < rook < queen


def test_the_target_blends_score_and_result_and_a_missing_score_leaves_the_result(example, tmp_path):
    (position,) = random_positions(1)
    net = example.Net(example.NETS["simple"])
    torch.nn.init.zeros_(net.layers[0].weight)
    for score, result, target in ((400, -1, 0.75 / (1 + math.exp(-1))), (0, 1, 0.625), (32002, -1, 0)):
        batch = read([position._replace(score=score, result=result)], tmp_path)
        assert net(batch, torch.tensor(0.25)).item() == pytest.approx((target - 0.5) ** 2, rel=1e-5)


def test_the_schedules_run_from_their_first_values_to_their_last(example):
    args = mock.Mock(superbatches=4, lr=9.0, final_lr=1.0, wdl=0.1, final_wdl=0.7)
    rates, blends = zip(*(example.schedule(args, number) for number in (1, 2, 3, 4)), strict=True)
    assert rates == pytest.approx([5 + 8**0.5, 5, 5 - 8**0.5, 1])
    assert blends == pytest.approx([0.1, 0.3, 0.5, 0.7])


def test_an_interrupted_run_resumes_to_the_same_bits_and_nothing_overwrites_it(
    example, train, data, tmp_path
):
    flags = data, *SHORT, "--final-wdl=0.2", "--out"
    train(*flags, tmp_path / "whole")
    with mock.patch.object(example, "plot", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        train(*flags, tmp_path / "parts")
    for mistake, words in [
        ((), "pass --resume"),
        (("--resume", "--wdl=0.5"), "--wdl is 0.5, but was 0.75"),
        (("--resume", "--validation", tmp_path / "absent"), "cannot open"),
    ]:
        with pytest.raises(SystemExit, match=words):
            train(*flags, tmp_path / "parts", *mistake)
    assert len(checkpoint_of(tmp_path / "parts")["history"]) == 1
    train(*flags, tmp_path / "parts", "--resume")
    whole, parts = checkpoint_of(tmp_path / "whole"), checkpoint_of(tmp_path / "parts")
    assert whole["history"] == parts["history"]
    torch.testing.assert_close(whole["net"], parts["net"], rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["simple", "layers"])
def test_the_step_is_replayed_as_a_graph_and_follows_the_schedules(
    example, data, graph_device, replays, kind
):
    torch.use_deterministic_algorithms(True)
    results = []
    for is_graphed in (False, True):
        torch.manual_seed(0)
        net = example.Net(example.NETS[kind]._replace(width=16)).to(graph_device)
        optimizer, wdl = example.make_optimizer(net), torch.zeros((), device=graph_device)
        step, reader = (
            example.make_step(net, optimizer, is_graphed),
            sst.chess.Reader(data, 64, shuffle=False, device=graph_device),
        )
        for number in range(10):
            wdl.fill_(number / 10)
            optimizer.param_groups[0]["lr"] = 0.01 / (1 + number)
            loss = step(next(reader), wdl)
        results.append((loss, net.state_dict()))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert replays() >= 5


TWO_RANKS = """
    import contextlib, sys
    import emulated_graphs, torch
    from unittest import mock
    from sparsesmith.torch._graphs import capture

    sys.path.append(sys.argv.pop(1))
    import train as example

    make_step = example.make_step
    example.make_step = lambda net, optimizer, _: make_step(net, optimizer, True)
    with contextlib.nullcontext() if torch.cuda.is_available() else emulated_graphs.emulation():
        kind = capture.Capturer
        with mock.patch.object(kind, "replay", autospec=True, side_effect=kind.replay) as replay:
            example.main()
    assert replay.call_count > 0
"""


def test_two_ranks_train_one_net_with_graphs_and_resume_exactly(data, scripts, tmp_path, device, monkeypatch):
    if device == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    torchrun = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    flags = data, *SHORT, "--final-lr=1e-3"
    with_graphs = scripts.write("ranks.py", TWO_RANKS), EXAMPLE.parent
    assert scripts.run(*torchrun, *with_graphs, *flags, "--out=whole").stdout.count("training loss") == 3
    scripts.run(*torchrun, EXAMPLE, *flags, "--out=parts", "--superbatches=1")
    scripts.run(*torchrun, EXAMPLE, *flags, "--out=parts", "--resume")
    whole, parts = checkpoint_of(tmp_path / "whole"), checkpoint_of(tmp_path / "parts")
    torch.testing.assert_close(whole["net"], parts["net"], rtol=0, atol=0)
    assert whole["readers"] == parts["readers"] and whole["readers"][0] != whole["readers"][1]
    assert whole["history"][-1]["training"] < whole["history"][0]["training"]


def positions_of(batch):
    planes = np.unpackbits(batch.boards.numpy().reshape(-1, 4, 8), axis=2, bitorder="little").astype(int)
    codes = 2 * (planes[:, 0] + 2 * planes[:, 1] + 4 * planes[:, 2] - 1) + planes[:, 3]
    numbers = (column.tolist() for column in batch[1:5])
    return [
        Position({square: piece for square, piece in enumerate(board) if piece >= 0}, *rest)
        for board, *rest in zip(codes.tolist(), *numbers, strict=True)
    ]


def test_on_real_games_the_held_out_loss_falls_and_a_queen_beats_a_rook_beats_a_pawn(train, tmp_path):
    if not (checkout := os.environ.get("SPARSESMITH_TEST_NNUE_PYTORCH")):
        pytest.skip("SPARSESMITH_TEST_NNUE_PYTORCH names no checkout, whose sample has the games")
    quiet = sst.chess.Filters(wld_filtered=False)
    sample = sst.chess.Reader(
        Path(checkout, ".pgo/small.binpack"), 1 << 20, quiet, False, False, device="cpu"
    )
    positions = positions_of(next(sample))
    # The file's last games are held out, whole.
    cut = next(
        i for i in range(len(positions) * 9 // 10, len(positions)) if positions[i].ply < positions[i - 1].ply
    )
    files = [
        write_binpack(tmp_path / name, part)
        for name, part in (("a", positions[:cut]), ("b", positions[cut:]))
    ]
    length = "--batch-size=1024", "--batches=50", "--superbatches=8", "--wdl=0"
    train(files[0], "--validation", files[1], "--out", tmp_path, *length)
    losses = [losses["validation"] for losses in checkpoint_of(tmp_path)["history"]]
    pawn, rook, queen = worths(Engine(tmp_path / "quantised.bin", "simple"), positions[cut:])
    print(f"{cut} of {len(positions)} positions; pawn {pawn:.0f}, rook {rook:.0f}, queen {queen:.0f}")
    best_constant = torch.tensor([position.score / 400 for position in positions[cut:]]).sigmoid().var()
    print(f"the best constant's held-out loss is {best_constant:.4f}")
    assert losses == sorted(losses, reverse=True) and losses[0] < best_constant
    assert 0 < pawn < rook < queen
