"""A collection that has an optimizer, under torch.compile and in CUDA graphs."""

import contextlib
import copy

import pytest
import torch
from collection_oracle import assert_near, batch_for
from table_training import ROWS, backward_on_both, beside_oracle, collection, loss_of, step_both
from torch import nn

import sparsesmith.torch as sst


@pytest.mark.parametrize("in_backward", [False, True])
def test_compiled_code_records_each_lookup_and_no_query(in_backward, device):
    tables, optimizer, oracle = beside_oracle("sum", "adam", device, in_backward)

    def loss(side, indices, offsets, values):
        return (side(indices, offsets, values) + side(indices, offsets, values)).sin().sum()

    options = {"mode": "reduce-overhead"} if device == "cuda" else {"backend": "aot_eager"}
    compiled, batch = torch.compile(loss, fullgraph=True, **options), batch_for(ROWS, 9, device)
    for _ in range(5):
        values = torch.rand(len(batch[0]), device=device, requires_grad=True)
        optimizer.zero_grad()
        torch.autograd.grad(compiled(tables, *batch, values), values)
        compiled(tables, *batch, values).backward()
        loss(oracle, *batch, values.detach().cpu()).backward()
        step_both(tables, optimizer, oracle)
    with pytest.raises(RuntimeError, match=r"autograd\.grad"):
        torch.autograd.grad(compiled(tables, *batch, values), tables.weights)
    other = {"0.weight": tables.weights[0].detach().clone().requires_grad_()}
    swapped = torch.compile(torch.func.functional_call, backend="aot_eager")
    with pytest.raises(RuntimeError, match="only its own weights"):
        swapped(tables, other, batch).sum().backward()


@pytest.mark.parametrize("form", ["whole", "zero_grad last", "step outside", "two passes"])
def test_a_graphed_step_equals_the_plain_one(form, graph_device, replays):
    def trained(wrap):
        torch.manual_seed(3)
        tables = collection("sum", graph_device, dtype=torch.bfloat16)
        optimizer = sst.optim.TableOptimizer(tables, "adam")

        def step(indices, offsets):
            if form != "zero_grad last":
                (tables if form == "step outside" else optimizer).zero_grad()
            for factor in (1, 2) if form == "two passes" else (1,):
                loss_of(tables(indices, offsets) * factor).backward()
            if form != "step outside":
                optimizer.step()
            if form == "zero_grad last":
                optimizer.zero_grad()

        run, seen = wrap(step), []
        for number in range(9):
            indices, offsets = batch_for(ROWS, 20, graph_device)
            optimizer.param_groups[0]["lr"] = 0.1 / (number + 1)
            run(nn.functional.pad(indices, (0, 320 - len(indices))), offsets)
            if form == "step outside":
                optimizer.step()
            if number == 6:
                seen += [copy.deepcopy(optimizer.state_dict()["state"]), tables.weights[2].grad]
        return (
            tables.state_dict(),
            optimizer.state_dict()["state"],
            seen[0],
            seen[1] is None or seen[1].clone(),
        )

    torch.testing.assert_close(trained(sst.graphed), trained(lambda step: step), atol=0, rtol=0)
    assert replays() >= 5


def test_graphed_passes_leave_a_trained_collection_to_python(graph_device, said):
    tables, optimizer, oracle = beside_oracle("sum", "sgd", graph_device)
    run, batch = sst.graphed_passes(lambda *given: tables(*given)), batch_for(ROWS, 5, graph_device)
    for _ in range(6):
        optimizer.zero_grad()
        backward_on_both(run, oracle, batch)
        step_both(tables, optimizer, oracle)
    assert "runs in Python" in said()


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["whole", "step outside", "adding"])
def test_a_graph_of_ones_own_trains_or_is_refused(form):
    tables, optimizer, oracle = beside_oracle("sum", "adam", "cuda")
    indices, offsets = batch_for(ROWS, 9, "cuda")
    backward_on_both(tables, oracle, (indices, offsets))
    step_both(tables, optimizer, oracle)
    optimizer.zero_grad(set_to_none=form != "adding")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loss_of(tables(indices, offsets)).backward()
        if form == "whole":
            optimizer.step()
    if form == "adding":
        with pytest.raises(RuntimeError, match="graph of your own"):
            optimizer.step()
        return
    for _ in range(3):
        indices.floor_divide_(2)
        graph.replay()
        if form == "step outside":
            optimizer.step()
        loss_of(oracle(indices, offsets)).backward()
        oracle.step(0.1)
        assert_near(tables.weights, oracle.weights, 1e-4)
    with (
        contextlib.nullcontext()
        if form == "whole"
        else pytest.raises(RuntimeError, match="graph of your own")
    ):
        optimizer.zero_grad(set_to_none=False)
