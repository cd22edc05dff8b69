"""Replayed passes under ordinary autograd, and the table gradients that they keep between steps."""

import copy

import oracle
import pytest
import torch
from torch import nn

import sparsesmith.torch as sst
from sparsesmith.torch._core import kept_gradients
from sparsesmith.torch._graphs import arguments
from sparsesmith.torch._graphs.passes import back_propagate

ROWS, L1, WIDTH = 900, 32, 40


class Net(nn.Module):
    def __init__(self, penalty=False, calls=1):
        super().__init__()
        self.tables = nn.ParameterList(oracle.on_grid(rows, WIDTH) / 4 for rows in (600, 300, 10))
        self.first, self.second = nn.Parameter(torch.ones(L1)), nn.Parameter(torch.zeros(L1))
        self.unused = nn.Parameter(torch.ones(1))
        self.penalty, self.calls = penalty, calls

    def forward(self, *batch):
        first, second, virtual = self.tables[0], self.tables[1], self.tables[2]
        loss = first.square().sum() if self.penalty else 0
        for _ in range(self.calls):
            l0, white, _ = sst.composed_feature_transform(
                *batch, [first, second], None, 1.0, L1, virtual_weights=[None, virtual], weight_scale=256
            )
            loss = loss + (l0 * (self.first + self.second)).sum() + white.sum()
        return {"loss": loss, "count": (l0 > 0).sum(), "name": "loss"}


def plain_step(run, batch, net):
    loss = run(*batch)["loss"]
    net.zero_grad()
    loss.backward()


def train(device, wrap, step=plain_step, before=None, after=None, **settings):
    """Gives each step's gradients and the last weights, with whatever the three functions returned."""
    torch.manual_seed(0)
    net, seen = Net(**settings).to(device), []
    optimizer, run = sst.optim.SGD(net.parameters(), lr=2**-10, max_grad_norm=100.0), wrap(net)
    for number in range(9):
        seen.append(step(run, [t.to(device) for t in oracle.positions(16, 12, ROWS)], net))
        seen.append(before and number in (1, 5) and before(net.tables[0]))
        optimizer.step()
        seen.append([optimizer.grad_norm, *[copy.deepcopy(weight.grad) for weight in net.parameters()]])
        seen.append(after and number in (1, 5) and after(net.tables[0]))
    return seen, net.state_dict()


def assert_same_training(device, fuse=False, **settings):
    ours = train(device, lambda net: sst.graphed_passes(net, fuse), **settings)
    torch.testing.assert_close(ours, train(device, lambda net: net, **settings), rtol=1e-4, atol=1e-4)


@pytest.fixture(autouse=True)
def keep_small_tables(monkeypatch):
    monkeypatch.setattr(kept_gradients, "LEAST_BYTES", 0)


@pytest.mark.parametrize("fuse", [False, True])
def test_the_passes_are_replayed_and_keep_their_tables_gradients(graph_device, replays, said, fuse):
    def was_left_alone(table):
        with kept_gradients.by_address() as kept:
            flags = kept[table.grad.data_ptr()].touched_rows if kept else None
            assert flags is None or torch.equal(flags != 0, flags.bool() | table.grad.any(1))
            checks.append(flags is not None and not flags.all())

    checks = []
    train(graph_device, lambda net: sst.graphed_passes(net, fuse), after=was_left_alone)
    assert replays() == 7 and checks == [True, True] and not said()
    assert_same_training(graph_device, fuse)


MEDDLING = {
    "in place": lambda weight: weight.grad.add_(0.5).sum(),
    "a slice's data": lambda weight: weight.grad[5:].data.add_(0.5).sum(),
    "DLPack": lambda weight: torch.from_dlpack(weight.grad).add_(0.5).sum(),
    "a capsule": lambda weight: torch.from_dlpack(torch.to_dlpack(weight.grad)).add_(0.5).sum(),
    "new data": lambda weight: setattr(weight.grad, "data", weight.grad + 0.5),
    "new gradient": lambda weight: setattr(weight, "grad", weight.grad + 0.5),
    "keeping it": lambda weight: weight.grad,
    "keeping an export": lambda weight: torch.from_dlpack(weight.grad),
    "a hook": lambda weight: weight.register_hook(lambda gradient: gradient.add_(0.5)) is None,
}


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("meddling", MEDDLING)
def test_kept_gradients_train_as_fresh_ones_whoever_uses_them(graph_device, meddling, moment):
    assert_same_training(graph_device, **{moment: MEDDLING[meddling]})


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("other_use", [{"penalty": True}, {"calls": 2}])
def test_a_table_with_another_use_trains_as_it_would(graph_device, replays, other_use, fuse):
    assert_same_training(graph_device, fuse, **other_use)
    assert replays() >= 5


