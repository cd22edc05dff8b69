"""What the drop-in's step keeps between steps: table gradients with their flags, and the epoch's losses."""

import copy
import pickle

import oracle
import pytest
import torch
from torchmetrics import MeanMetric
from update_rules import PlainRanger

import sparsesmith.torch as sst
from sparsesmith.torch._core import kept_gradients
from sparsesmith.trainers.loss_log import loss_log
from sparsesmith.trainers.nnue_pytorch_update import RangerUpdate
from sparsesmith.trainers.replayed_passes import ReplayedPasses

ROWS, L1, WIDTH = 900, 32, 40

MEDDLING = {
    "none": lambda weight: None,
    "in place": lambda weight: weight.grad.add_(0.5),
    "through data": lambda weight: weight.grad.data.add_(0.5),
    "new data": lambda weight: setattr(weight.grad, "data", weight.grad + 0.5),
    "new gradient": lambda weight: setattr(weight, "grad", weight.grad + 0.5),
}


def train(device, keeps, before=MEDDLING["none"], after=MEDDLING["none"], penalty=None, calls=1):
    """Gives each step's gradients, the last weights, and the types that `.grad` had."""
    torch.manual_seed(0)
    weights = [(oracle.on_grid(rows, WIDTH) / 4).to(device).requires_grad_() for rows in (600, 300, 10)]
    optimizer = sst.optim.SGD(weights, lr=2**-10, max_grad_norm=100.0)

    def loss_of(*batch):
        loss = 0 if penalty is None else penalty(weights[0])
        for _ in range(calls):
            l0, white, _ = sst.composed_feature_transform(
                *batch, weights[:2], None, 1.0, L1, virtual_weights=[None, weights[2]], weight_scale=256
            )
            loss = loss + l0.sum() + white.sum()
        return loss

    passes = ReplayedPasses(loss_of, 1, torch.device(device), device == "cuda")
    passes.keeps_gradients = keeps
    gradients, kinds = [], []
    for step in range(8):
        batch = [tensor.to(device) for tensor in oracle.positions(16, 12, ROWS)]
        passes.run(weights, batch, None, lambda loss: None).backward()
        kinds.append(type(weights[0].grad))
        if step in (0, 4):
            before(weights[0])
        optimizer.step()
        gradients.append([optimizer.grad_norm, *[copy.deepcopy(weight.grad) for weight in weights]])
        if step in (0, 4):
            after(weights[0])
    assert type(pickle.loads(pickle.dumps(weights[0].grad))) is torch.Tensor
    return (gradients, weights), kinds


@pytest.fixture(autouse=True)
def keep_small_tables(monkeypatch):
    monkeypatch.setattr(kept_gradients, "LEAST_BYTES", 0)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("meddling", MEDDLING)
def test_kept_gradients_train_as_fresh_ones_whoever_writes_to_them(device, meddling, moment):
    (kept, kinds), (fresh, _) = (
        train(device, keeps, **{moment: MEDDLING[meddling]}) for keeps in (True, False)
    )
    torch.testing.assert_close(kept, fresh, rtol=1e-4, atol=1e-4)
    assert kinds.count(kept_gradients.KeptGradient) == (1 if meddling == "new data" else 8)
    launched = {choice.problem.split()[0] for choice in sst.explain() if "touched_rows=1" in choice.problem}
    assert launched - {"op=update"} == {"op=composed-transformer"}
    # New data before the first step leaves the update no kept gradient to meet.
    assert "op=update" in launched or (meddling, moment) == ("new data", "before")


@pytest.mark.parametrize("other_use", [{"penalty": lambda table: table.square().sum()}, {"calls": 2}])
def test_a_table_with_another_use_is_not_kept(device, other_use):
    (kept, kinds), (fresh, _) = (train(device, keeps, **other_use) for keeps in (True, False))
    torch.testing.assert_close(kept, fresh, rtol=1e-4, atol=1e-4)
    assert set(kinds) == {torch.Tensor}


def test_a_nan_norm_leaves_the_zeros_of_a_kept_gradient(device):
    weight = torch.zeros(600, WIDTH, device=device, requires_grad=True)
    keeper = kept_gradients.Keeper()
    keeper.flags_for((600,), WIDTH, weight)
    (weight.grad,) = keeper.lend([keeper.take()[0].zero_()])
    weight.grad[7, 1] = torch.nan
    weight.grad.touched_rows.zero_()[7] = 1
    weight.grad.counted_writes = weight.grad._version
    sst.optim.SGD([weight], max_grad_norm=1.0).step()
    assert weight.isnan().all() and weight.grad.count_nonzero() == 1


def test_the_mean_loss_is_right_whenever_it_is_asked_for():
    metric = MeanMetric()
    with loss_log(metric, torch.device("cpu")) as note:
        for losses in ([1.0, 2.0, 6.0], [7.0], list(range(2001))):
            note(torch.tensor(50.0))
            note(torch.tensor(60.0))
            metric.reset()
            for loss in losses:
                note(torch.tensor(float(loss)))
            assert metric.compute() == sum(losses) / len(losses)
        assert metric.update_count < 9
        note(torch.tensor(3002.0))
    assert metric.compute() == 1001


def test_the_update_follows_tensors_that_change_between_equal_steps(device):
    torch.manual_seed(0)
    ours = torch.randn(40, 8, device=device, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    optimizers = [PlainRanger([{"params": [weight]}], 0.01, weight_decay=0.1) for weight in (ours, theirs)]
    update = RangerUpdate(optimizers[0])
    steps = (lambda: update.step(None), optimizers[1].step)
    changes = {
        3: lambda weight, optimizer: setattr(weight, "data", weight.data * 2),
        6: lambda weight, optimizer: setattr(weight, "grad", weight.grad.t().contiguous().t() + 1),
        9: lambda weight, optimizer: optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict())),
        12: lambda weight, optimizer: optimizer.state[weight]["variance_ma"].mul_(9),
    }
    for weight, optimizer, step in zip((ours, theirs), optimizers, steps, strict=True):
        weight.grad = weight.detach().sin()
        for number in range(15):
            changes.get(number, lambda *_: None)(weight, optimizer)
            step()
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
