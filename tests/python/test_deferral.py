"""Deferred rows beside the dense update, which they must equal in every bit that anyone can see."""

import contextlib
import copy
import io
import pickle
import threading
import types

import emulated_graphs
import pytest
import torch
from torch import nn
from update_rules import PlainRanger

import sparsesmith.torch as sst
from sparsesmith.torch._core import deferral, kept_gradients
from sparsesmith.torch.optim import _pace

ROWS, L1, POSITIONS = (300, 40, 96), 8, 6


@pytest.fixture(autouse=True)
def small_tables_count_as_large(monkeypatch):
    monkeypatch.setattr(kept_gradients, "LEAST_BYTES", 0)
    monkeypatch.setattr(_pace, "mark", lambda device: None)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ParameterList([torch.randn(rows, L1 + 4) / 8 for rows in ROWS])
        self.virtual = nn.Parameter(torch.randn(32, L1 + 4) / 8)
        self.bias = nn.Parameter(torch.full((L1 + 4,), 0.4))
        self.scales = {}
        self.head = nn.Parameter(torch.randn(L1))

    def forward(self, us, white, black, buckets, target):
        l0, own, other = sst.composed_feature_transform(
            *(us, 1 - us, white, black, buckets, list(self.tables), self.bias, 1.0, L1),
            virtual_weights=[None, None, self.virtual],
            deterministic=True,
            **self.scales,
        )
        return ((l0 * self.head).sum(1, keepdim=True) + own - other - target).square().mean()


def batch_at(step, device, positions=POSITIONS):
    """Low rows are common and high ones rare, so the gaps have every length."""
    generator = torch.Generator().manual_seed(step)
    indices = (torch.rand(2, positions, 5, generator=generator) ** 3 * sum(ROWS)).int()
    indices[:, ::2, 3:] = -1
    us, target = torch.rand(2, positions, 1, generator=generator)
    buckets = torch.randint(4, (positions,), generator=generator)
    return [tensor.to(device, copy=True) for tensor in (us.round(), *indices, buckets, target)]


class Fused:
    def __init__(self, optimizer):
        self.optimizer, self.fused = optimizer, sst.optim.FusedStep()

    def step(self):
        assert self.fused.why_not(self.optimizer) is None
        self.fused(self.optimizer, max_grad_norm=0.5)

    def __getattr__(self, name):
        return getattr(self.optimizer, name)


OPTIMIZERS = {
    "Ranger": lambda p: sst.optim.Ranger(p, 0.01, weight_decay=0.01, max_grad_norm=0.5, clamp=(-0.3, 0.45)),
    "AdamW": lambda p: sst.optim.AdamW(p, 0.01),
    "SGD": lambda p: sst.optim.SGD(p, 0.01, momentum=0.9, weight_decay=0.01, max_grad_norm=0.5),
    "SGD without momentum": lambda p: sst.optim.SGD(p, 0.01, weight_decay=0.1),
    "PyTorch's AdamW": lambda p: Fused(torch.optim.AdamW(p, 0.01)),
    "RangerLite": lambda p: Fused(PlainRanger([{"params": [w]} for w in p], 0.01, weight_decay=0.01)),
}


class Run:
    def __init__(self, device, optimizer="Ranger", graphs=False):
        torch.manual_seed(0)
        self.device, self.net = device, Net().to(device)
        self.optimizer = OPTIMIZERS[optimizer](self.net.parameters())
        self.table = self.net.tables[0]
        self.loss_of = sst.graphed_passes(self.net) if graphs else self.net
        self.postponed_steps = 0
        self.seen, self.deferred_steps, self.steps, self.positions = [], 0, 0, POSITIONS

    @property
    def state(self):
        return self.optimizer.state[self.table]

    def step(self):
        self.steps += 1
        for group in self.optimizer.param_groups:
            group["lr"] = 0.01 / (1 + self.steps % 7)
        self.optimizer.zero_grad()
        loss = self.loss_of(*batch_at(self.steps, self.device, self.positions))
        loss.backward()
        self.seen.append(loss.item())
        self.optimizer.step()
        self.deferred_steps += bool(deferral.process.behind)
        self.postponed_steps += bool(kept_gradients.postponed)

    def train(self, steps):
        for _ in range(steps):
            self.step()

    def result(self):
        gradients = [weight.grad for weight in self.net.parameters()]
        return self.seen, self.net.state_dict(), self.optimizer.state_dict()["state"], gradients


