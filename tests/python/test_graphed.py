"""A graphed step beside the same step run as it is."""

import copy
import functools
import operator
import random
import re
import threading

import pytest
import torch
from torch import nn

import sparsesmith
import sparsesmith.torch as sst
from sparsesmith.torch._graphs.replayer import Budget


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(50, 16) / 4)
        self.head = sst.BucketedLinear(16, 1, 3)
        self.scale = 1.0

    def forward(self, indices, buckets):
        return self.scale * self.head(sst.sparse_linear(indices, self.table, deterministic=True), buckets)


class Side:
    """A net, its optimizer and its step. `extra` runs between backward and the update."""

    def __init__(self, net, optimizer, extra=lambda side, loss: None):
        self.net, self.extra = copy.deepcopy(net), extra
        self.optimizer = optimizer(self.net.parameters())
        self.calls = []

    def step(self, indices, buckets, target):
        self.optimizer.zero_grad()
        loss = nn.functional.mse_loss(self.net(indices, buckets), target)
        loss.backward()
        self.extra(self, loss)
        self.optimizer.step()
        return {"loss": loss}

    def accumulating_step(self, indices, buckets, target):
        loss = nn.functional.mse_loss(self.net(indices, buckets), target)
        loss.backward()
        self.extra(self, loss)
        self.optimizer.step()
        return {"loss": loss}


RANGER = functools.partial(sst.optim.Ranger, lr=0.01, weight_decay=0.01, max_grad_norm=0.5)


def batch(rows=64, device="cuda"):
    return [
        t.to(device) for t in (torch.randint(50, (rows, 4)), torch.randint(3, (rows,)), torch.randn(rows, 1))
    ]


@pytest.fixture
def train_both(graph_device, replays):
    """The function gives the number of steps that were not replays."""

    def train(steps, optimizer=RANGER, between=None, rows=lambda step: 64, method="step", **more):
        torch.manual_seed(0)
        net, before = Net().to(graph_device), replays()
        ours, theirs = Side(net, optimizer, **more), Side(net, optimizer, **more)
        step, losses = sst.graphed(getattr(ours, method)), ([], [])
        for number in range(steps):
            given = batch(rows(number), graph_device)
            for side, run, own in zip((ours, theirs), (step, getattr(theirs, method)), losses, strict=True):
                own.append(run(*given)["loss"].detach())
                if between:
                    between(side, number)
        torch.testing.assert_close(*losses)
        torch.testing.assert_close(ours.calls, theirs.calls)
        torch.testing.assert_close(ours.net.state_dict(), theirs.net.state_dict())
        torch.testing.assert_close(*[[p.grad for p in side.net.parameters()] for side in (ours, theirs)])
        torch.testing.assert_close(*[side.optimizer.state_dict()["state"] for side in (ours, theirs)])
        return steps - (replays() - before)

    return train


def change_rate(side, number):
    side.optimizer.param_groups[0]["lr"] *= 0.97


def test_it_replays_with_new_batches_and_rates_through_an_audit(train_both, said):
    assert train_both(70, between=change_rate) == 2 and not said()


def test_it_keeps_a_graph_for_each_shape(train_both, said):
    assert train_both(20, rows=lambda step: 64 + step % 2) == 4 and not said()


@pytest.mark.parametrize(
    "change",
    [
        lambda side: setattr(side.net.table, "data", side.net.table.data / 2),
        lambda side: setattr(side.net, "scale", 0.5),
        lambda side: side.optimizer.load_state_dict(copy.deepcopy(side.optimizer.state_dict())),
        lambda side: side.optimizer.param_groups[0].update(max_grad_norm=None),
        lambda side: side.net.table.requires_grad_(False),
        lambda side: sparsesmith.reload(),
        lambda side: setattr(side, "optimizer", sst.optim.SGD(side.net.parameters(), 0.1)),
        lambda side: side.net.head.register_forward_hook(lambda module, given, out: out * 3),
        lambda side: side.net.head.register_forward_pre_hook(lambda module, given: (-given[0], given[1])),
    ],
    ids=[
        "address",
        "attribute",
        "resume",
        "clipping",
        "freezing",
        "winners",
        "optimizer",
        "hook",
        "pre-hook",
    ],
)
def test_it_captures_again_after_a_change(train_both, change):
    assert 3 <= train_both(16, between=lambda side, number: number == 6 and change(side)) <= 6


@pytest.mark.parametrize(
    ("owner", "register", "hook"),
    [
        ("net.head", "register_full_backward_pre_hook", lambda module, gradients: (-gradients[0],)),
        ("net.table", "register_hook", torch.neg),
        (
            "net.table",
            "register_post_accumulate_grad_hook",
            lambda weight: weight.grad.neg_() is None or None,
        ),
        ("optimizer", "register_step_pre_hook", lambda optimizer, *_: change_rate(Box(optimizer), 0)),
        ("optimizer", "register_step_post_hook", lambda optimizer, *_: change_rate(Box(optimizer), 0)),
    ],
)
def test_a_hook_that_comes_and_goes_is_called(train_both, owner, register, hook):
    def between(side, number):
        if number == 4:
            side.handle = operator.attrgetter(f"{owner}.{register}")(side)(hook)
        if number == 6:
            side.handle.remove()

    assert 4 <= train_both(14, between=between) <= 7


