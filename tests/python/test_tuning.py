import contextlib
import json
import os
import signal
import sqlite3
from pathlib import Path

import pytest
from process_tree import descendants_of, wait_until

TRAINER = """
    import os, sys, oracle, torch, sparsesmith.torch as sst

    torch.manual_seed(0)
    device = sys.argv[1]
    weight, bias = oracle.table(60, 136, device)
    batch = oracle.positions(300, 12, 60, device=device)
    inputs = (*batch, weight, bias, 1.0, 128)

    def check():
        before = [tensor.clone() for tensor in inputs[:7]]
        outputs = sst.double_feature_transform(*inputs)
        oracle.assert_same(outputs, oracle.double_feature_transform(*inputs), [weight, bias])
        assert all(torch.equal(old, new) for old, new in zip(before, inputs))
        print(*[choice.route for choice in sst.explain()])
"""


def count(db, query):
    with contextlib.closing(sqlite3.connect(db, timeout=30)) as connection:
        return connection.execute(query).fetchone()[0]


def test_a_miss_runs_keeps_a_sample_and_bare_tune_settles_it(scripts, device):
    trainer = scripts.write("trainer.py", TRAINER + "    check(); check()")
    first = scripts.run(trainer, device)
    assert first.stdout == "default default\n" * 2
    assert first.stderr.count("sparsesmith tune") == 1
    assert count(scripts.db, "SELECT count(*) FROM misses JOIN samples USING (device, problem)") == 1

    table = scripts.run("-m", "sparsesmith", "tune", "--budget", "3s", "--device", device).stdout
    assert "60x136 K=12 batch=300" in table
    assert "real indices" in table
    second = scripts.run(trainer, device, SPARSESMITH_LOG="debug")
    assert second.stdout == "winner winner\n" * 2
    assert "compiled" not in second.stderr
    assert count(scripts.db, "SELECT count(*) FROM misses") == 0


def test_mode_tune_tunes_in_the_first_backward_and_adds_the_gradient_once(scripts, device):
    source = """
    import sqlite3, sparsesmith
    check()
    weight.grad = torch.ones_like(weight)
    with sqlite3.connect(os.environ["SPARSESMITH_DB"]) as cache:
        cache.execute("DELETE FROM winners WHERE shape LIKE '%backward%'")
    sparsesmith._native._start_afresh()
    upstream = oracle.on_grid(300, 128, device=device)
    sst.double_feature_transform(*inputs)[0].backward(upstream)
    (answer,) = torch.autograd.grad(oracle.double_feature_transform(*inputs)[0], weight, upstream.double())
    oracle.assert_close(weight.grad, answer + 1)
    """
    result = scripts.run_source(TRAINER + source, device, SPARSESMITH_MODE="tune", SPARSESMITH_BUDGET="2s")
    assert result.stdout == "winner winner\n"
    assert count(scripts.db, "SELECT count(*) FROM runs WHERE shape LIKE '%backward%'") == 2


def test_python_prepares_and_tunes_explicitly(scripts, device):
    source = """
    for choice in sst.prepare(sst.double_feature_transform, *inputs):
        print(choice.direction, choice.route, choice.tuned_time_us, "not been tuned" in choice.reason)
    assert weight.grad is None
    for choice in sst.tune(sst.double_feature_transform, *inputs, budget=2):
        print(choice.direction, choice.route, choice.tuned_time_us > 0, "real sample" in choice.reason)
    check()
    """
    assert scripts.run_source(TRAINER + source, device).stdout.splitlines() == [
        "forward default None True",
        "backward default None True",
        "forward winner True True",
        "backward winner True True",
        "winner winner",
    ]


RANK = """
    import json, os, sys, oracle, torch, sparsesmith.torch as sst

    rank, device = int(os.environ["RANK"]), sys.argv[1]
    if sys.argv[2] == "own-caches" and rank == 1:
        os.environ["SPARSESMITH_DB"] += ".cold"
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)
    batch = oracle.positions(600, 12, 60, device=device)

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.bias = map(torch.nn.Parameter, oracle.table(60, 136, device))

        def forward(self, *batch, layer=sst.double_feature_transform):
            return sum(output.sum() for output in layer(*batch, self.weight, self.bias, 1.0, 128))

    net = Net()
    alone = net(*batch, layer=oracle.double_feature_transform)
    answers = torch.autograd.grad(alone / 2, list(net.parameters()))
    parallel = torch.nn.parallel.DistributedDataParallel(net)
    parallel(*(tensor.chunk(2)[rank] for tensor in batch)).backward()
    for parameter, answer in zip(net.parameters(), answers):
        oracle.assert_close(parameter.grad, answer)
    with open(f"rank{rank}.json", "w") as file:
        json.dump([(choice.route, choice.config) for choice in sst.explain()], file)
    torch.distributed.destroy_process_group()
"""


def test_two_ranks_match_one_process_and_only_one_tunes(scripts, device):
    def train(caches):
        torchrun = (
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--standalone",
            "--local-addr=127.0.0.1",
        )
        script = scripts.write("rank.py", RANK)
        scripts.run(
            *torchrun,
            script,
            device,
            caches,
            SPARSESMITH_MODE="tune",
            SPARSESMITH_BUDGET="3s",
            GLOO_SOCKET_IFNAME="lo",
        )
        return [json.loads((scripts.folder / f"rank{rank}.json").read_text()) for rank in range(2)]

    first, second = train("one-cache")
    assert first == second
    assert [route for route, _ in first] == ["winner", "winner"]
    assert count(scripts.db, "SELECT count(*) FROM runs") == 2

    # Now only rank 0 has a hit, and must not wait for anything but its peer's gradients.
    with_hit, without = train("own-caches")
    assert with_hit == first
    assert [route for route, _ in without] == ["winner", "winner"]
    assert count(scripts.db, "SELECT count(*) FROM runs") == 2


@pytest.mark.skipif(
    not Path(f"/proc/self/task/{os.getpid()}/children").exists(), reason="needs /proc to list children"
)
def test_a_waiting_rank_takes_over_when_the_one_that_tunes_dies(scripts):
    script = scripts.write("trainer.py", TRAINER.replace("positions(300", "positions(2000") + "    check()")
    variables = {"SPARSESMITH_MODE": "tune", "SPARSESMITH_BUDGET": "4s"}
    doomed = scripts.start(script, "cpu", **variables)
    wait_until(
        lambda: Path(f"{scripts.db}.lock").exists() and count(scripts.db, "SELECT count(*) FROM runs") > 0,
        seconds=120,
    )
    family = [doomed.pid, *descendants_of(doomed.pid)]
    # Stopped outside any transaction, it keeps the right to tune without holding the cache.
    with contextlib.closing(sqlite3.connect(scripts.db, timeout=30)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        for pid in family:
            os.kill(pid, signal.SIGSTOP)
        wait_until(
            lambda: all(") T " in Path(f"/proc/{pid}/stat").read_text() for pid in family), seconds=120
        )
    survivor = scripts.start(script, "cpu", **variables)
    try:
        assert any("waiting for another process" in line for line in survivor.stderr)
    finally:
        for pid in reversed(family):
            os.kill(pid, signal.SIGKILL)
        doomed.communicate()
    assert survivor.communicate(timeout=120)[0] == "winner winner\n"
