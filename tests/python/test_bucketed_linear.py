import itertools
from unittest import mock

import oracle
import pytest
import torch

import sparsesmith
import sparsesmith.torch as sst
from sparsesmith.torch._dense import bucket_groups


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


@pytest.mark.parametrize("activation", ["relu", "clipped_relu", "squared_clipped_relu"])
def test_an_activation_has_no_gradient_at_its_bounds(activation, device):
    x, buckets, weight, bias = layer(200, 6, 12, 3, device)
    trained = [t.requires_grad_() for t in (x, weight, bias)]
    out = sst.bucketed_linear(x, buckets, weight, bias, activation=activation, max_activation=0.75)
    sums, top = sst.bucketed_linear(x, buckets, weight, bias), torch.inf if activation == "relu" else 0.75
    assert (sums == 0).any() and (sums == 0.75).any()
    clipped = torch.where((sums > 0) & (sums < top), sums, sums.detach().clamp(0, top))
    expected, upstream = clipped ** (1 + activation.startswith("squared")), torch.randint_like(out, -2, 3)
    found, wanted = ([y, *torch.autograd.grad(y, trained, upstream)] for y in (out, expected))
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def test_layers_share_groups_that_a_later_change_of_the_buckets_cannot_spoil(device):
    x, buckets, weight, bias = layer(300, 8, 8, 5, device)
    trained = [t.requires_grad_() for t in (x, weight, bias)]

    def passes(chosen):
        out = sst.bucketed_linear(sst.bucketed_linear(x, chosen, weight, bias), chosen, weight, bias)
        return out, torch.autograd.grad(out.sum(), trained)

    expected, groups = passes(buckets), sst.group_buckets(buckets, 5)
    buckets.zero_()
    torch.testing.assert_close(passes(groups), expected, rtol=0, atol=0)
    with pytest.raises(ValueError, match="not made for 300 rows and 5 buckets"):
        passes(sst.group_buckets(buckets, 6))


def test_compiled_layers_group_their_rows_once(device):
    x, buckets, weight, bias = layer(30, 8, 8, 5, device)

    @torch.compile(backend="aot_eager_decomp_partition", fullgraph=True)
    def net(weight):
        return sst.bucketed_linear(
            sst.bucketed_linear(x, buckets.flatten(), weight), buckets.flatten(), weight, bias
        )

    net(weight.requires_grad_()).sum().backward()
    with mock.patch.object(bucket_groups._groups, "run", wraps=bucket_groups._groups.run) as run:
        net(weight).sum().backward()
    assert run.call_count == 1