def accumulating(run, batch, net):
    net.zero_grad()
    for half in (slice(0, 8), slice(8, 16)):
        run(*[tensor[half] for tensor in batch])["loss"].backward()


def zeroing_in_place(run, batch, net):
    net.zero_grad(set_to_none=False)
    run(*batch)["loss"].backward()


def two_calls_before_backward(run, batch, net):
    net.zero_grad()
    (
        run(*batch)["loss"] + 2 * run(*[tensor.flip(0) for tensor in batch])["loss"].sqrt().nan_to_num()
    ).backward()


def a_query_and_then_backward(run, batch, net):
    net.zero_grad()
    results = run(*batch)
    found = torch.autograd.grad(3 * results["loss"], net.tables[0], retain_graph=True)
    results["loss"].backward()
    return found, results["count"], len(results["name"])


def a_penalty_outside(run, batch, net):
    net.zero_grad()
    (run(*batch)["loss"] + net.tables[0].abs().sum()).backward()


@pytest.mark.parametrize(
    "step",
    [accumulating, zeroing_in_place, two_calls_before_backward, a_query_and_then_backward, a_penalty_outside],
)
def test_autograd_treats_them_as_any_other_passes(graph_device, replays, step):
    assert_same_training(graph_device, step=step)
    assert replays() >= 6


def test_a_lone_loss_is_back_propagated_as_autograd_would(graph_device, replays):
    results = []
    for wrap in (sst.graphed_passes, lambda function: function):
        weight, seen = torch.linspace(0, 1, 8, device=graph_device).requires_grad_(), []
        run = wrap(lambda x, weight=weight: (weight * x).sin().sum())
        for number in range(12):
            weight.grad = weight.grad if number == 7 else None
            hook = weight.register_hook(torch.neg) if number == 9 else None
            loss = run(weight.detach() + number)
            back_propagate(loss * 3 if number == 4 else loss)
            seen.append(weight.grad.clone())
            if hook:
                hook.remove()
        with pytest.raises(RuntimeError, match="retain_graph"):
            loss.backward()
        results.append(seen)
    torch.testing.assert_close(*results)
    assert replays() == 10


@pytest.mark.parametrize("fuse", [False, True])
def test_random_numbers_and_buffers_follow_the_plain_function(graph_device, replays, fuse):
    results = []
    for wrap in (lambda net: sst.graphed_passes(net, fuse), lambda net: net):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.BatchNorm1d(8)).to(graph_device)
        run, seen = wrap(net), []
        for _ in range(6):
            rows = torch.randn(16, 8, device=graph_device, requires_grad=True)
            run(rows).sin().sum().backward()
            seen.append(rows.grad)
        results.append([seen, net.state_dict()])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    assert replays() == 4


def test_a_nan_norm_leaves_the_zeros_of_a_kept_gradient(device):
    weight = torch.zeros(600, WIDTH, device=device, requires_grad=True)
    keeper = kept_gradients.Keeper()
    keeper.flags_for((600,), WIDTH, weight)
    weight.grad = keeper.take()[0].zero_()
    weight.grad[7, 1] = torch.nan
    keeper.tables[0].touched_rows.zero_()[7] = 1
    keeper.seal()
    sst.optim.SGD([weight], max_grad_norm=1.0).step()
    assert weight.isnan().all() and weight.grad.count_nonzero() == 1