def side_by_side(script, *settings, **named):
    """Gives the run that deferred, once it has been found equal to a dense one."""
    runs = [Run(*settings, **named) for _ in range(2)]
    for run, scope in zip(runs, (contextlib.nullcontext(), sst.optim.deferring()), strict=True):
        with scope:
            script(run)
    torch.testing.assert_close(runs[1].result(), runs[0].result(), rtol=0, atol=0, equal_nan=True)
    assert runs[0].deferred_steps == 0 and type(runs[1].table) is nn.Parameter
    return runs[1]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_500_steps_give_the_dense_updates_bits(device, optimizer):
    assert side_by_side(lambda run: run.train(500), device, optimizer).deferred_steps == 500


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_replayed_passes_take_the_last_step_and_catch_their_rows_up(graph_device, replays, optimizer):
    def script(run):
        if optimizer in ("Ranger", "SGD"):
            run.net.scales = {"weight_scale": 256, "psqt_scale": 100}
        with torch.no_grad():
            run.table[2, 3] = 200  # No 16-bit integer holds it.
        for step in range(500 if graph_device == "cuda" else 90):
            loss = run.loss_of(*batch_at(step, run.device))
            assert not kept_gradients.postponed
            run.optimizer.zero_grad()
            loss.backward()
            run.optimizer.step()
            run.seen.append(loss.item())
            run.postponed_steps += bool(kept_gradients.postponed)

    run = side_by_side(script, graph_device, optimizer, graphs=True)
    assert run.postponed_steps > len(run.seen) - 12 and replays() > 170


@pytest.mark.parametrize("fastest", ["postponed", "prompt", "dense"])
def test_the_way_that_gives_the_fastest_steps_stays(monkeypatch, fastest):
    now, ways = 0.0, []

    def mark(device):
        return types.SimpleNamespace(at=(at := now), elapsed_time=lambda end: end.at - at, synchronize=int)

    def script(run):
        nonlocal now
        for _ in range(400):
            run.step()
            ways.append(
                "postponed" if kept_gradients.postponed else "prompt" if deferral.process.behind else "dense"
            )
            now += 1 if ways[-1] == fastest else 1.1

    monkeypatch.setattr(_pace, "mark", mark)
    with emulated_graphs.emulation():
        side_by_side(script, "cpu", graphs=True)
    assert {*ways[400:]} == {"postponed", "prompt", "dense"} and {*ways[-50:]} == {fastest}


