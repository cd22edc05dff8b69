"""Our embeddings in the place of PyTorch's."""

import copy
import functools
import io
import pickle
from unittest import mock

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional

import sparsesmith
import sparsesmith.torch as sst
from sparsesmith import _native

pytestmark = pytest.mark.filterwarnings("ignore")  # TorchScript, ONNX and quantization are each deprecated.


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.tags = nn.Embedding(30, 8, padding_idx=0), nn.EmbeddingBag(30, 8)
        self.head = nn.Linear(8, 30)
        self.head.weight = self.tokens.weight

    def forward(self, indices):
        return self.head(self.tokens(indices) + self.tags(indices).unsqueeze(1))


def test_convert_keeps_ties_hooks_optimizers_and_checkpoints(device):
    plain, indices = LanguageModel().to(device), torch.randint(30, (6, 5), device=device)
    model, seen = copy.deepcopy(plain), []
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (plain, model)]
    model.tokens.register_forward_hook(lambda module, *_: seen.append(type(module)))
    assert sst.convert(sst.convert(model)) is model and model.head.weight is model.tokens.weight
    assert len(sst.prepare(model, indices)) == 4
    for _ in range(3):
        for each, optimizer in zip((plain, model), optimizers, strict=True):
            optimizer.zero_grad()
            functional.cross_entropy(each(indices).flatten(0, 1), indices.flatten()).backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    assert pickle.loads(pickle.dumps(model.tags)).raises_as_pytorch
    assert sst.revert(model) is model and not sst.prepare(model, indices)
    assert seen == [sst.Embedding] * 4 + [nn.Embedding] and vars(model.tags).keys() == vars(plain.tags).keys()


def wrap_in_attribute(module):
    module._old_forward = module.forward
    module.forward = functools.partial(lambda own, *given: 2 * own._old_forward(*given), module)


def wrap_in_partial(module):
    module.forward = functools.partial(lambda inner, *given: 2 * inner(*given), module.forward)


def wrap_in_closures(module):
    def wrapped(inner):
        return functools.wraps(inner)(lambda *given: 2**0.5 * inner(*given))

    module.forward = wrapped(wrapped(module.forward))


@pytest.mark.parametrize("wrap", [wrap_in_attribute, wrap_in_partial, wrap_in_closures])
@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_convert_and_revert_reach_inside_a_wrapped_forward(kind, wrap, said):
    indices, (first, second) = torch.tensor([[1, 2]]), (kind(5, 4), sst.convert(kind(5, 4)))
    for module, changes in ((first, (sst.convert, sst.revert)), (second, (sst.revert, sst.convert))):
        expected = 2 * module(indices)
        wrap(module)
        for change in changes:
            with mock.patch.object(
                _native.Operation, "launch", autospec=True, side_effect=_native.Operation.launch
            ) as launch:
                torch.testing.assert_close(change(module)(indices), expected)
            assert launch.called == (change is sst.convert)
    (opaque := kind(5, 4)).forward = torch.zeros_like
    assert not said() and sst.convert(opaque) and "before wrapping" in said()


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("last", [4, 6])
def test_a_converted_bag_treats_indices_past_the_last_offset_as_pytorch_does(last, mode, device):
    module = nn.EmbeddingBag(9, 4, mode=mode, include_last_offset=True, device=device)
    batch = torch.arange(6, device=device), torch.tensor([0, 2, last], device=device)
    expected = module(*batch)
    torch.testing.assert_close(sst.convert(module)(*batch), expected)


def test_a_subclass_is_left_alone():
    class Scaled(nn.Embedding):
        def forward(self, indices):
            return 2 * super().forward(indices)

    assert type(sst.convert(Scaled(3, 4))) is Scaled


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_a_converted_module_raises_pytorchs_errors(kind):
    calls = [(torch.tensor([[-100]]),), (torch.tensor([[5]]),), (torch.ones(1, 1),), ([[1]],)]
    if kind is nn.EmbeddingBag:
        flat = torch.tensor([1, 2])
        calls += [(flat,), (flat, torch.tensor([1])), (flat[None], None, torch.ones(1, 2))]
    for call in calls:
        with pytest.raises(Exception) as theirs:
            kind(5, 4)(*call)
        with pytest.raises(theirs.type) as ours:
            sst.convert(kind(5, 4))(*call)
        assert str(ours.value) == str(theirs.value)


