import functools

import oracle
import pytest
import torch

import sparsesmith.torch as sst


def both_layers(layers, batch, weight, bias):
    linear, fused = layers
    return linear(batch[2], weight, bias, activation="clipped_relu") * 2, *fused(
        *batch, weight, bias, 1.0, 32
    )


OURS = (sst.sparse_linear, sst.double_feature_transform)
ORACLE = (oracle.sparse_linear, oracle.double_feature_transform)


@pytest.mark.parametrize(
    "options",
    [{"backend": "inductor"}, {"backend": "aot_eager", "dynamic": True}],
    ids=["inductor", "dynamic"],
)
def test_one_graph_gives_the_right_gradients(device, options):
    weight, bias = oracle.table(60, 40, device)
    compiled = torch.compile(both_layers, fullgraph=True, **options)
    for size in (5, 70) if options.get("dynamic") else (5, 5):
        batch = oracle.positions(size, 12, 60, device=device)
        oracle.assert_same(
            compiled(OURS, batch, weight, bias), both_layers(ORACLE, batch, weight, bias), [weight, bias]
        )


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options", [{"backend": "cudagraphs"}, {"mode": "reduce-overhead"}], ids=["cudagraphs", "reduce-overhead"]
)
def test_compiled_cuda_graphs_follow_new_inputs(options):
    weight, bias = oracle.table(60, 40, "cuda")
    compiled = torch.compile(both_layers, fullgraph=True, **options)
    torch._dynamo.utils.counters.clear()
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        batch = oracle.positions(5, 12, 60, device="cuda")
        oracle.assert_same(
            compiled(OURS, batch, weight, bias), both_layers(ORACLE, batch, weight, bias), [weight, bias]
        )
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == 0


def test_the_two_view_module_compiles_whole(device):
    module = sst.DoubleFeatureTransformer(30, 12).to(device)
    first, second = oracle.ragged_indices(9, 5, 30, device), oracle.ragged_indices(9, 5, 30, device)
    values = oracle.on_grid(9, 5, device=device)
    parameters = list(module.parameters())
    outputs = torch.compile(module, fullgraph=True, backend="aot_eager")(first, values, second, values)
    expected = [oracle.sparse_linear(view, *parameters, values=values) for view in (first, second)]
    oracle.assert_same(outputs, expected, parameters)


def test_forward_mode_is_pytorchs_or_is_refused():
    weight, indices = oracle.on_grid(9, 4), torch.tensor([[1, 2]])

    def tangent(layer):
        return torch.func.jvp(functools.partial(layer, indices), (weight,), (-weight,))[1]

    assert torch.equal(tangent(sst.embedding), -weight[indices])
    for layer, words in ((sst.sparse_linear, "forward-mode"), (sst.embedding_bag, "forward AD")):
        with pytest.raises(NotImplementedError, match=words):
            tangent(layer)


def test_opcheck(device):
    ops = torch.ops.sparsesmith
    weight, bias = oracle.table(60, 40, device)
    batch = oracle.positions(5, 12, 60, device=device)
    values, upstream = oracle.on_grid(5, 12, device=device), oracle.on_grid(5, 40, device=device)
    linear = (batch[2], weight, bias, values, 3, 1.0, False, True)
    fused = (*batch, weight, bias, 1.0, 32, False, True)
    numbers = [1.0, 256.0, 9600.0, 256.0]
    first, virtual, second = (oracle.table(rows, 40, device)[0] for rows in (20, 6, 40))
    composed = (*batch, bias, first, virtual, second, *[None] * 5, 32, numbers, False, True)
    rows = [20, 6, 40, 0, 0, 0, 0, 0]
    slopes, state = ops.sparse_linear(*linear)[1], ops.double_transformer(*fused)[3]
    for op, arguments in [
        (ops.sparse_linear, linear),
        (ops.sparse_linear, (batch[2].long(), weight, None, None, 0, 1.0, True, True)),
        (ops.sparse_linear_backward, (upstream, batch[2], values, slopes, 60, True, 3, 1.0, False)),
        (ops.sparse_linear_pair, (batch[2], values, batch[3][:3], None, weight, bias)),
        (ops.sparse_linear_pair_backward, (upstream, -upstream, batch[2], values, batch[3], None, 60, True)),
        (ops.double_transformer, fused),
        (ops.composed_transformer, composed),
        (
            ops.composed_transformer_backward,
            (upstream[:, :32], *batch[:2], *batch, state, rows, 40, True, numbers, False),
        ),
        (
            ops.double_transformer_backward,
            (upstream[:, :32], batch[0], batch[1], *batch, state, 60, 40, True, 1.0, False),
        ),
    ]:
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.gpu
def test_a_miss_during_capture_neither_tunes_nor_waits(scripts):
    source = """
        import oracle, torch, sparsesmith.torch as sst

        weight, bias = oracle.table(60, 40, "cuda")
        batch = oracle.positions(600, 12, 60, device="cuda")
        upstream = [oracle.on_grid(600, columns, device="cuda") for columns in (32, 1, 1)]

        def step(layer, dtype):
            outputs = layer(*batch, weight, bias, 1.0, 32)
            return *outputs, *torch.autograd.grad(outputs, [weight, bias], [u.to(dtype) for u in upstream])

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = step(sst.double_feature_transform, torch.float32)
        for _ in range(2):
            for old, new in zip(batch, oracle.positions(600, 12, 60, device="cuda")):
                old.copy_(new)
            graph.replay()
            for result, answer in zip(results, step(oracle.double_feature_transform, torch.float64)):
                oracle.assert_close(result, answer)
        print([choice.route for choice in sst.explain()])
    """
    assert scripts.run_source(source, SPARSESMITH_MODE="tune").stdout == "['default', 'default']\n"


@pytest.mark.gpu
def test_the_current_stream_is_used():
    weight, bias = oracle.table(60, 40, "cuda")
    indices, late = oracle.ragged_indices(9, 5, 60, "cuda"), oracle.ragged_indices(9, 5, 60, "cuda")
    sst.prepare(sst.sparse_linear, indices, weight, bias)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        indices.copy_(late)
        out = sst.sparse_linear(indices, weight, bias)
        assert not torch.cuda.current_stream().query()
        oracle.assert_same(out, oracle.sparse_linear(late, weight, bias), [weight, bias])
