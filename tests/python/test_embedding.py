import random

import lookups
import oracle
import pytest
import torch
from torch import nn

import sparsesmith
import sparsesmith.torch as sst


def draw(seed, device):
    torch.manual_seed(seed)
    choose = random.Random(seed)
    inputs, width = choose.choice([1, 5, 300]), choose.choice([1, 6, 33, 128, 260])
    return choose, lookups.table(inputs, width, device, lookups.DTYPES[seed % 3])


def assert_touched_rows_only(gradient, indices, padding_idx):
    rows = set(indices.flatten().tolist()) - {None if padding_idx is None else padding_idx % len(gradient)}
    assert gradient.is_sparse
    assert gradient._indices()[0].tolist() == sorted(row for row in rows if row >= 0)


@pytest.mark.parametrize("seed", range(18))
def test_embedding_is_pytorchs_with_zeros_for_negative_indices(device, seed):
    choose, weight = draw(seed, device)
    shape = choose.choice([(), (0,), (9,), (3, 0), (40, 25), (2, 3, 5)])
    indices = lookups.skewed(shape, len(weight) + 2, device, choose.choice([torch.int32, torch.int64])) - 2
    padding_idx, sparse = choose.choice([None, 0, -1]), seed % 2 == 1
    out = sst.embedding(indices, weight, padding_idx, sparse=sparse)
    (gradient,) = lookups.assert_same(out, lookups.embedding(indices, weight, padding_idx), [weight])
    if sparse:
        assert_touched_rows_only(gradient, indices, padding_idx)


@pytest.mark.parametrize("seed", range(36))
def test_embedding_bag_is_pytorchs(device, seed):
    choose, weight = draw(seed, device)
    weight.requires_grad_(seed % 5 != 4)
    options, sparse = lookups.bags(choose, len(weight), device), seed % 2 == 1
    out = sst.embedding_bag(weight=weight, sparse=sparse, **options)
    expected = lookups.embedding_bag(weight=weight, **options)
    gradients = lookups.assert_same(out, expected, [weight, options.get("per_sample_weights")])
    if sparse and weight.requires_grad:
        assert_touched_rows_only(gradients[0], options["indices"], options["padding_idx"])


@pytest.mark.parametrize("seed", range(15))
def test_embedding_linear_is_pytorchs(device, seed):
    choose, weight = draw(seed, device)
    weight.requires_grad_(seed % 5 != 4)
    outputs, shape = choose.choice([1, 7, 64]), choose.choice([(), (0,), (9,), (20, 11)])
    # So coarse that each looked-up row's gradient is exact in 16 bits, as the routes need for equal results.
    layer = (torch.randint(-1, 2, (outputs, weight.shape[1])) / 16).to(weight).requires_grad_()
    bias = choose.choice([None, oracle.on_grid(outputs).to(weight).requires_grad_()])
    indices = lookups.skewed(shape, len(weight) + 1, device, choose.choice([torch.int32, torch.int64])) - 1
    out = sst.embedding_linear(indices, weight, layer, bias, sparse=seed % 2 == 1)
    lookups.assert_same(out, lookups.embedding_linear(indices, weight, layer, bias), [weight, layer, bias])


def test_strided_tensors_and_expanded_gradients(device):
    base, layer = lookups.table(30, 41, device), lookups.table(20, 8, device)
    indices = lookups.skewed((12, 10), 15, device)[::2, 1::3]
    for weight in (base[::2, 1:21], base[:20].T):
        for name, rest in (("embedding", ()), ("embedding_bag", ()), ("embedding_linear", (layer.T,))):
            ours, theirs = getattr(sst, name), getattr(lookups, name)
            shape = ours(indices, weight, *rest).shape
            apart = oracle.on_grid(*shape[:-1], shape[-1] + 3, device=device)[..., 1:-2]
            for upstream in (torch.ones((), device=device).expand(shape), apart):
                lookups.assert_same(
                    ours(indices, weight, *rest), theirs(indices, weight, *rest), [base], upstream
                )


def test_bags_may_be_absent_or_empty_and_offsets_of_another_type(device):
    weight, indices = lookups.table(9, 4, device), torch.tensor([1, 2, 3], device=device)
    values = torch.ones(3, device=device, requires_grad=True)
    out = sst.embedding_bag(indices, weight, indices[:0], mode="sum", per_sample_weights=values)
    assert out.shape == (0, 4)
    assert not any(gradient.any() for gradient in torch.autograd.grad(out.sum(), [weight, values]))
    assert sst.embedding_bag(indices.new_empty(2, 0), weight).tolist() == [[0] * 4] * 2
    offsets = torch.tensor([0, 0, 2], device=device, dtype=torch.int32)
    out = sst.embedding_bag(indices, weight, offsets, include_last_offset=True)
    lookups.assert_same(out, lookups.exact(torch.stack([0 * weight[0], weight[1:3].mean(0)])), [weight])


@pytest.mark.parametrize(
    ("indices", "offsets", "words"),
    [
        ([1, 9], None, "index 9 "),
        ([1, 1 << 32], None, "index 4294967296 "),
        ([1, -1], [0], "index -1 "),
        ([1, 2], [1], "offset 1 "),
        ([1, 2], [0, 3], "offset 3 "),
        ([1, 2], [0, 2, 1], "offset 1 "),
    ],
)
def test_bad_indices_and_offsets_are_named(device, indices, offsets, words):
    weight, indices = lookups.table(9, 4, device), torch.tensor(indices, device=device)
    with pytest.raises(sparsesmith.BadIndexError, match=words):
        if offsets is None:
            sst.embedding(indices, weight)
        else:
            sst.embedding_bag(indices, weight, torch.tensor(offsets, device=device))
        sst.check(device)
    assert torch.equal(sst.embedding(indices[0], weight), weight[1])


