"""The fused update on the state of an optimizer that is not ours."""

import copy
import functools

import pytest
import torch
from update_rules import PlainRanger

import sparsesmith.torch as sst

OPTIMIZERS = {
    "Ranger": functools.partial(PlainRanger, lr=0.01, weight_decay=0.1),
    "AdamW": functools.partial(torch.optim.AdamW, lr=0.01),
    "fused AdamW": functools.partial(torch.optim.AdamW, lr=0.01, fused=True),
    "SGD": functools.partial(torch.optim.SGD, lr=0.01, weight_decay=0.1),
    "SGD with momentum": functools.partial(torch.optim.SGD, lr=0.01, momentum=0.9),
}


def scale_state(weight, optimizer):
    for value in optimizer.state[weight].values():
        if torch.is_tensor(value) and value.dim() > 0:
            value.mul_(2)


def scale_state_and_count_through_data(weight, optimizer):
    for value in filter(torch.is_tensor, optimizer.state[weight].values()):
        value.data.mul_(4)


CHANGES = {
    3: lambda weight, optimizer: setattr(weight, "data", weight.data * 2),
    5: lambda weight, optimizer: setattr(weight, "grad", weight.grad.t().contiguous().t() + 1),
    7: lambda weight, optimizer: optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict())),
    9: scale_state,
    11: lambda weight, optimizer: optimizer.step(),
    13: lambda weight, optimizer: optimizer.param_groups[0].update(lr=0.03),
    14: scale_state_and_count_through_data,
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_takes_the_optimizers_own_steps_whatever_changes_between_them(device, name):
    start, sides, fused = (
        [torch.randn(40, 8, device=device), torch.randn(3, device=device)],
        [],
        sst.optim.FusedStep(),
    )
    for is_ours in (True, False):
        weights = [weight.clone().requires_grad_() for weight in start]
        optimizer = OPTIMIZERS[name]([{"params": [weight]} for weight in weights])
        for number in range(16):
            for weight in weights:
                weight.grad = (weight.detach() + number).sin()
            CHANGES.get(number, lambda *_: None)(weights[0], optimizer)
            if is_ours:
                assert fused.why_not(optimizer) is None
                fused(optimizer, max_grad_norm=2.0)
            else:
                weights[0].grad = weights[0].grad.contiguous()
                torch.nn.utils.clip_grad_norm_(weights, 2.0)
                optimizer.step()
        sides.append([weights, [state for state in optimizer.state_dict()["state"].values() if state]])
    torch.testing.assert_close(*sides, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "gradient", "reason"),
    [
        (functools.partial(torch.optim.AdamW, amsgrad=True), torch.ones(4), "amsgrad"),
        (functools.partial(torch.optim.SGD, momentum=0.9, nesterov=True), torch.ones(4), "nesterov"),
        (torch.optim.SGD, torch.ones(4).to_sparse(), "sparse"),
        (torch.optim.SGD, torch.ones(4).double(), "float64"),
        (torch.optim.Adam, torch.ones(4), "Adam has another rule"),
    ],
)
def test_it_says_where_it_would_differ(make, gradient, reason):
    weight = torch.zeros(4, dtype=gradient.dtype, requires_grad=True)
    weight.grad = gradient
    assert reason in sst.optim.FusedStep().why_not(make([weight]))
