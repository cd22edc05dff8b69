"""A collection under TableOptimizer, or with optimizer=, trains as a plain module does."""

import copy
import math
import weakref

import pytest
import torch
from collection_oracle import OPTIMIZERS, assert_near, batch_for
from table_training import ROWS, backward_on_both, beside_oracle, collection, loss_of, step_both
from torch import nn
from torch.autograd.graph import get_gradient_edge
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.checkpoint import checkpoint

import sparsesmith
import sparsesmith.torch as sst


@pytest.mark.parametrize("in_backward", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean", None])
@pytest.mark.parametrize("rule", OPTIMIZERS)
def test_lookups_of_any_form_make_one_step_from_their_sum(rule, mode, in_backward, device):
    tables, optimizer, oracle = beside_oracle(mode, rule, device, in_backward)
    for sizes in ([20], [7, 0, 31, 1], [5, 5]):
        batches = [batch_for(ROWS, size, device) for size in sizes]
        if len(sizes) == 4:
            batches[0] = tuple(tensor.int() for tensor in batches[0])
            batches[2] += (torch.rand(len(batches[2][0]), device=device),) if mode else ()
        optimizer.zero_grad()
        for side in (tables, oracle):
            # Our side also gets padding, and gradients that are views with a row stride.
            outs = [
                side(nn.functional.pad(b[0], (0, 3 * (side is tables and len(b) == 2))), *b[1:])
                for b in batches
            ]
            sum(loss_of(torch.cat([out[:, :4] * 0, out], 1)) for out in outs).backward()
        step_both(tables, optimizer, oracle)


@pytest.mark.parametrize("mode", ["mean", None])
def test_accumulation_survives_reused_buffers_and_follows_a_scheduler(mode, device):
    tables, optimizer, oracle = beside_oracle(mode, "adam", device)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    clears = [optimizer.zero_grad, tables.zero_grad, lambda: optimizer.zero_grad(set_to_none=False)] * 2
    for number, clear in enumerate(clears):
        for _ in range(3):
            batch = batch_for(ROWS, 9, device)
            backward_on_both(tables, oracle, batch)
            for tensor in batch:
                tensor.data.zero_()
        step_both(tables, optimizer, oracle, 0.1 * 0.5**number)
        schedule.step()
        clear()


def test_a_gradient_that_is_changed_before_the_step_is_refused():
    tables, optimizer, _ = beside_oracle("sum", "sgd", "cpu")
    out = tables(*batch_for(ROWS, 4, "cpu"))
    out.backward(upstream := torch.ones_like(out))
    upstream.zero_()
    with pytest.raises(RuntimeError, match="changed in place"):
        optimizer.step()


def test_a_parameter_beside_the_output_may_accumulate_and_be_clipped():
    tables, optimizer, oracle = beside_oracle("sum", "sgd", "cpu")
    token, batch = torch.ones(2, 40, requires_grad=True), batch_for(ROWS, 4, "cpu")
    for side in (tables, oracle, tables, oracle):
        loss_of(torch.cat([token, side(*batch).float()])).backward()
    step_both(tables, optimizer, oracle)


@pytest.mark.parametrize("in_backward", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_blocks_read_the_rows_before_the_step(reentrant, in_backward, device):
    tables, optimizer, oracle = beside_oracle("sum", "adagrad", device, in_backward)
    batches = [batch_for(ROWS, 6, device) for _ in range(3)]

    def block(side, rows, *batch):
        return (rows + side(*batch)).sin()

    def nested(side, rows, *batch):
        return checkpoint(block, side, rows, *batch, use_reentrant=reentrant)

    for side, place in ((tables, device), (oracle, "cpu")):
        rows = torch.zeros(6, 40, device=place, requires_grad=True)
        for function, batch in zip((block, nested, block), batches, strict=True):
            rows = checkpoint(function, side, rows, *batch, use_reentrant=reentrant)
        rows.sum().backward()
    step_both(tables, optimizer, oracle)


@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize("in_backward", [False, True])
def test_a_query_changes_nothing_and_a_partial_pass_trains_only_its_inputs(in_backward, is_linked, device):
    tables, optimizer, oracle = beside_oracle("mean", "adam", device, in_backward)
    held = [get_gradient_edge(weight) for weight in tables.weights[:is_linked]]
    assert len(tables(*batch_for(ROWS, 1, device)).grad_fn.next_functions) == 2 + 3 * len(held)
    indices, offsets = batch_for(ROWS, 9, device)
    values = torch.rand(len(indices), device=device, requires_grad=True)
    exact = values.detach().cpu().double().requires_grad_()
    sides = ((tables, values), (oracle, exact))
    assert_near(*[torch.autograd.grad(loss_of(s(indices, offsets, v)), [v, s.weights[1]]) for s, v in sides])
    loss_of(tables(indices, offsets, values)).backward(inputs=[values])
    twice = [
        loss_of(s(indices, offsets) * s(indices, offsets)) + s.weights[0].square().sum() for s, _ in sides
    ]
    assert_near(
        torch.autograd.grad(twice[0], [*map(get_gradient_edge, tables.weights)]),
        torch.autograd.grad(twice[1], oracle.weights),
    )
    twice = None
    with pytest.raises(RuntimeError, match="not have been used"):
        torch.autograd.grad(loss_of(tables(indices, offsets)), [tables.weights[0], values])
    other = {name: weight.detach().clone().requires_grad_() for name, weight in tables.named_parameters()}
    loss_of(torch.func.functional_call(tables, other, (indices, offsets))).backward()
    expected = torch.autograd.grad(loss_of(oracle(indices, offsets)), oracle.weights)
    assert_near([weight.grad for weight in other.values()], expected)
    optimizer.step()
    assert_near(tables.weights, oracle.weights, 0)
    for side, _ in sides:
        loss_of(side(indices, offsets)).backward(inputs=[side.weights[2]])
    step_both(tables, optimizer, oracle)


@pytest.mark.parametrize("in_backward", [False, True])
@pytest.mark.parametrize("penalty_first", [False, True])
def test_a_penalty_and_a_hook_count_as_in_pytorch(penalty_first, in_backward, device):
    tables, optimizer, oracle = beside_oracle("sum", "adam", device, in_backward)
    batch = batch_for(ROWS, 9, device)
    for side in (tables, oracle):
        side.weights[2].register_hook(lambda gradient: gradient * 3)
    for _ in range(2):
        optimizer.zero_grad()
        for side in (tables, oracle):
            terms = [lambda s=side: s.weights[1].square().sum(), lambda s=side: loss_of(s(*batch))]
            sum(term() for term in terms[:: 1 if penalty_first else -1]).backward()
        oracle.touched[1][:] = True
        step_both(tables, optimizer, oracle)


def test_a_hook_that_comes_after_the_lookup_is_refused():
    tables, _, _ = beside_oracle("sum", "sgd", "cpu")
    loss = loss_of(tables(*batch_for(ROWS, 5, "cpu")))
    tables.weights[0].register_hook(torch.neg)
    with pytest.raises(RuntimeError, match="before the lookup"):
        loss.backward()


EDITS = {
    "clip_grad_norm_": lambda weights: nn.utils.clip_grad_norm_(weights, 0.5),
    "foreach": lambda weights: nn.utils.clip_grad_norm_(weights, 0.5, math.inf, foreach=True),
    "a division of data": lambda weights: (
        [setattr(w.grad, "data", w.grad.data.div_(4)) for w in weights] and 0
    ),
    "one table dropped": lambda weights: setattr(weights[0], "grad", None) or 0,
    "clip_grad_value_": lambda weights: nn.utils.clip_grad_value_(weights, 0.5) or 0,
    "new data": lambda weights: setattr(weights[1].grad, "data", weights[1].grad * 2) or 0,
    "a view": lambda weights: weights[1].grad[:, :3].zero_().sum(),
    "reading": lambda weights: copy.deepcopy(weights[1].grad).abs().sum() + weights[2].grad.tolist()[0][0],
}


@pytest.mark.parametrize("mode", ["mean", None])
@pytest.mark.parametrize("name", EDITS)
def test_what_is_done_to_grad_reaches_the_step(name, mode, device, said):
    tables, optimizer, oracle = beside_oracle(mode, "adagrad", device)
    for more in (False, True):
        optimizer.zero_grad()
        backward_on_both(tables, oracle, batch_for(ROWS, 9, device), batch_for(ROWS, 5, device))
        results = [torch.as_tensor(EDITS[name](side.weights)) for side in (tables, oracle)]
        assert_near(results[:1], results[1:], 1e-4)
        assert more or ("dense" in said()) == (list(EDITS).index(name) > 3)
        if more and name != "one table dropped":
            backward_on_both(tables, oracle, batch_for(ROWS, 3, device))
        step_both(tables, optimizer, oracle)


@pytest.mark.parametrize("clips", [False, True])
def test_grad_scaler_unscales_and_skips(clips, device, said):
    tables, optimizer, oracle = beside_oracle("sum", "adam", device)
    scaler = torch.amp.GradScaler(device, init_scale=256.0)
    for overflows in (False, True, False):
        batches = [batch_for(ROWS, 9, device) for _ in range(2)]
        optimizer.zero_grad()
        for batch, factor in zip(batches, (1, math.inf if overflows else 1), strict=True):
            scaler.scale(loss_of(tables(*batch)) * factor).backward()
        if clips:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(tables.parameters(), 2)
        scaler.step(optimizer)
        scaler.update()
        if not overflows:
            sum(loss_of(oracle(*batch)) for batch in batches).backward()
            nn.utils.clip_grad_norm_(oracle.weights, 2 if clips else math.inf)
            oracle.step(0.1)
        assert_near(tables.weights, oracle.weights, 1e-4)
    assert scaler.get_scale() == 128 and "dense" not in said()


def test_optimizer_in_backward_refuses_float16_autocast_and_any_scaled_loss(device):
    tables, batch = collection("sum", device, optimizer="sgd"), batch_for(ROWS, 5, device)
    before = copy.deepcopy(tables.weights)
    with torch.autocast(device, torch.float16):
        with pytest.raises(RuntimeError, match="float16 autocast"):
            tables(*batch)
        with torch.no_grad():
            tables(*batch)
    scaler = torch.amp.GradScaler(device)
    for scale in (scaler.scale, torch.compile(lambda loss: scaler.scale(loss), backend="eager")):
        with pytest.raises(RuntimeError, match="GradScaler"):
            scale(loss_of(tables(*batch))).backward()
    assert_near(tables.weights, before, 0)
    with torch.autocast(device, torch.bfloat16):
        torch.amp.GradScaler(device, enabled=False).scale(loss_of(tables(*batch))).backward()
    assert tables.step == 1


@pytest.mark.parametrize("bad", [math.nan, -math.inf])
@pytest.mark.parametrize("rule", OPTIMIZERS)
def test_a_gradient_that_is_not_finite_is_reported_and_counts_as_zero(rule, bad, device):
    tables, optimizer, oracle = beside_oracle("sum", rule, device, in_backward=True)
    batch, upstream = (
        (torch.tensor([0, 1, 7, 9], device=device), torch.arange(5, device=device)),
        torch.ones(1, 40),
    )
    oracle(*batch).backward(upstream.index_fill(1, torch.tensor(17), 0))
    with pytest.raises(sparsesmith.NotFiniteError, match="row 7 in a table of 500 rows"):
        tables(*batch).backward(upstream.index_fill(1, torch.tensor(17), bad).to(device))
        sst.check()
    step_both(tables, optimizer, oracle)


@pytest.mark.gpu
@pytest.mark.parametrize("is_partial", [False, True])
@pytest.mark.parametrize("in_backward", [False, True])
def test_a_step_runs_on_the_callers_stream_and_waits_for_the_lookups(in_backward, is_partial):
    tables, optimizer, oracle = beside_oracle("sum", "sgd", "cuda", in_backward)
    batch, (caller, side) = batch_for(ROWS, 9, "cuda"), (torch.cuda.Stream() for _ in range(2))
    for number in range(40):
        torch.cuda.synchronize()
        with torch.cuda.stream(side if number % 2 else caller):
            out = tables(*batch) * 0.01
            out.register_hook(lambda _: torch.cuda._sleep(2_000_000))
        caller.wait_stream(side)
        with torch.cuda.stream(caller):
            optimizer.zero_grad()
            loss_of(out).backward(inputs=tables.weights if is_partial else None)
            loss_of(oracle(*batch) * 0.01).backward()
            step_both(tables, optimizer, oracle)


def test_a_backward_pass_that_fails_leaves_nothing_for_the_next():
    tables, optimizer, oracle = beside_oracle("sum", "sgd", "cpu", in_backward=True)
    batch, early = batch_for(ROWS, 5, "cpu"), torch.ones(1, requires_grad=True) * 2
    early.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (loss_of(tables(*batch)) * early).backward()
    backward_on_both(tables, oracle, batch)
    step_both(tables, optimizer, oracle)


def test_groups_have_their_own_rules_and_a_table_its_own_count(device):
    bags = nn.ModuleList(nn.EmbeddingBag(9, 4, mode="sum", sparse=True, device=device) for _ in range(3))
    model = nn.Sequential(tables := sst.EmbeddingBagCollection.from_modules(bags))
    groups = [
        {"params": tables.weights[:2]},
        {"params": tables.weights[2], "optimizer": torch.optim.SGD, "lr": 0.3},
    ]
    ours = sst.optim.TableOptimizer(groups, "Adam", 0.1, eps=1e-12)
    theirs = [
        torch.optim.SparseAdam(bags[:2].parameters(), 0.1, eps=1e-12),
        torch.optim.SGD([bags[2].weight], 0.3),
    ]
    for step in range(7):
        indices = torch.randint(9, (3, 2, 3), device=device)
        for weight in (tables.weights[1], bags[1].weight):
            weight.requires_grad_(step not in (0, 3, 4))
        loss_of(tables(indices.flatten(), torch.arange(0, 19, 3, device=device))).backward()
        sum(loss_of(bag(own)) for bag, own in zip(bags, indices, strict=True)).backward()
        for optimizer in (ours, *theirs):
            optimizer.step()
            optimizer.zero_grad()
    assert_near(tables.weights, bags.parameters(), 1e-4)
    assert [int(state["step"]) for state in ours.state_dict()["state"].values()] == [7, 4, 7]
    assert len(sst.optim.TableOptimizer(model).param_groups[0]["params"]) == 3


def test_records_are_freed_by_zero_grad_and_a_kept_gradient_keeps_its_values():
    tables, optimizer, oracle = beside_oracle("sum", "sgd", "cpu")
    batch = batch_for(ROWS, 5, "cpu")
    backward_on_both(tables, oracle, batch)
    kept = [tables.weights[0].grad, tables.weights[1].grad.detach()]
    optimizer.step()
    optimizer.zero_grad()
    tables(*batch).backward(upstream := torch.ones(5, 40))
    assert_near(kept, [weight.grad for weight in oracle.weights[:2]])
    gone, upstream, reused = weakref.ref(upstream), None, weakref.ref(tables.weights[0].grad)
    optimizer.step()
    optimizer.zero_grad()
    assert gone() is None
    tables(*batch).sum().backward()
    assert tables.weights[0].grad is reused()


def test_a_collection_may_move_and_be_cast_after_its_optimizer_is_made(device):
    tables, optimizer, oracle = beside_oracle("sum", "adam", "cpu")
    backward_on_both(tables, oracle, batch_for(ROWS, 5, "cpu"))
    tables.to(device)
    step_both(tables, optimizer, oracle)
    tables.bfloat16().zero_grad()
    backward_on_both(tables, oracle, batch_for(ROWS, 5, device))
    optimizer.step()
    assert {state["exp_avg"].dtype for state in optimizer.state.values()} == {torch.float32}
    assert not torch.equal(tables.weights[0].cpu(), oracle.weights[0].bfloat16())


def test_torch_func_differentiates_around_a_collection_and_is_refused_through_one():
    tables, batch, head = collection(), batch_for(ROWS, 2, "cpu"), torch.ones(40)
    assert_near([torch.func.grad(lambda h: (tables(*batch) * h).sum())(head)], [tables(*batch).sum(0)])
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        torch.func.grad(lambda w: torch.func.functional_call(tables, w, batch).sum())(
            {"0.weight": torch.ones(3, 8)}
        )


def test_misuse_is_refused_by_name():
    tables = collection()
    for words, given, options in [
        ("has none", nn.Linear(2, 2), {}),
        ("not a collection's own weight", nn.Sequential(tables, nn.Linear(2, 2)).parameters(), {}),
        ("trains itself", collection(optimizer="sgd"), {}),
        ("lamb", tables, {"optimizer": "lamb"}),
        ("eps", tables, {"eps": 0}),
        ("lr", tables, {"lr": -1}),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            sst.optim.TableOptimizer(given, **options)
    optimizer = sst.optim.TableOptimizer(tables.parameters(), "adagrad")
    with pytest.raises(RuntimeError, match="param_groups"):
        tables.lr = 0.5
    with pytest.raises(ValueError, match="of adam, not of adagrad"):
        optimizer.load_state_dict(sst.optim.TableOptimizer(collection(), "adam").state_dict())
    tables.load_state_dict(collection().state_dict(), assign=True)
    loss_of(tables(*batch_for(ROWS, 5, "cpu"))).backward()
    with pytest.raises(RuntimeError, match="was replaced"):
        optimizer.step()


def test_one_tune_covers_the_lookup_and_the_step(device):
    tables = sst.EmbeddingBagCollection([(11, 4), (13, 4)], device=device)
    optimizer, batch = sst.optim.TableOptimizer(tables, "adam"), batch_for([11, 13], 30, device)
    prepared = {choice.problem for choice in sst.prepare(tables, *batch)}
    tables(*batch).sum().backward()
    optimizer.step()
    assert {choice.problem for choice in sst.explain() if "=11x4,13x4 " in choice.problem} == prepared
    assert len(prepared) == 2 and all("optimizer=adam" in problem for problem in prepared)


def test_step_hooks_and_the_profiler_see_what_they_see_of_pytorchs_optimizer():
    def seen_of(optimizer):
        seen = []

        def hook(name):
            return lambda own, args, kwargs: seen.append(
                (name, own is optimizer is args[0], args[1:], kwargs)
            )

        with (
            register_optimizer_step_post_hook(hook("global")),
            optimizer.register_step_post_hook(hook("own")),
        ):
            seen.append(optimizer.step(int))
            with torch.profiler.profile(acc_events=True) as profile:
                optimizer.step(closure=None)
            seen.append(sum(event.name.startswith("Optimizer.step#") for event in profile.events()))
            optimizer.register_step_pre_hook(hook("before"))
            optimizer.step()
        return seen

    theirs = seen_of(torch.optim.SGD([torch.ones(1, requires_grad=True)]))
    assert len(theirs) == 9 and seen_of(beside_oracle("sum", "sgd", "cpu")[1]) == theirs