@pytest.mark.parametrize("graphs", ["the passes", "the step"])
def test_ddp_reduces_every_gradient(graph_device, replays, said, graphs, request):
    distributed = torch.distributed
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    request.addfinalizer(distributed.destroy_process_group)

    def doubling(state, bucket):
        future = torch.futures.Future()
        future.set_result(bucket.buffer() * 2)
        return future

    net = nn.Sequential(nn.Linear(3, 1, bias=False)).to(graph_device)
    if graphs == "the passes":
        net.forward = sst.graphed_passes(net.forward)
    wrapped = nn.parallel.DistributedDataParallel(net)
    wrapped.register_comm_hook(None, doubling)

    def step(rows):
        net.zero_grad()
        wrapped(rows).sum().backward()

    run = sst.graphed(step) if graphs == "the step" else step
    for number in range(8):
        run(torch.full((2, 3), float(number), device=graph_device))
        assert net[0].weight.grad.tolist() == [[4.0 * number] * 3]
    assert (replays() > 0, "without a CUDA graph" in said()) == (graphs == "the passes", graphs == "the step")


class Producer:
    """It writes its batches to a few buffers in turn, and to new ones once told to stray."""

    def __init__(self, device, buffers):
        self.buffers = [torch.empty(64, dtype=torch.int64, device=device) for _ in range(buffers)]
        self.strays, self._count = False, 0

    def __call__(self):
        self._count += 1
        if self.strays:
            self.buffers.append(torch.empty_like(self.buffers[0]))
        buffer = self.buffers[-1 if self.strays else self._count % len(self.buffers)]
        return buffer.copy_(torch.randint(50, (64,))), torch.randint(4, (1,)).float().to(buffer.device)


@pytest.fixture
def large_copies(monkeypatch):
    """Gives the number of large arguments that each replay has copied."""
    monkeypatch.setattr(arguments, "LARGE_BYTES", 100)
    monkeypatch.setattr(arguments, "LEAST_REPLAYS", 2)
    counts, fill = [], arguments.Copies.fill

    def counted(self, inputs):
        counts.append(sum(place.nbytes > 100 for place in self.places.values()))
        fill(self, inputs)

    monkeypatch.setattr(arguments.Copies, "fill", counted)
    return counts


def lookup_loss(table):
    return lambda rows, scale: sst.embedding(rows, table).sum() * scale.sum()


@pytest.mark.parametrize("whole_step", [False, True])
@pytest.mark.parametrize(("buffers", "copied"), [(1, 0), (3, 0), (7, 1)])
def test_a_producers_few_buffers_are_read_in_place(
    graph_device, large_copies, said, whole_step, buffers, copied
):
    def gradients(is_graphed):
        torch.manual_seed(0)
        table, produce = nn.Parameter(oracle.on_grid(50, 8).to(graph_device)), Producer(graph_device, buffers)
        loss_of = lookup_loss(table)
        loss_of = sst.graphed_passes(loss_of) if is_graphed and not whole_step else loss_of

        def step(*batch):
            table.grad, loss = None, loss_of(*batch)
            loss.backward()
            return loss.detach(), table.grad.clone()

        run, seen = sst.graphed(step) if is_graphed and whole_step else step, []
        for number in range(32):
            produce.strays = number >= 29
            seen.append(run(*produce()))
        return seen

    torch.testing.assert_close(gradients(True), gradients(False), rtol=0, atol=0)
    assert large_copies[-7:] == [copied] * 4 + [1] * 3 and not said()


@pytest.mark.parametrize("first_refill", [0, 20])
def test_a_buffer_that_is_refilled_before_backward_is_copied_or_refused(
    graph_device, large_copies, first_refill
):
    table, produce = nn.Parameter(oracle.on_grid(50, 8).to(graph_device)), Producer(graph_device, 1)
    inner = lookup_loss(table)
    loss_of = sst.graphed_passes(lambda rows, scale: inner(rows + 0, scale))

    def step(refills):
        rows, scale = produce()
        (expected,), loss = torch.autograd.grad(inner(rows, scale), table), loss_of(rows, scale)
        if refills:
            produce()
        assert torch.equal(torch.autograd.grad(loss, table)[0], expected)

    for _ in range(first_refill):
        step(False)
    if first_refill:
        with pytest.raises(RuntimeError, match="changed in place"):
            step(True)
    for _ in range(20):
        step(True)
    assert large_copies[-18:] == [1] * 18 and (0 in large_copies) == bool(first_refill)