def test_only_a_converted_table_reports_a_negative_index(device):
    indices = torch.tensor([1, -100], device=device)
    for options in ({}, {"max_norm": 0.5}, {"dtype": torch.float64}):
        table = sst.Embedding(5, 4, device=device, **options)
        before = table.weight[0].clone()
        assert not table(indices)[1].any() and torch.equal(table.weight[0], before)
    with pytest.raises(IndexError if device == "cpu" else sparsesmith.BadIndexError):
        sst.convert(nn.Embedding(5, 4, device=device))(indices)
        sst.check()


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": torch.float64},
        {"max_norm": 0.5},
        {"scale_grad_by_freq": True},
        {"mode": "max"},
        {"embedding_dim": 0},
    ],
    ids=str,
)
def test_an_option_that_the_kernels_lack_gives_pytorchs_results(options, device):
    if "embedding_dim" in options and device == "cuda":
        pytest.skip("PyTorch's own backward pass faults on a GPU table with no columns")
    indices = torch.randint(9, (4, 3), device=device)
    for name in (
        ["EmbeddingBag"]
        if "mode" in options
        else ["Embedding"] + ["EmbeddingBag"] * ("embedding_dim" not in options)
    ):
        ours, theirs = (
            getattr(space, name)(**{"num_embeddings": 9, "embedding_dim": 4, **options}, device=device)
            for space in (sst, nn)
        )
        ours.load_state_dict(theirs.state_dict())
        results = []
        for module in (ours, theirs):
            out = module(indices)
            results.append((out, module.weight, torch.autograd.grad(out.square().sum(), module.weight)))
        torch.testing.assert_close(*results)


def test_the_lack_is_said_once(scripts):
    source = """
        import torch, sparsesmith.torch as sst
        for _ in range(3):
            sst.EmbeddingBag(9, 4, mode="max")(torch.tensor([[1, 2]]))
    """
    assert scripts.run_source(source).stderr.count('do not serve mode="max"') == 1


INDICES = torch.tensor([[1, 0, 1], [7, 3, 9]])


def second_derivative(function, weight):
    (gradient,) = torch.autograd.grad(function(weight).sin().sum(), weight, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), weight)


USES = {
    "grad": lambda f, M, w: torch.func.grad(lambda w: f.embedding(INDICES, w).square().sum())(w),
    "per-sample gradients": lambda f, M, w: torch.vmap(
        torch.func.grad(lambda w, i: f.embedding(i, w).square().sum()), (None, 0)
    )(w, INDICES),
    "tangent": lambda f, M, w: torch.func.jvp(lambda w: f.embedding(INDICES, w), (w,), (w,)),
    "jacobian": lambda f, M, w: torch.autograd.functional.jacobian(
        lambda w: f.embedding(INDICES, w, 1), w, vectorize=True
    ),
    "jacobian of bags": lambda f, M, w: torch.autograd.functional.jacobian(
        lambda w: f.embedding_bag(INDICES, w, padding_idx=1), w, vectorize=True
    ),
    "second derivative": lambda f, M, w: second_derivative(lambda w: f.embedding(INDICES, w), w),
    "sgn": lambda f, M, w: torch.autograd.grad(f.embedding(INDICES, w).sgn().sum(), w),
    "positional": lambda f, M, w: f.embedding_bag(
        INDICES, w, None, None, 2, False, "sum", False, INDICES.float()
    ),
    "jagged": lambda f, M, w: f.embedding(
        torch.nested.nested_tensor([INDICES[0], INDICES[1, :2]], layout=torch.jagged), w
    ).values(),
    "jagged bags": lambda f, M, w: f.embedding_bag(
        torch.nested.nested_tensor([INDICES[0], INDICES[1, :2]], layout=torch.jagged), w
    ),
    "integer table": lambda f, M, w: f.embedding(INDICES, w.long()),
    "no rows": lambda f, M, w: f.embedding(INDICES[:0], w[:0]),
    "skip_init": lambda f, M, w: nn.utils.skip_init(M.EmbeddingBag, 10, 4).weight.shape,
}


@pytest.mark.parametrize("use", USES)
def test_ordinary_uses_give_pytorchs_results(use):
    weight = torch.randn(10, 4, requires_grad=True)
    torch.testing.assert_close(USES[use](sst, sst, weight), USES[use](functional, nn, weight))


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_differentiable_backward_pass_equals_the_kernels(mode, sparse, device):
    indices, offsets = INDICES.flatten().to(device), torch.tensor([0, 0, 3, 5], device=device)
    weight = torch.randn(10, 4, device=device, requires_grad=True)
    values = torch.randn(6, device=device, requires_grad=True) if mode == "sum" else None
    out = sst.embedding_bag(indices, weight, offsets, None, 2, False, mode, sparse, values, True, 0)
    leaves = [weight] if values is None else [weight, values]
    gradients = (
        torch.autograd.grad(out.sin().sum(), leaves, retain_graph=True, create_graph=flag)
        for flag in (True, False)
    )
    torch.testing.assert_close(*([gradient.to_dense() for gradient in each] for each in gradients))


