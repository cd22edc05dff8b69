import json
import subprocess

import pytest

from sparsesmith._paths import PROGRAM

TRAIN = """
    import sys, oracle, torch, sparsesmith, sparsesmith.torch as sst

    weight, bias = oracle.table(500, 64, sys.argv[1])
    indices = oracle.ragged_indices(600, 16, 500, sys.argv[1])

    def train(steps):
        for _ in range(steps):
            float(sst.sparse_linear(indices, weight, bias).sum().detach())
            sst.sparse_linear(indices, weight, bias).sum().backward()
            sst.check()
"""


def test_sampled_timing_reaches_python_and_the_report(scripts, device):
    source = """
    sst.tune(sst.sparse_linear, indices, weight, bias, budget="2s")
    train(3)
    assert all(activity.samples == 0 and activity.time_us is None for activity in sparsesmith.activity())
    sparsesmith.set_timing(4)
    train(21)
    forward, backward = (activity for activity in sparsesmith.activity() if activity.route == "winner")
    assert (forward.launches, backward.launches, backward.samples) == (49, 24, 6)
    assert "direction=backward" in backward.problem and backward.device.startswith(sys.argv[1])
    assert min(backward.time_us, backward.tuned_time_us, backward.gigabytes_per_second) > 0
    sparsesmith.save_activity()
    train(1)
    """
    scripts.run_source(TRAIN + source, device)
    report = subprocess.run(
        [PROGRAM, "report", "--format", "json", "--db", scripts.db], capture_output=True, check=True
    )
    document = json.loads(report.stdout)
    assert [(live["route"], live["launches"]) for live in document["live"]] == [
        ("winner", 51),
        ("winner", 25),
    ]
    assert all(live["tuned_time_us"] > 0 for live in document["live"])
    if device == "cuda":
        ceilings = document["results"][0]["ceilings"]
        assert ceilings["l1"] > ceilings["l2"] > ceilings["memory"] > 0


def test_frozen_mode_times_but_stores_nothing(scripts):
    source = TRAIN + "\n    train(2)\n    print([activity.samples for activity in sparsesmith.activity()])"
    assert (
        scripts.run_source(source, "cpu", SPARSESMITH_TIMING="1", SPARSESMITH_MODE="frozen").stdout
        == "[4, 2]\n"
    )
    assert not scripts.db.exists()


@pytest.mark.gpu
def test_timing_neither_waits_nor_enters_a_graph(scripts):
    source = """
    train(1)
    weight, bias = weight.detach(), bias.detach()
    torch.cuda._sleep(1_000_000_000)
    for _ in range(5):
        sst.sparse_linear(indices, weight, bias)
    sparsesmith.activity()
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    samples, graph = sparsesmith.activity()[0].samples, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = sst.sparse_linear(indices, weight, bias)
    graph.replay()
    oracle.assert_close(out, oracle.sparse_linear(indices, weight, bias))
    assert sparsesmith.activity()[0].samples == samples == 3
    """
    scripts.run_source(TRAIN + source, "cuda", SPARSESMITH_TIMING="1")
