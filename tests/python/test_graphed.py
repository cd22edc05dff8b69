"""A graphed step beside the same step run as it is."""

import copy
import functools
import operator
import random
import threading
from unittest import mock

import pytest
import torch
from torch import nn

import sparsesmith
import sparsesmith.torch as sst
from sparsesmith import _messages
from sparsesmith.torch._graphs.capture import CaptureBudget, Capturer
from sparsesmith.torch._graphs.watch import Watch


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


@pytest.fixture(autouse=True)
def nothing_said_yet(monkeypatch):
    monkeypatch.setattr(_messages, "_said", set())


def train_both(
    steps, optimizer=RANGER, between=None, rows=lambda step: 64, method="step", device="cuda", **more
):
    """Gives the number of steps that were not replays."""
    torch.manual_seed(0)
    net = Net().to(device)
    ours, theirs = Side(net, optimizer, **more), Side(net, optimizer, **more)
    step, losses = sst.graphed(getattr(ours, method)), ([], [])
    with mock.patch.object(Capturer, "replay", autospec=True, side_effect=Capturer.replay) as replay:
        for number in range(steps):
            given = batch(rows(number), device)
            for side, run, own in zip((ours, theirs), (step, getattr(theirs, method)), losses, strict=True):
                own.append(run(*given)["loss"].detach())
                if between:
                    between(side, number)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(ours.net.state_dict(), theirs.net.state_dict())
    torch.testing.assert_close(*[[p.grad for p in side.net.parameters()] for side in (ours, theirs)])
    torch.testing.assert_close(*[side.optimizer.state_dict()["state"] for side in (ours, theirs)])
    return steps - replay.call_count


def said():
    return " | ".join(_messages._said)


def change_rate(side, number):
    side.optimizer.param_groups[0]["lr"] *= 0.97


@pytest.mark.gpu
def test_it_replays_with_new_batches_and_rates():
    assert train_both(30, between=change_rate) <= 5 and not said()


@pytest.mark.gpu
def test_it_keeps_a_graph_for_each_shape():
    assert train_both(40, rows=lambda step: 64 + step % 2) <= 8 and not said()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "change",
    [
        lambda side: setattr(side.net.table, "data", side.net.table.data / 2),
        lambda side: setattr(side.net, "scale", 0.5),
        lambda side: side.optimizer.load_state_dict(copy.deepcopy(side.optimizer.state_dict())),
        lambda side: side.optimizer.param_groups[0].update(max_grad_norm=None),
        lambda side: side.net.table.requires_grad_(False),
    ],
    ids=["address", "attribute", "resume", "clipping", "freezing"],
)
def test_it_captures_again_after_a_change(change):
    assert 4 <= train_both(30, between=lambda side, number: number == 12 and change(side)) <= 10


@pytest.mark.gpu
def test_gradients_that_are_cleared_outside_add_up_as_they_would():
    def clear(side, number):
        if number % 3 == 2:
            side.optimizer.zero_grad()

    assert train_both(41, between=clear, method="accumulating_step") < 20


@pytest.mark.gpu
def test_the_number_of_captures_is_bounded():
    def move(side, number):
        if number % 4 == 3:
            side.net.scale *= 0.99

    train_both(48, between=move)
    assert "Net.scale changes too often" in said()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (dict(extra=lambda side, loss: loss.item()), "waits for the GPU"),
        (dict(extra=lambda side, loss: side.calls.append(loss.detach())), "changes Side.calls"),
        (dict(extra=lambda side, loss: random.random()), "random numbers on the CPU"),
        (dict(extra=lambda side, loss: change_rate(side, 0)), "step the scheduler outside"),
        (dict(extra=lambda side, loss: torch.cuda.synchronize()), "capture failed"),
        (dict(optimizer=torch.optim.AdamW), "AdamW's step"),
        (dict(optimizer=functools.partial(torch.optim.SGD, lr=0.01), between=change_rate), "SGD's lr"),
    ],
    ids=["wait", "list", "random", "schedule", "failure", "host counter", "baked rate"],
)
def test_a_step_that_cannot_be_replayed_runs_as_it_is_and_says_why(settings, reason):
    assert train_both(70, method="accumulating_step", **settings) == 70
    assert len(_messages._said) == 1 and reason in said()
    assert torch.rand(3, device="cuda").sum() > 0
    assert train_both(8) <= 5


