import itertools

import oracle
import pytest
import torch

import sparsesmith
import sparsesmith.torch as sst


def layer(rows, inputs, outputs, count, device, dtype=torch.float32):
    shapes = (rows, inputs), (count, outputs, inputs), (count, outputs)
    x, weight, bias = (torch.randint(-4, 5, shape, device=device).to(dtype) / 4 for shape in shapes)
    return x, torch.randint(count, (rows,), device=device) // 2 * 2, weight, bias


@pytest.mark.parametrize(
    "shape", [(300, 1024, 32, 8), (1000, 30, 31, 8), (77, 128, 1, 3), (0, 4, 4, 2), (9, 5, 70, 40)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_and_gradients_are_exact_on_a_grid(shape, dtype, device):
    x, buckets, weight, bias = layer(*shape, device, dtype)
    ours = [t.requires_grad_() for t in (x, weight, bias)]
    theirs = [t.detach().double().requires_grad_() for t in ours]
    out = sst.bucketed_linear(x, buckets.int(), weight, bias)
    expected = oracle.bucketed_linear(theirs[0], buckets, *theirs[1:])
    upstream = torch.randint_like(out, -2, 3)
    found = [out, *torch.autograd.grad(out, ours, upstream)]
    wanted = [expected, *torch.autograd.grad(expected, theirs, upstream.to(expected))]
    assert all(torch.equal(a, b.to(a)) for a, b in zip(found, wanted, strict=True))


def test_a_bad_bucket_is_a_bad_index(device):
    x, buckets, weight, bias = layer(50, 8, 4, 3, device)
    for bad in (-1, 3, 1 << 40):
        buckets[17] = bad
        with pytest.raises(sparsesmith.BadIndexError, match=f"bucket {bad} is out of range: the layer has 3"):
            sst.bucketed_linear(x, buckets, weight, bias)
            sst.check(device)


def test_each_wrong_argument_is_named():
    good = dict(zip(("input", "buckets", "weight", "bias"), layer(5, 8, 4, 3, "cpu"), strict=True))
    for name, change in itertools.product(
        ("input", "buckets", "bias"), (torch.Tensor.double, lambda t: t[..., 1:])
    ):
        with pytest.raises((TypeError, ValueError), match=name):
            sst.bucketed_linear(**{**good, name: change(good[name])})
    with pytest.raises(ValueError, match=r"weight must be \[buckets"):
        sst.bucketed_linear(**{**good, "weight": good["weight"][0]})


def test_the_module_trains_under_autocast_and_compiles(device):
    module = sst.BucketedLinear(16, 4, 3, device=device)
    assert {key: tuple(t.shape) for key, t in module.state_dict().items()} == {
        "weight": (3, 4, 16),
        "bias": (3, 4),
    }
    assert 0.2 < module.weight.abs().max() <= 0.25
    x, buckets, *_ = layer(40, 16, 4, 3, device)
    with torch.autocast(device, torch.bfloat16):
        out = torch.compile(module, backend="aot_eager", fullgraph=True)(x, buckets[:, None])
    assert out.dtype is torch.bfloat16
    torch.testing.assert_close(out.float(), module(x, buckets), atol=0.02, rtol=0.02)
    out.sum().backward()
    assert module.bias.grad[:, 0].tolist() == buckets.bincount(minlength=3).tolist()
    assert sst.BucketedLinear(16, 4, 3, bias=False, device=device)(0 * x, buckets).count_nonzero() == 0
