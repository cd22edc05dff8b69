"""The drop-in's update, bucketed layers, graph and feed meter, beside an unpatched trainer."""

import socket

import pytest
import torch
from small_trainer import write_small_trainer

from sparsesmith import _messages
from sparsesmith.trainers.feed import FeedMeter, MeteredLoader

RUN = ("-m", "sparsesmith", "run")
ALL = "active beyond the sparse layer: the bucketed layers, the update, the CUDA graph\n"


def train_both(scripts, device, switches=(), ranks=1):
    """Asserts that the two sides end the same, and gives what the patched one said."""
    processes = []
    for name, launcher in (("theirs", ()), ("ours", (*RUN, *switches))):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            group = dict(
                MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]), WORLD_SIZE=str(ranks)
            )
        processes += [
            scripts.start(*launcher, "train.py", device, name, **group, RANK=str(rank))
            for rank in range(ranks)
        ]
    try:
        messages = [process.communicate(timeout=300)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), "\n".join(messages)
    for rank in range(ranks):
        ours, theirs = (torch.load(scripts.folder / f"{name}{rank}") for name in ("ours", "theirs"))
        torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=2e-5)
    assert "Warning" not in messages[ranks]
    return messages[ranks]


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_training_is_the_same_with_every_part(scripts, device, ranks):
    write_small_trainer(scripts)
    assert train_both(scripts, device, ranks=ranks).count(ALL) == 1


LATE_HOOKS = """trainer.callbacks.append(look)
        head = net.model.head

        def negate_gradient(weight):
            weight.grad.neg_()

        adders = {
            2: lambda: head.register_forward_hook(lambda module, given, out: out * 3),
            4: lambda: head.all.bias.register_post_accumulate_grad_hook(negate_gradient),
            6: lambda: net.model.first.weight.register_hook(torch.zeros_like),
        }
        handles = []

        def hook_for_one_step():
            while handles:
                handles.pop().remove()
            if trainer.global_step in adders:
                handles.append(adders[trainer.global_step]())

        if rank == 0:
            trainer.callbacks.append(hook_for_one_step)
            replays -= len(adders)
"""


@pytest.mark.parametrize("ranks", [1, 2])
def test_hooks_that_one_rank_adds_during_an_epoch_are_called(scripts, device, ranks):
    write_small_trainer(scripts, "trainer.callbacks.append(look)\n", LATE_HOOKS)
    said = train_both(scripts, device, ranks=ranks)
    assert said.count(ALL) == 1 and said.count("while the net has hooks") == 1


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        (
            "variance.sqrt() + group",
            "(variance + 0.01).sqrt() + group",
            "not the update (the trainer's own gives other",
        ),
        ("clip_grad_norm_", "clip_grad_value_", "not the update (the trainer's own gives other"),
        (
            "self.optimizer.zero_grad()",
            "self.global_step % 2 or self.optimizer.zero_grad()",
            "not the CUDA graph (the",
        ),
        (
            ".pow(settings.power)",
            ".pow(settings.power + step / 99)",
            "not the CUDA graph (its check failed with TypeError",
        ),
        (
            "select_output(every, buckets)\n",
            "select_output(every.cumsum(1), buckets)\n",
            "not the bucketed layers",
        ),
    ],
    ids=["rule", "clipping", "accumulation", "loss", "layer"],
)
def test_a_part_that_a_fork_changed_stays_the_trainers(scripts, old, new, kept):
    write_small_trainer(scripts, old, new)
    said = train_both(scripts, "cpu")
    assert kept in said and said.count("; not ") == 1


def test_each_part_has_a_switch(scripts):
    write_small_trainer(scripts)
    said = train_both(scripts, "cpu", ("--without", "Update, graph", "--without=bucketed"))
    assert "active beyond the sparse layer: nothing;" in said and said.count("(turned off)") == 3
    wrong = scripts.run(*RUN, "train.py", SPARSESMITH_WITHOUT="graphs", status=2)
    assert "no part 'graphs'" in wrong.stderr


def test_run_keeps_freed_memory_unless_told_not_to(scripts):
    source = """
        import os
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        before = resident()
        len(b"x" * (64 << 20) + os.urandom(1))
        print(resident() - before > 32 << 20)
    """
    script = scripts.write("free.py", source)
    assert scripts.run(*RUN, script).stdout == "True\n"
    assert scripts.run(*RUN, "--without", "keep_memory", script).stdout == "False\n"


@pytest.mark.parametrize(
    ("waiting", "expected"), [(0.009, set()), (0.06, {"steps wait for data 60% of the time. 200"})]
)
def test_a_slow_feed_is_said_once(monkeypatch, waiting, expected):
    monkeypatch.setattr(_messages, "_said", set())
    now = [0.0]

    class Loader(list):
        def __iter__(self):
            for step in range(len(self)):
                now[0] += 100 if step == 0 else waiting
                yield step

    loader = MeteredLoader(Loader(range(200)), FeedMeter(len, lambda: now[0]))
    for _ in loader:
        now[0] += 0.04
    assert len(loader) == 200 and _messages._said == expected