@pytest.mark.gpu
def test_pytorchs_capturable_optimizer_is_replayed():
    assert train_both(20, optimizer=functools.partial(torch.optim.AdamW, fused=True, capturable=True)) <= 5


@pytest.mark.gpu
def test_a_loader_thread_may_pin_and_copy_during_the_capture():
    stop = threading.Event()

    def load():
        with torch.cuda.stream(torch.cuda.Stream()):
            for size in range(1 << 12, 1 << 40, 4099):
                if stop.wait(0.0005):
                    return
                torch.empty(size, pin_memory=True).cuda(non_blocking=True)

    (loader := threading.Thread(target=load)).start()
    try:
        assert train_both(12) <= 5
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


def test_on_the_cpu_it_runs_the_step_and_says_so_once():
    assert train_both(5, device="cpu", between=change_rate) == 5
    assert said() == "step runs without a CUDA graph, because it is given a tensor on cpu, not on a GPU"


def test_the_watch_sees_what_a_step_reads_and_nothing_else():
    side, settings = Side(Net(), RANGER), {"weights": (1.0, 2.0)}
    side.step(*batch(device="cpu"))
    side.zero_grad = 0  # The step only calls a method of this name.

    def step(*given):
        return side.step(*given)["loss"] * settings["weights"][1]

    for change, name in [
        (lambda: change_rate(side, 0), None),
        (lambda: setattr(side, "zero_grad", 3), None),
        (lambda: side.net.table.data.mul_(2), None),
        (lambda: settings.update(weights=(1.0, 3.0)), "`settings`"),
        (lambda: setattr(side.net, "scale", 2.0), "Net.scale"),
        (lambda: side.net.head.eval(), "BucketedLinear.training"),
        (
            lambda: setattr(side.net.table, "data", side.net.table.data.clone()),
            ("Net.table", "a parameter of Ranger"),
        ),
        (lambda: side.optimizer.state.clear(), "Ranger.state"),
    ]:
        watch = Watch([step])
        assert set(watch.parameters) == set(side.net.parameters())
        change()
        assert watch.change() in (name if isinstance(name, tuple) else (name,))
    batches = iter([])
    assert "draw from `batches`" in Watch([lambda: step(*next(batches))]).obstacle


@pytest.mark.parametrize(
    ("owner", "register"),
    [
        ("net.head", "register_forward_hook"),
        ("net.head", "register_forward_pre_hook"),
        ("net.head", "register_full_backward_hook"),
        ("net.head", "register_full_backward_pre_hook"),
        ("net.table", "register_hook"),
        ("net.table", "register_post_accumulate_grad_hook"),
        ("optimizer", "register_step_pre_hook"),
        ("optimizer", "register_step_post_hook"),
    ],
)
def test_the_watch_sees_a_hook_come_and_go(owner, register):
    side = Side(Net(), RANGER)
    without_hook = Watch([side.step])
    handle = operator.attrgetter(f"{owner}.{register}")(side)(lambda *given: None)
    assert "hooks" in str(without_hook.change())
    with_hook = Watch([side.step])
    assert with_hook.change() is None
    handle.remove()
    assert "hooks" in str(with_hook.change())


def test_the_budget_allows_a_burst_and_then_refills_slowly():
    budget = CaptureBudget()
    assert [budget.spend() for _ in range(9)] == [True] * 8 + [False]
    for _ in range(CaptureBudget.STEPS_FOR_ONE):
        budget.count_step()
    assert [budget.spend(), budget.spend()] == [True, False]
