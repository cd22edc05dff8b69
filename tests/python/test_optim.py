"""sst.optim beside PyTorch's optimizers, and beside Ranger's definition, in float64."""

import copy
import io
import math
import weakref
from functools import partial

import pytest
import torch
from update_rules import PlainRanger

import sparsesmith.torch as sst

SHAPES = [(130, 65), (1,), (), (4096,), (0, 3), (7, 5)]

PAIRS = {
    "sgd": (sst.optim.SGD, torch.optim.SGD, dict(weight_decay=0.1)),
    "momentum": (sst.optim.SGD, torch.optim.SGD, dict(momentum=0.9, weight_decay=0.01)),
    "adamw": (sst.optim.AdamW, torch.optim.AdamW, dict(betas=(0.8, 0.99), weight_decay=0.1)),
    "ranger": (sst.optim.Ranger, PlainRanger, dict(weight_decay=0.01, pnm_momentum=0.5)),
    "ranger without decay": (sst.optim.Ranger, PlainRanger, dict(lookahead_steps=3)),
    "bare ranger": (
        sst.optim.Ranger,
        PlainRanger,
        dict(weight_decay=0.01, pnm_active=False, lookahead_steps=0),
    ),
}


def twins(shapes, device):
    ours = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    return ours, [p.detach().double().requires_grad_() for p in ours]


def groups(parameters):
    return [{"params": parameters[::2]}, {"params": parameters[1::2], "lr": 0.003, "weight_decay": 0.0}]


def give_gradients(step, *sides):
    """Their size varies, so that only some are clipped. Most rows of a matrix are zeros."""
    for parameters in zip(*sides, strict=True):
        gradient = torch.randn(parameters[0].shape) * 0.001 * 10 ** (step % 4)
        if gradient.dim() == 2:
            gradient *= torch.rand(len(gradient), 1) < 0.2
        for p in parameters:
            p.grad = gradient.to(p, copy=True)


def assert_agree(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=2e-5, atol=2e-6, check_dtype=False, check_device=False)


@pytest.mark.parametrize("limit", [None, 1.0])
@pytest.mark.parametrize("shapes", [SHAPES, SHAPES * 11], ids=["few", "many"])
@pytest.mark.parametrize("name", PAIRS)
def test_weights_state_and_gradients_agree_over_fifty_steps(name, shapes, limit, device):
    kind, reference, settings = PAIRS[name]
    ours, theirs = twins(shapes, device)
    clamp = None if limit is None else (-1.5, 1.25)
    optimizer = kind(groups(ours), 0.01, **settings, max_grad_norm=limit, clamp=clamp)
    expected = reference(groups(theirs), 0.01, **settings)
    schedules = [torch.optim.lr_scheduler.ExponentialLR(o, 0.97) for o in (optimizer, expected)]
    for step in range(50):
        give_gradients(step, ours, theirs)
        optimizer.step()
        if limit is not None:
            assert_agree(optimizer.grad_norm, torch.nn.utils.clip_grad_norm_(theirs, limit))
        expected.step()
        for p in theirs if clamp else []:
            p.data.clamp_(*clamp)
        for schedule in schedules:
            schedule.step()
    assert_agree(ours, theirs)
    assert_agree([p.grad for p in ours], [p.grad for p in theirs])
    assert_agree(optimizer.state_dict()["state"], expected.state_dict()["state"])


@pytest.mark.parametrize("name", ["sgd", "momentum", "adamw", "bare ranger"])
def test_a_state_dict_goes_to_pytorch_and_back(name, device):
    kind, reference, settings = PAIRS[name]
    ours, theirs = twins(SHAPES, device)
    expected = reference(groups(theirs), 0.01, **settings)
    optimizer = kind(groups(ours), 0.01, **settings)
    for step in range(16):
        if step % 4 == 3:
            torch.save(optimizer.state_dict(), file := io.BytesIO())
            optimizer = (kind if isinstance(optimizer, reference) else reference)(
                groups(ours), 0.5, **settings
            )
            optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        give_gradients(step, ours, theirs)
        optimizer.step()
        expected.step()
    assert_agree(ours, theirs)