def test_what_is_malformed_is_refused_by_name():
    weight, indices = lookups.table(9, 4, "cpu"), torch.tensor([[1, 2]])
    for words, options in [
        ("per_sample_weights", {"per_sample_weights": torch.ones(1, 2)}),
        ("per_sample_weights", {"per_sample_weights": torch.ones(2), "mode": "sum"}),
        ("mode", {"mode": "median"}),
        ("padding_idx", {"padding_idx": 9}),
        ("offsets", {"offsets": torch.tensor([0])}),
        ("offsets", {"indices": indices[0]}),
        ("offsets", {"indices": indices[0], "offsets": torch.zeros(1)}),
        (
            "include_last_offset",
            {"indices": indices[0], "offsets": indices[0, :0], "include_last_offset": True},
        ),
        ("indices", {"indices": indices.float()}),
    ]:
        with pytest.raises((NotImplementedError, TypeError, ValueError), match=words):
            sst.embedding_bag(**{"indices": indices, "weight": weight, **options})
    for words, rest in [("dense_weight", [weight.T]), ("dense_bias", [weight, weight[0]])]:
        with pytest.raises(ValueError, match=words):
            sst.embedding_linear(indices, weight, *rest)


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.SparseAdam, torch.optim.Adagrad])
def test_modules_load_pytorchs_state_and_train_alike_with_sparse_optimizers(device, name, optimizer):
    theirs, ours = (
        getattr(source, name)(50, 8, padding_idx=3, sparse=True).to(device) for source in (nn, sst)
    )
    ours.load_state_dict(theirs.state_dict())
    batches = [lookups.skewed((6, 4), 50, device) for _ in range(6)]
    for module in (ours, theirs):
        steps = optimizer(module.parameters(), lr=0.01)
        for first, second in zip(batches[::2], batches[1::2], strict=True):
            steps.zero_grad()
            (module(first).square().sum() + module(second).sum()).backward()
            steps.step()
    torch.testing.assert_close(ours.weight, theirs.weight)
    assert type(getattr(sst, name).from_pretrained(theirs.weight.detach())) is getattr(sst, name)


def test_under_autocast_the_layer_has_pytorchs_type(device):
    indices, layer = lookups.skewed(9, 20, device), lookups.table(8, 16, device)
    for dtype in (torch.float32, torch.bfloat16):
        weight = lookups.table(20, 16, device, dtype)
        with torch.autocast(device, torch.bfloat16):
            assert sst.embedding(indices, weight).dtype == dtype
            out = sst.embedding_linear(indices, weight, layer, layer[:, 0])
        assert out.dtype == torch.bfloat16
        lookups.assert_close(out, lookups.embedding_linear(indices, weight, layer, layer[:, 0]))
        assert [g.dtype for g in torch.autograd.grad(out.sum(), [weight, layer])] == [dtype, torch.float32]


def test_deterministic_mode_repeats_its_bits(device, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    weight, layer = lookups.table(50, 32, device), lookups.table(32, 32, device)
    indices = lookups.skewed((300, 20), 50, device)
    torch.use_deterministic_algorithms(True)
    try:
        lookups.assert_same(
            sst.embedding(indices - 1, weight), lookups.embedding(indices - 1, weight), [weight]
        )
        for function, rest in (
            (sst.embedding, ()),
            (sst.embedding_bag, ()),
            (sst.embedding_linear, (layer,)),
        ):
            upstream = torch.randn_like(function(indices, weight, *rest))
            first, *others = (
                torch.autograd.grad(function(indices, weight, *rest), weight, upstream)[0] for _ in range(5)
            )
            assert all(torch.equal(first, other) for other in others)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.gpu
def test_the_layer_keeps_to_pytorchs_float32_precision():
    weight, layer = torch.randn(500, 256, device="cuda"), torch.randn(256, 256, device="cuda")
    indices = lookups.skewed(2048, 500, "cuda")
    for precision, tf32 in (("high", 1), ("highest", 0)):
        torch.set_float32_matmul_precision(precision)
        assert f"tf32={tf32}" in sst.prepare(sst.embedding_linear, indices, weight, layer)[0].problem
    error = sst.embedding_linear(indices, weight, layer).cpu() - lookups.embedding_linear(
        indices, weight, layer
    )
    assert error.abs().max() < 2e-4


@pytest.mark.gpu
def test_a_table_of_more_than_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("needs 16 GB of GPU memory")
    weight = torch.zeros(17_000_000, 128, device="cuda", dtype=torch.bfloat16)
    weight[-300:] = tail = lookups.table(300, 128, "cuda", torch.bfloat16).detach()
    indices, first = lookups.skewed((500, 8), 300, "cuda"), len(weight) - 300
    expected = lookups.embedding_bag(indices, tail.requires_grad_(), mode="sum")
    (answer,) = torch.autograd.grad(expected.sum(), tail)
    table = sst.PreparedTable(weight, indices + first, mode="sum", layout="column_sliced")
    lookups.assert_close(table(indices + first), expected)
    del table
    for sparse in (True, False):
        out = sst.embedding_bag(indices + first, weight.requires_grad_(), mode="sum", sparse=sparse)
        lookups.assert_close(out, expected)
        (gradient,) = torch.autograd.grad(out.sum(), weight)
        lookups.assert_close(
            gradient.index_select(0, torch.arange(first, len(weight), device="cuda")), answer
        )
        assert sparse or gradient[:first].amax() == 0
