"""The embedding operations under torch.compile, opcheck and CUDA graphs, and their tuning from Python."""

from pathlib import Path

import lookups
import oracle
import pytest
import torch

import sparsesmith.torch as sst


def every_operation(source, indices, offsets, values, weight, layer, bias):
    rows = source.embedding(indices - 1, weight, 2)
    flat = indices.flatten()
    sums = source.embedding_bag(flat, weight, offsets, mode="sum", per_sample_weights=values, padding_idx=-1)
    parts = (
        rows,
        sums,
        source.embedding_bag(indices, weight),
        source.embedding_linear(indices, weight, layer, bias),
    )
    return torch.cat([part.flatten() for part in parts])


def batch(bags, device):
    values = oracle.on_grid(bags * 4, device=device).requires_grad_()
    return lookups.skewed((bags, 4), 60, device), torch.arange(bags, device=device) * 3, values


@pytest.mark.parametrize(
    "options",
    [{"backend": "inductor"}, {"backend": "aot_eager", "dynamic": True}, {"mode": "reduce-overhead"}],
    ids=["inductor", "dynamic", "reduce-overhead"],
)
def test_one_graph_gives_the_right_gradients(device, options):
    if "mode" in options and device == "cpu":
        pytest.skip("CUDA graphs need a GPU")
    parameters = (lookups.table(60, 16, device), *oracle.table(16, 16, device))
    compiled = torch.compile(every_operation, fullgraph=True, **options)
    for bags in (5, 70, 9) if options.get("dynamic") else (5,) * 4:
        torch.compiler.cudagraph_mark_step_begin()
        inputs = (*batch(bags, device), *parameters)
        lookups.assert_same(compiled(sst, *inputs), every_operation(lookups, *inputs), inputs)


def test_a_sparse_gradient_is_computed_outside_the_graph(device):
    module, indices = sst.EmbeddingBag(60, 16, sparse=True).to(device), batch(5, device)[0]
    out = torch.compile(lambda x: module(x) * 2, backend="aot_eager")(indices)
    (gradient,) = lookups.assert_same(out, lookups.embedding_bag(indices, module.weight) * 2, [module.weight])
    assert gradient.is_sparse


def test_served_tables_compile_whole(device):
    weight, indices = oracle.on_grid(60, 16), batch(5, device)[0]
    rows = sst.PreparedTable(weight.to(device), indices)
    sums = sst.TieredTable(weight, 1000, indices, mode="sum")
    out = torch.compile(lambda x: rows(x).sum(1) + sums(x), fullgraph=True, backend="aot_eager")(indices)
    lookups.assert_close(out, 2 * lookups.embedding_bag(indices, weight, mode="sum"))
    arguments = (indices, None, None, sums._number, 60, 16, torch.float32, 1, False, -1)
    assert set(torch.library.opcheck(torch.ops.sparsesmith.served_lookup.default, arguments).values()) == {
        "SUCCESS"
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_opcheck(device, dtype):
    ops = torch.ops.sparsesmith
    weight, layer = lookups.table(60, 16, device, dtype), lookups.table(16, 16, device, dtype)
    bias = layer[0].detach().requires_grad_()
    indices, offsets, values = batch(5, device)
    upstream = oracle.on_grid(5, 4, 16, device=device).to(dtype)
    bag_inputs = (indices.flatten(), offsets, values.detach(), weight.detach())
    for op, arguments in [
        (ops.embedding, (indices, weight, None, None, 0, False, -1, 0, False)),
        (ops.embedding, (indices.flatten(), weight, offsets, values, 1, True, 3, 0, True)),
        (ops.embedding_backward, (upstream[:, 0], *bag_inputs, 60, 1, False, -1, 0)),
        (ops.embedding_linear, (indices, weight, layer, bias, 0)),
        (ops.embedding_linear_backward, (upstream, indices, weight.detach(), layer.detach(), False, 2)),
    ]:
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


def test_a_miss_is_tuned_on_its_own_bags(scripts, device):
    source = """
        import sys, lookups, torch, sparsesmith, sparsesmith.torch as sst

        device = sys.argv[1]
        weight, indices = lookups.table(500, 32, device), lookups.skewed(900, 500, device)
        offsets = torch.arange(100, device=device) ** 2 // 12
        out = sst.embedding_bag(indices, weight, offsets)
        lookups.assert_same(out, lookups.embedding_bag(indices, weight, offsets), [weight])
        assert "real indices" in sparsesmith.tune(device=device, budget="2s")
        with torch.no_grad():
            print(*[choice.route for choice in sst.prepare(sst.embedding_bag, indices, weight, offsets)])
        table = sst.PreparedTable(weight, indices, offsets, mode="mean", tune="2s")
        lookups.assert_close(table(indices, offsets), lookups.embedding_bag(indices, weight, offsets))
        print(table.choice.route)
    """
    assert scripts.run_source(source, device).stdout == "winner winner\nwinner\n"


@pytest.mark.gpu
def test_a_route_that_waits_is_replaced_in_a_captured_graph(scripts):
    source = """
        import lookups, torch, sparsesmith.torch as sst

        weight, indices = lookups.table(200, 2048, "cuda"), lookups.skewed(16384, 200, "cuda")
        layer = (torch.randint(-1, 2, (2048, 2048), device="cuda") / 16).requires_grad_()
        upstream = torch.randint(-1, 2, (16384, 2048), device="cuda").float()

        def step():
            out = sst.embedding_linear(indices, weight, layer)
            return out.detach(), *torch.autograd.grad(out, [weight, layer], upstream)

        def check(results):
            out = torch.nn.functional.linear(weight.double()[indices], layer.double())
            answers = (out, *torch.autograd.grad(out, [weight, layer], upstream.double()))
            for result, answer in zip(results, answers):
                lookups.assert_close(result, answer)

        print(*[choice.config.split()[0] for choice in sst.tune(step, budget="8s")])
        check(step())
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = step()
        for rows in (200, 3):
            indices.copy_(lookups.skewed(16384, rows, "cuda"))
            graph.replay()
            check(results)
    """
    assert scripts.run_source(source).stdout.count("distinct_product") == 2


def test_the_example_learns_and_serves(scripts):
    lines = scripts.run(str(Path(__file__).parents[2] / "examples/embeddings.py")).stdout.splitlines()
    losses = [float(line.split()[-1]) for line in lines if line.startswith("step")]
    assert losses[-1] < losses[0] / 4
    assert "hit rate" in lines[-1]