@pytest.mark.parametrize(
    "tool",
    [
        torch.fx.symbolic_trace,
        torch.jit.script,
        lambda model: torch.compile(model, backend="aot_eager", fullgraph=True),
    ],
)
@pytest.mark.parametrize("raises_as_pytorch", [False, True])
def test_graph_tools_take_a_converted_model(tool, raises_as_pytorch):
    model = LanguageModel()
    expected = model(INDICES)
    sst.convert(model).tokens.raises_as_pytorch = model.tags.raises_as_pytorch = raises_as_pytorch
    torch.testing.assert_close(tool(model)(INDICES), expected)


def test_onnx_gets_pytorchs_operators():
    onnx, file = pytest.importorskip("onnx"), io.BytesIO()
    torch.onnx.export(sst.convert(nn.Sequential(nn.Embedding(10, 4))), (INDICES,), file, dynamo=False)
    assert [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node] == ["Gather"]


def test_a_reverted_model_can_be_quantized():
    model = sst.revert(nn.Sequential(sst.Embedding(10, 4)))
    config = {nn.Embedding: torch.ao.quantization.float_qparams_weight_only_qconfig}
    assert type(torch.ao.quantization.quantize_dynamic(model, config)[0]) is torch.ao.nn.quantized.Embedding


def test_a_distributed_table_runs_on_pytorch(scripts):
    source = """
        import torch, sparsesmith.torch as sst
        from torch.distributed import tensor as dt
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        mesh, weight, indices = dt.init_device_mesh("cpu", (1,)), torch.randn(9, 4), torch.tensor([3, 1])
        table = dt.distribute_tensor(weight, mesh, [dt.Shard(0)])
        rows = sst.embedding(dt.distribute_tensor(indices, mesh), table)
        print(torch.equal(rows.full_tensor(), weight[indices]))
    """
    assert scripts.run_source(source).stdout == "True\n"


def test_a_stored_sparse_gradient_is_marked_coalesced_only_while_it_is(device):
    table, indices = sst.Embedding(10, 4, sparse=True, device=device), INDICES.to(device)
    table(indices).sum().backward()
    assert table.weight.grad.is_coalesced()
    table.zero_grad()
    theirs = functional.embedding(indices, table.weight, sparse=True)
    (table(indices).sum() + theirs.sum()).backward()
    assert table.weight.grad.coalesce().indices().tolist() == [[0, 1, 3, 7, 9]]


@pytest.mark.parametrize("function", ["embedding", "embedding_bag", "embedding_linear"])
def test_a_sparse_gradients_workspace_follows_the_batch(function, device):
    workspaces = []
    for rows in (10**6, 2 * 10**7):
        weight = torch.empty(rows, 2, device=device, requires_grad=True)
        indices = torch.randint(20, (64, 8), device=device) * (rows // 20)
        weight.detach()[indices] = 1
        arguments = (indices, weight, *[torch.ones(3, 2, device=device)] * (function == "embedding_linear"))
        choices = sst.prepare(getattr(sst, function), *arguments, sparse=True)
        workspaces.append(max(choice.workspace_bytes for choice in choices))
        (gradient,) = torch.autograd.grad(getattr(sst, function)(*arguments, sparse=True).sum(), weight)
        touched, counts = indices.unique(return_counts=True)
        assert torch.equal(gradient.indices()[0], touched)
        torch.testing.assert_close(gradient.values()[:, 0] / gradient.values()[:, 0].sum(), counts / 512)
    for_cublas = 1 << 20 if (function, device) == ("embedding_linear", "cuda") else 0
    assert max(workspaces) < 100_000 + for_cublas


def test_a_lookups_tangent_is_pytorchs():
    weight, tangent, indices = torch.randn(9, 4), torch.randn(9, 4), torch.tensor([3, 3, 8])
    with forward_ad.dual_level():
        rows = forward_ad.unpack_dual(sst.embedding(indices, forward_ad.make_dual(weight, tangent)))
    torch.testing.assert_close(tuple(rows), (weight[indices], tangent[indices]))