class Box:
    def __init__(self, optimizer):
        self.optimizer = optimizer


def test_gradients_that_are_cleared_outside_add_up_as_they_would(train_both):
    def clear(side, number):
        if number % 3 == 2:
            side.optimizer.zero_grad()

    assert train_both(41, between=clear, method="accumulating_step") < 20


def test_gradients_that_the_user_keeps_keep_their_values(train_both):
    def keep(side, number):
        if number % 3 != 2:
            side.calls.append(side.net.table.grad[number % 2 :])

    assert train_both(14, between=keep, rows=lambda step: 64 + step % 2) == 4


def test_code_after_backward_is_guarded_too(train_both, said):
    def clip(side, loss):
        nn.utils.clip_grad_norm_(side.net.parameters(), getattr(side, "limit", 0.5))

    assert (
        train_both(12, extra=clip, between=lambda side, n: n == 5 and setattr(side, "limit", 0.001)) == 4
    ), said()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (dict(extra=lambda side, loss: loss.item()), "waits for the GPU|cannot"),
        (dict(extra=lambda side, loss: side.calls.append(loss.detach())), "changes `calls` in Python"),
        (dict(extra=lambda side, loss: setattr(side, "is_dirty", True)), "changes `is_dirty` in Python"),
        (dict(extra=lambda side, loss: random.random() * loss), "random numbers on the CPU|cannot follow"),
        (dict(extra=lambda side, loss: print(end="")), "torch.compile cannot follow it at .*test_graphed.py"),
        (dict(extra=lambda side, loss: change_rate(side, 0)), "changes `optimizer.param_groups"),
        (dict(between=lambda side, n: setattr(side.net, "scale", 0.99**n)), "`net.scale` keeps changing"),
        (dict(optimizer=functools.partial(torch.optim.SGD, lr=0.01), between=change_rate), "SGD's lr"),
    ],
    ids=["wait", "list", "flag", "random", "print", "schedule", "annealing", "baked rate"],
)
def test_a_step_that_cannot_be_replayed_runs_as_it_is_and_says_why(train_both, said, settings, reason):
    assert train_both(70, **settings) == 70
    assert " | " not in said() and re.search(reason, said()), said()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (dict(extra=lambda side, loss: torch.cuda.synchronize()), "capture failed|cannot"),
        (dict(optimizer=torch.optim.AdamW), "AdamW's step"),
    ],
)
@pytest.mark.parametrize("device", ["cuda"])
def test_the_gpu_is_usable_after_a_step_that_cannot_be_captured(train_both, said, settings, reason):
    assert train_both(70, **settings) == 70 and re.search(reason, said()), said()
    assert torch.rand(3, device="cuda").sum() > 0
    assert train_both(8) == 2


def test_pytorchs_optimizers_are_replayed(train_both, graph_device):
    assert train_both(8, optimizer=functools.partial(torch.optim.SGD, lr=0.01, momentum=0.9)) == 2
    if graph_device == "cuda":
        assert train_both(8, optimizer=functools.partial(torch.optim.AdamW, fused=True, capturable=True)) == 2


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_loader_thread_may_pin_and_copy_during_the_capture(train_both):
    stop = threading.Event()

    def load():
        with torch.cuda.stream(torch.cuda.Stream()):
            for size in range(1 << 12, 1 << 40, 4099):
                if stop.wait(0.0005):
                    return
                torch.empty(size, pin_memory=True).cuda(non_blocking=True)

    (loader := threading.Thread(target=load)).start()
    try:
        assert train_both(12) == 2
    finally:
        stop.set()
        loader.join()


@pytest.mark.gpu
def test_a_replay_reports_a_bad_index():
    step, given = sst.graphed(Side(Net().cuda(), RANGER).step), batch()
    for _ in range(6):
        step(*given)
    given[1][5] = 3
    step(*given)
    torch.cuda.synchronize()
    with pytest.raises(sparsesmith.BadIndexError, match="bucket 3"):
        step(*batch())


@pytest.mark.gpu
def test_graphs_of_many_shapes_need_little_more_memory_than_one():
    table = torch.zeros(200_000, 256, device="cuda", requires_grad=True)
    optimizer = sst.optim.SGD([table], lr=0.1)

    @sst.graphed
    def step(indices):
        optimizer.zero_grad()
        sst.sparse_linear(indices, table).sin().sum().backward()
        optimizer.step()

    reserved = []
    for rows in range(30_000, 29_994, -1):
        for _ in range(4):
            step(torch.randint(len(table), (rows, 8), device="cuda"))
        torch.cuda.empty_cache()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] - reserved[0] < table.nbytes / 2


def test_on_the_cpu_it_runs_the_step_and_says_so_once(said):
    step, given = sst.graphed(Side(Net(), RANGER).step), batch(device="cpu")
    losses = [step(*given)["loss"] for _ in range(5)]
    assert losses[-1] < losses[0]
    assert said() == "step runs without a CUDA graph, because it is given a tensor on cpu, not on a GPU"


def test_the_budget_allows_a_burst_and_then_a_share_of_the_time():
    now = [0.0]
    budget = Budget(lambda: now[0])
    for _ in range(Budget.BURST):
        assert budget.allows()
        with budget.spending():
            now[0] += 2
    now[0] += 37
    assert not budget.allows()
    now[0] += 1
    assert budget.allows()
