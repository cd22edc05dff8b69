"""Threads, signals, child processes and changes of directory."""

import os
import signal
import sqlite3
import threading
from pathlib import Path

import pytest
import torch
from process_tree import descendants_of, wait_until

import sparsesmith
import sparsesmith.torch as sst


def test_a_bad_index_reaches_only_its_own_thread(device):
    weight = torch.randn(100, 16, device=device, requires_grad=True)
    good = torch.randint(100, (64, 8), device=device)
    raised = {"good": 0, "bad": 0}
    both_ready = threading.Barrier(2)

    def train(name, indices):
        sst.check()
        both_ready.wait()
        for _ in range(200):
            try:
                torch.autograd.grad(sst.embedding_bag(indices, weight).sum(), weight)
                sst.check()
            except sparsesmith.BadIndexError:
                raised[name] += 1

    threads = [threading.Thread(target=train, args=job) for job in (("good", good), ("bad", good + 100))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert raised == {"good": 0, "bad": 200}
    sst.check()


def test_prepare_records_only_its_own_thread():
    indices = torch.zeros(3, dtype=torch.int64)

    def launch_here_and_elsewhere():
        other = threading.Thread(target=sst.embedding, args=(indices, torch.ones(77, 4)))
        other.start()
        other.join()
        sst.embedding(indices, torch.ones(5, 4))

    (choice,) = sst.prepare(launch_here_and_elsewhere)
    assert "inputs=5 " in choice.problem


def test_an_exported_program_gets_its_table_or_a_refusal(scripts):
    source = """
        import os, torch, sparsesmith.torch as sst

        indices = torch.arange(3)
        table = sst.PreparedTable(torch.ones(10, 4), indices)
        if not os.path.exists("table.pt2"):
            torch.export.save(torch.export.export(table, (indices,)), "table.pt2")
        print(torch.export.load("table.pt2").module()(indices).sum().item())
    """
    assert scripts.run_source(source).stdout == "12.0\n"
    assert "the process that exported" in scripts.run("script.py", status=1).stderr


@pytest.mark.gpu
def test_a_bad_index_in_the_last_launch_is_reported_at_exit(scripts):
    source = """
        import torch, sparsesmith.torch as sst
        sst.embedding(torch.tensor([77], device="cuda"), torch.ones(5, 4, device="cuda"))
    """
    assert "in the last launches on cuda:0, feature index 77" in scripts.run_source(source).stderr


@pytest.mark.parametrize(("ranks", "backend"), [(2, "gloo"), pytest.param(1, "nccl", marks=pytest.mark.gpu)])
def test_replicas_stay_equal_or_are_refused(scripts, ranks, backend):
    scripts.run_ranks(
        ranks, "-m", "replicated_training", str(scripts.folder / "rendezvous"), after=(str(ranks), backend)
    )


def test_a_served_table_refuses_a_gradient_that_a_trace_hides():
    indices, weights = torch.zeros(2, 3, dtype=torch.int64), torch.ones(2, 3)
    table = sst.PreparedTable(torch._neg_view(torch.ones(4, 2)), indices, mode="sum")
    program = torch.export.export(table, (indices, None, weights)).module()
    assert program(indices, None, weights).sum() == -12
    with pytest.raises(NotImplementedError, match="per_sample_weights requires a gradient"):
        program(indices, None, weights.requires_grad_())


def test_a_relative_cache_stays_put_when_the_directory_changes(scripts):
    source = """
        import os, subprocess, sys, torch, sparsesmith, sparsesmith.torch as sst

        os.mkdir("elsewhere"), os.chdir("elsewhere")
        print(sst.tune(sst.embedding, torch.arange(3), torch.ones(5, 4), budget=0.2)[0].route, flush=True)
        subprocess.run([sys.executable, "-m", "sparsesmith", "db", "list"])
    """
    out = scripts.run_source(source, SPARSESMITH_DB="near.db").stdout
    assert out.startswith(f"winner\n{scripts.folder / 'near.db'}: 1 winners")
    assert not list((scripts.folder / "elsewhere").iterdir())


def test_a_route_to_pytorchs_operators_is_said_once(scripts):
    source = """
        import torch, sparsesmith.torch as sst

        compiled = torch.compile(sst.embedding_linear, backend="eager", fullgraph=True)
        for layer in (compiled, sst.embedding_linear, sst.embedding_linear):
            with torch.autocast("cpu", torch.bfloat16):
                layer(torch.arange(3), torch.ones(5, 4), torch.ones(2, 4))
    """
    assert scripts.run_source(source, SPARSESMITH_MODE="frozen").stderr.count("PyTorch's linear") == 1
    assert "sparsesmith" not in scripts.run("script.py", SPARSESMITH_LOG="Error ").stderr


@pytest.mark.gpu
def test_deterministic_mode_says_once_that_it_uses_pytorchs_operators(scripts):
    source = """
        import torch, sparsesmith.torch as sst

        torch.use_deterministic_algorithms(True)
        for layer in (sst.embedding, sst.embedding_bag):
            table = torch.ones(5, 4, device="cuda", requires_grad=True)
            layer(torch.zeros(2, 2, device="cuda").long(), table)
    """
    assert scripts.run_source(source).stderr.count("PyTorch's operators") == 1


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("mode", ["tune", "cached"])
def test_a_tuner_ends_with_its_trainer(scripts, stop, mode):
    source = """
        import os, signal, torch, sparsesmith.torch as sst

        signal.signal(signal.SIGINT, signal.default_int_handler)
        layer = torch.randint(2000, (4096, 32)), torch.ones(2000, 512)
        if os.environ["SPARSESMITH_MODE"] == "tune":
            sst.sparse_linear(*layer)
        else:
            sst.tune(sst.sparse_linear, *layer)
    """
    trainer = scripts.start(
        scripts.write("script.py", source), SPARSESMITH_MODE=mode, SPARSESMITH_BUDGET="1h"
    )
    tuners = []
    try:
        wait_until(Path(f"{scripts.db}.lock").exists)
        tuners = descendants_of(trainer.pid)
        assert len(tuners) == 2
        for tuner in tuners:
            os.kill(tuner, signal.SIGSTOP)  # The tune can now end only by being killed.
        trainer.send_signal(stop)
        assert trainer.wait(60) == -stop
        wait_until(lambda: not any(map(is_running, tuners)))
    finally:
        for pid in filter(is_running, [trainer.pid, *tuners]):
            os.kill(pid, signal.SIGKILL)
        trainer.communicate()
    assert sqlite3.connect(scripts.db).execute("PRAGMA integrity_check").fetchone() == ("ok",)