def test_loading_pytorchs_groups_keeps_our_own_settings_and_refuses_a_rule_that_we_lack():
    p = torch.zeros(3, requires_grad=True)
    optimizer = sst.optim.AdamW([{"params": [p], "clamp": (-1, 1)}], max_grad_norm=2)
    optimizer.load_state_dict(torch.optim.AdamW([p], lr=0.25).state_dict())
    assert [optimizer.param_groups[0][key] for key in ("lr", "clamp", "max_grad_norm")] == [0.25, (-1, 1), 2]
    refused = {torch.optim.AdamW([p], amsgrad=True): "amsgrad"}
    if torch.__version__ >= "2.7":  # Before, nothing in Adam's groups tells them from AdamW's.
        refused[torch.optim.Adam([p], weight_decay=1)] = "as Adam does"
    for other, word in refused.items():
        with pytest.raises(ValueError, match=word):
            optimizer.load_state_dict(other.state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.25


def test_any_dense_layout_a_missing_gradient_and_a_later_decay(device):
    memory = torch.randn(9001, device=device)
    ours = [
        memory[1:].requires_grad_(),
        torch.randn(2, 3, 4, 5, device=device).to(memory_format=torch.channels_last).requires_grad_(),
        torch.randn(6, 4, device=device).t().requires_grad_(),
    ]
    first, theirs = memory[0].item(), [p.detach().double().requires_grad_() for p in ours]
    optimizer = sst.optim.Ranger(ours, 0.01, lookahead_steps=0)
    expected = PlainRanger(theirs, 0.01, lookahead_steps=0)
    for step in range(12):
        give_gradients(step, ours, theirs)
        ours[2].grad = ours[2].grad.to_sparse()
        if step % 3 == 0:
            ours[1].grad = theirs[1].grad = None
        for o, parameters in ((optimizer, ours), (expected, theirs)):
            o.param_groups[0]["weight_decay"] = 0.1 * (step in (4, 5, 8, 9, 10))
            if step in (9, 10):
                variance = o.state[parameters[0]]["variance_ma"]
                (variance if step == 9 else variance.data).mul_(100)
            o.step()
    assert_agree(ours, theirs)
    assert memory[0] == first


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
@pytest.mark.parametrize("limit", [None, 0.01])
@pytest.mark.parametrize("name", ["momentum", "adamw", "ranger without decay"])
def test_parameters_with_gaps_or_repeats_move_as_pytorchs_do(name, limit, device):
    kind, reference, settings = PAIRS[name]
    memory = torch.randn(6, 8, device=device)
    sides = [
        (own, [own[:, :3].requires_grad_(), own.t()[4::2].requires_grad_()])
        for own in (memory, memory.double())
    ]
    (_, ours), (_, theirs) = sides
    repeats = 1 if limit or kind is sst.optim.Ranger else 2
    optimizer = kind(ours * repeats, torch.tensor([[0.25]]), **settings, max_grad_norm=limit)
    expected = reference(theirs * repeats, 0.25, **settings, **{"foreach": False} if repeats > 1 else {})
    for step in range(6):
        give_gradients(step, ours, theirs)
        optimizer.step()
        torch.nn.utils.clip_grad_norm_(theirs, limit or math.inf)
        expected.step()
    assert_agree(*[[own, *[p.grad for p in parameters]] for own, parameters in sides])
    if limit:
        with pytest.raises(ValueError, match="each of them once"):
            kind(ours * 2, max_grad_norm=limit).step()


@pytest.mark.parametrize("settings", [{}, {"max_grad_norm": 0.5}, {"lr": torch.tensor([0.25])}], ids=str)
@pytest.mark.parametrize("sparse_dim", [1, 2])
def test_plain_sgd_keeps_a_sparse_gradient_sparse(sparse_dim, settings, device, monkeypatch):
    ours, theirs = twins([(300, 4), (5,)], device)
    optimizer, expected = sst.optim.SGD(ours, **{"lr": 0.25, **settings}), torch.optim.SGD(theirs, 0.25)
    monkeypatch.setattr(torch.Tensor, "to_dense", None)
    for step in range(4):
        give_gradients(step, ours, theirs)
        half = (ours[0].grad / 2).to_sparse(sparse_dim)
        ours[0].grad = torch.sparse_coo_tensor(
            half.indices().repeat(1, 2), torch.cat([half.values()] * 2), half.shape, check_invariants=True
        )
        optimizer.step()
        torch.nn.utils.clip_grad_norm_(theirs, settings.get("max_grad_norm", math.inf))
        expected.step()
    monkeypatch.undo()
    assert ours[0].grad.is_sparse
    assert_agree([*ours, ours[0].grad.to_dense()], [*theirs, theirs[0].grad])


def test_adamw_without_bias_correction_and_a_clamp_for_one_group(device):
    free, bound = (torch.zeros(2, device=device, requires_grad=True) for _ in range(2))
    optimizer = sst.optim.AdamW(
        [{"params": [free]}, {"params": [bound], "clamp": (None, 1.98)}], 1, bias_correction=False
    )
    free.grad, bound.grad = torch.tensor([[1.0, -1.0]] * 2, device=device)
    optimizer.step()
    size = 0.1 / math.sqrt(0.001)
    assert_agree([free, bound], [torch.tensor([-size, size]), torch.tensor([-size, 1.98])])


def test_a_nan_is_not_clamped_or_clipped_away(device):
    p, q = (torch.zeros(size, device=device, requires_grad=True) for size in (2, 8192))
    p.grad, q.grad = torch.tensor([math.nan, 1], device=device), torch.zeros_like(q)
    sst.optim.SGD([p, q], 0.1, max_grad_norm=1, clamp=(-1, 1)).step()
    assert all(t.isnan().all() for t in (p, q, q.grad))


def test_a_step_takes_a_closure_a_tensor_rate_and_is_seen_by_autograd(device):
    p, rate = torch.ones(3, device=device, requires_grad=True), torch.tensor(0.25, device=device)
    optimizer = sst.optim.SGD([p], rate)
    stale = p.square().sum()
    for value in (0.25, 0.5):
        rate.fill_(value)
        optimizer.zero_grad()
        assert optimizer.step(lambda: p.sum().backward() or "loss") == "loss"
    assert p.tolist() == [0.25] * 3
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_a_copy_of_an_optimizer_goes_on_alone_and_ranger_swaps_its_weights(device):
    p = torch.zeros(3, device=device, requires_grad=True)
    p.grad = torch.ones_like(p)
    optimizer = sst.optim.Ranger([p], 0.1)
    optimizer.step()
    twin = copy.deepcopy(optimizer)
    (q,) = twin.param_groups[0]["params"]
    q.grad = p.grad.clone()
    for _ in range(2):
        optimizer.eval()
    assert not p.any()
    with pytest.raises(RuntimeError, match=r"train\(\)"):
        optimizer.step()
    optimizer.train()
    optimizer.step()
    twin.step()
    assert torch.equal(p, q) and optimizer.state[p]["step"] == twin.state[q]["step"] == 2


@pytest.mark.parametrize(
    "settings",
    [
        dict(lr=-1),
        dict(lr=math.nan),
        dict(betas=(0.9, 1)),
        dict(eps=-1),
        dict(weight_decay=-1),
        dict(max_grad_norm=0),
        dict(clamp=(1, -1)),
        dict(clamp=1.98),
        dict(lookahead_steps=2.5),
        dict(lookahead_alpha=2),
    ],
    ids=str,
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        sst.optim.Ranger([torch.zeros(1, requires_grad=True)], **settings)


def test_a_parameter_that_we_cannot_update_is_refused_before_any_changes():
    for other, word in [(torch.zeros(2).half(), "float16"), (torch.zeros(2).to_sparse(), "sparse")]:
        p = torch.zeros(2)
        p.grad, other.grad = torch.ones_like(p), other.clone()
        with pytest.raises(TypeError, match=word):
            sst.optim.SGD([p, other], 1).step()
        assert not p.any()


@pytest.mark.gpu
def test_a_step_never_waits_and_can_be_captured():
    ours, theirs = twins(SHAPES, "cuda")
    optimizer = sst.optim.Ranger(ours, 0.01, weight_decay=0.01, max_grad_norm=1e9)
    expected = PlainRanger(theirs, 0.01, weight_decay=0.01)
    give_gradients(1, ours, theirs)
    optimizer.step()
    expected.step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        optimizer.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step in range(12):
            optimizer.param_groups[0]["lr"] = expected.param_groups[0]["lr"] = 0.01 / (1 + step)
            optimizer.before_replay()
            graph.replay() if step % 3 else optimizer.step()
            expected.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_agree(ours, theirs)


@pytest.mark.parametrize("kind", [sst.optim.SGD, sst.optim.AdamW, sst.optim.Ranger, torch.optim.AdamW])
def test_a_parameter_that_leaves_the_groups_is_freed_with_its_state(device, kind):
    optimizer = kind([torch.ones(3, device=device, requires_grad=True) for _ in range(2)], 0.1)
    step = partial(sst.optim.FusedStep(), optimizer) if kind is torch.optim.AdamW else optimizer.step
    weights, gone = optimizer.param_groups[0]["params"], []
    for _ in range(4):
        sum(weight.sum() for weight in weights).backward()
        step()
        assert not any(reference() is not None for reference in gone)
        state = optimizer.state.pop(weights[1], {})
        gone += [weakref.ref(t) for t in (weights[1], *state.values()) if torch.is_tensor(t) and t.dim()]
        weights[1], state = torch.ones(3, device=device, requires_grad=True), None


@pytest.mark.parametrize("kind", [sst.optim.AdamW, sst.optim.Ranger])
def test_a_resume_after_offloading_and_with_a_users_own_state_is_the_uninterrupted_run(device, kind):
    def train(is_disturbed):
        weight = torch.ones(3, device=device, requires_grad=True)
        optimizer = kind([weight], 0.1)
        for step in range(9):
            weight.grad = (weight.detach() + step).sin()
            optimizer.step()
            if is_disturbed and step == 2:
                for tensor in optimizer.state[weight].values():
                    tensor.data = tensor.data.to("cpu", copy=True)
                optimizer.state["epoch"] = 3
            if is_disturbed and step == 5:
                saved, optimizer = copy.deepcopy(optimizer.state_dict()), kind([weight], 0.1)
                optimizer.load_state_dict(saved)
                assert optimizer.state["epoch"] == 3
        return weight

    assert torch.equal(train(True), train(False))


@pytest.mark.gpu
def test_the_state_keeps_none_of_the_blocks_that_backward_left_cached():
    weight = torch.nn.Parameter(torch.ones(3 << 20, device="cuda"))
    optimizer = sst.optim.Ranger([weight])
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    weight.grad = torch.ones_like(weight)
    optimizer.step()
    optimizer.zero_grad()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() - before < 5 * weight.nbytes