def saved(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def on_another_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def averaged(run):
    average = torch.optim.swa_utils.AveragedModel(run.net)
    run.train(9)
    average.update_parameters(run.net)
    average.update_parameters(run.net)
    return average.state_dict()


def validated(run, net=None):
    with torch.inference_mode():
        return (run.net if net is None else net)(*batch_at(999, run.device, 200))


def with_slow_weights(run):
    run.optimizer.eval()
    loss = validated(run)
    run.optimizer.train()
    return loss


def resumed(run):
    net, optimizer = saved([run.net.state_dict(), run.optimizer.state_dict()])
    run.train(10)
    run.net.load_state_dict(net)
    run.optimizer.load_state_dict(optimizer)


def frozen_for_a_while(run):
    run.table.requires_grad = False
    run.train(10)
    run.table.requires_grad_()


def with_another_optimizer(run):
    torch.optim.SGD([run.table], 0.1, weight_decay=0.1).step()
    other = sst.optim.AdamW(run.net.tables, 0.01)
    for _ in range(3):
        run.train(9)
        other.step()


def with_another_layout(run):
    us, white, black, buckets, _ = batch_at(5, run.device, 200)
    tables = list(run.net.tables)[::-1]
    return sst.composed_feature_transform(us, 1 - us, white, black, buckets, tables, None, 1.0, L1)[
        0
    ].detach()


def fake_then_real(run):
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        run.table.detach()
    return run.table.detach().clone()


USES = {
    "an operation": lambda run: (run.table * 1).detach(),
    "a list": lambda run: torch._foreach_norm([run.net.head.data, run.state["grad_ma"]]),
    "a keyword": lambda run: torch.add(run.net.bias, other=run.table).detach(),
    "data": lambda run: run.table.data.clone(),
    "a write": lambda run: run.table.data.clamp_(-0.1, 0.1).clone(),
    "new data": lambda run: setattr(
        run.table, "data", torch.full_like(run.net.tables[1][:1], 0.1).repeat(300, 1)
    ),
    "NumPy": lambda run: torch.tensor(run.state["variance_ma"].cpu().numpy()),
    "DLPack": lambda run: torch.from_dlpack(run.state["lookahead_params"]).clone(),
    "a capsule": lambda run: torch.from_dlpack(torch.to_dlpack(run.state["grad_ma"])).clone(),
    "text": lambda run: torch.tensor(list(repr(run.table).encode())),
    "pickle": lambda run: pickle.loads(pickle.dumps(run.table)).detach(),
    "a deep copy": lambda run: copy.deepcopy(run.table).detach(),
    "a checkpoint": lambda run: saved([run.optimizer.state_dict()["state"], run.net.state_dict()]),
    "a whole model": lambda run: saved(run.net).state_dict(),
    "resuming": resumed,
    "new state": lambda run: run.state.update(grad_ma=torch.ones(300, L1 + 4, device=run.device)),
    "dropped state": lambda run: run.optimizer.state.clear(),
    "a write to the state": lambda run: run.state["variance_ma"].mul_(2).clone(),
    "the gradient": lambda run: run.table.grad.clone(),
    "SWA": averaged,
    "validation": validated,
    "compiled validation": lambda run: validated(
        run, torch.compile(run.net, backend="aot_eager", fullgraph=True)
    ),
    "slow weights": with_slow_weights,
    "freezing": frozen_for_a_while,
    "another optimizer": with_another_optimizer,
    "another layout": with_another_layout,
    "another thread": lambda run: on_another_thread(lambda: run.table.detach().clone()),
    "a transform": lambda run: torch.vmap(lambda x: x * run.table)(run.net.head).detach(),
    "a fake mode": fake_then_real,
    "a hook": lambda run: run.table.register_hook(lambda gradient: gradient * 2) and None,
}


@pytest.mark.parametrize("use", USES)
def test_nobody_sees_a_stale_row(device, use):
    def script(run):
        for _ in range(2):
            run.train(12)
            run.seen.append(USES[use](run))
        run.train(12)

    assert side_by_side(script, device).deferred_steps >= 30


@pytest.mark.parametrize("use", ["a write", "resuming", "new state", "slow weights", "freezing"])
def test_replays_stay_right_after_a_use(graph_device, use):
    def script(run):
        run.train(12)
        run.seen.append(USES[use](run))
        run.train(16)

    assert side_by_side(script, graph_device, graphs=True).deferred_steps >= 20


def with_late_backward(run):
    run.optimizer.zero_grad()
    run.loss_of(*batch_at(7, run.device)).backward()
    loss = run.loss_of(*batch_at(8, run.device))
    run.optimizer.step()
    loss.backward()


def with_held_gradient(run, hold):
    run.optimizer.zero_grad()
    run.loss_of(*batch_at(7, run.device)).backward()
    held = hold(run.table.grad)
    run.optimizer.step()
    seen = held.clone()
    held.zero_()
    return seen


def with_gradient_in_a_graph(run):
    net = run.net
    loss_of = sst.graphed_passes(lambda *batch: net.tables[0].grad.sum() + net(*batch))
    return [(run.step(), loss_of(*batch_at(turn, run.device)).item())[1] for turn in range(5)]


AFTER_A_STEP = {
    "reading": lambda run: run.table.grad.clone(),
    "zeroing": lambda run: run.optimizer.zero_grad(set_to_none=False),
    "dropping": lambda run: run.net.zero_grad(),
    "another step": lambda run: run.optimizer.step(),
    "validation": validated,
    "a late replay": with_late_backward,
    "a held gradient": lambda run: with_held_gradient(run, lambda gradient: gradient),
    "a held view": lambda run: with_held_gradient(run, lambda gradient: gradient[:9]),
    "a graph that reads it": with_gradient_in_a_graph,
}


@pytest.mark.parametrize("use", AFTER_A_STEP)
def test_nobody_can_tell_from_the_gradients_that_a_step_was_postponed(graph_device, use):
    def script(run):
        run.optimizer.param_groups[0]["max_grad_norm"] = 0.01
        for _ in range(2):
            run.train(12)
            run.seen.append(AFTER_A_STEP[use](run))
        run.train(3)

    assert side_by_side(script, graph_device, graphs=True).postponed_steps >= 15


def test_gradients_may_be_accumulated_and_written(graph_device):
    def script(run):
        for step in range(40):
            run.optimizer.zero_grad(set_to_none=step % 3 > 0)
            for part in range(1 + step % 2):
                run.loss_of(*batch_at(2 * step + part, run.device)).backward()
            if step % 10 == 9:
                run.table.grad[200:220] += 0.1
            torch.nn.utils.clip_grad_norm_(run.net.parameters(), 0.7)
            run.optimizer.step()
            run.deferred_steps += bool(deferral.process.behind)

    assert side_by_side(script, graph_device, graphs=True).deferred_steps > 30


def test_a_norm_that_is_nan_reaches_every_row(device):
    def script(run):
        run.train(10)
        run.net.head.grad[0] = torch.nan
        run.optimizer.step()

    assert side_by_side(script, device).table.isnan().all()


@pytest.mark.parametrize("graphs", [False, True])
def test_a_use_at_every_step_ends_the_deferring(graph_device, said, graphs):
    def script(run):
        net = run.net

        def regularised(*batch):
            return net(*batch) + net.tables[0].square().mean()

        run.loss_of = sst.graphed_passes(regularised) if graphs else run.loss_of
        for _ in range(40):
            run.step()
            if not graphs:
                run.table.data.clamp_(-0.2, 0.2)

    assert 0 < side_by_side(script, graph_device).deferred_steps <= 10
    assert "every row of the tables, because" in said() and "test_deferral.py" in said()


@pytest.mark.parametrize(
    "hold",
    [
        lambda run: run.table.data[3],
        lambda run: run.table.detach(),
        lambda run: run.state["grad_ma"].view(-1),
        lambda run: torch.to_dlpack(run.state["variance_ma"]),
        lambda run: run.table.square(),
    ],
)
def test_tables_with_a_view_from_before_are_not_deferred(device, said, hold):
    def script(run):
        run.step()
        held = hold(run)
        run.deferred_steps = 0
        run.train(40)
        del held

    assert side_by_side(script, device).deferred_steps == 0
    assert "could read a stale one" in said()


def test_compiled_code_that_keeps_reading_the_tables_ends_the_deferring(device, said):
    def script(run):
        squares = torch.compile(lambda: run.table.square().sum(), backend="eager", fullgraph=True)
        for _ in range(10):
            run.train(10)
            run.seen.append(squares().item())

    assert side_by_side(script, device).deferred_steps == 40
    assert "keeps compiling" in said()


def test_batches_that_touch_most_rows_keep_the_dense_update(device):
    def script(run):
        run.positions = 600
        run.train(70)

    assert side_by_side(script, device).deferred_steps == 64


def test_a_graph_of_the_whole_step_keeps_the_dense_update(graph_device):
    def script(run):
        net, optimizer = run.net, run.optimizer

        @sst.graphed
        def step(*batch):
            optimizer.zero_grad()
            net(*batch).backward()
            optimizer.step()

        for turn in range(2):
            run.train(10)
            for number in range(8):
                step(*batch_at(100 * turn + number, run.device))
                assert not deferral.process.behind

    assert side_by_side(script, graph_device).deferred_steps >= 10


@pytest.mark.parametrize("index", [None, sum(ROWS)])
def test_an_exception_leaves_every_row_up_to_date(device, index):
    dense, run = Run(device), Run(device)
    dense.train(20)
    with pytest.raises(KeyboardInterrupt if index is None else IndexError), sst.optim.deferring():
        run.train(20)
        if index is None:
            raise KeyboardInterrupt
        batch = batch_at(0, device)
        batch[1][0, 0] = index
        run.net(*batch).item()
    assert type(run.table) is nn.Parameter
    torch.testing.assert_close(run.result(), dense.result(), rtol=0, atol=0)


def test_a_function_that_ignores_subclasses_never_reads_a_stale_row(device):
    run = Run(device)
    with sst.optim.deferring():
        run.train(3)
        with pytest.raises(RuntimeError, match="deferred the update"):
            torch.as_tensor(run.state["grad_ma"], dtype=torch.float64)


@pytest.mark.gpu
def test_a_cuda_graph_of_the_users_own_sees_every_row():
    def script(run):
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad(), torch.cuda.graph(graph):
            copied = run.table * 1
        run.train(20)
        graph.replay()
        run.seen.append(copied)

    assert side_by_side(script, "cuda").deferred_steps == 20
