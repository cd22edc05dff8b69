"""The transformers as engines' nets use them, beside plain operations in float64."""

import itertools

import oracle
import pytest
import torch

import sparsesmith
import sparsesmith.torch as sst

ACTIVATIONS = [None, "relu", "clipped_relu", "squared_clipped_relu", "pairwise"]


def on_grid(device, *shape):
    return (torch.randint(-4, 5, shape, device=device) / 8).requires_grad_()


def layer(device, positions=70, width=24, virtual_rows=0, head=None, joined=2):
    indices = torch.randint(50, (2, positions, 6), device=device, dtype=torch.int32)
    indices[:, ::3, 4:] = -1
    given = {
        "white_to_move": torch.rand(positions, device=device) < 0.5,
        "white_indices": indices[0],
        "black_indices": indices[1],
        "weight": on_grid(device, 50, width),
        "bias": on_grid(device, width),
    }
    if virtual_rows:
        given["virtual_weight"] = on_grid(device, virtual_rows, width)
    if head:
        given |= {"head_weight": on_grid(device, *head, joined * width), "head_bias": on_grid(device, *head)}
    if head and head[0] > 1:
        given["buckets"] = torch.randint(head[0], (positions,), device=device, dtype=torch.int32)
    return given


def assert_same_passes(given, activation, transform=sst.two_view_transform):
    trained = [tensor for tensor in given.values() if tensor.requires_grad]
    out, expected = (
        transform(**given, activation=activation),
        oracle.two_view_transform(**given, activation=activation),
    )
    upstream = torch.randint_like(out, -2, 3)
    found = [out, *torch.autograd.grad(out, trained, upstream)]
    wanted = [expected.float(), *torch.autograd.grad(expected, trained, upstream.to(expected))]
    assert all(torch.equal(a, b.to(a)) for a, b in zip(found, wanted, strict=True))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("virtual_rows", "head"), [(0, None), (7, None), (0, (1, 1)), (10, (3, 1)), (0, (2, 4))]
)
def test_results_and_gradients_are_exact_on_a_grid(device, activation, virtual_rows, head):
    joined = 1 if activation == "pairwise" else 2
    assert_same_passes(layer(device, virtual_rows=virtual_rows, head=head, joined=joined), activation)


@pytest.mark.parametrize(("positions", "width"), [(0, 8), (1, 2), (300, 518)])
def test_a_head_takes_any_shape(device, positions, width):
    assert_same_passes(layer(device, positions, width, head=(8, 1)), "clipped_relu")


def test_it_compiles_as_one_graph(device):
    compiled = torch.compile(sst.two_view_transform, backend="aot_eager", fullgraph=True)
    assert_same_passes(layer(device, virtual_rows=5, head=(3, 1)), "squared_clipped_relu", compiled)


def test_a_fused_head_is_one_launch_of_each_pass(device):
    given = layer(device, width=16, head=(4, 1))
    choices = sst.prepare(lambda: sst.two_view_transform(**given, activation="screlu"))
    assert [choice.problem.split()[0] for choice in choices] == ["op=double-transformer"] * 2
    assert all("head=4" in choice.problem for choice in choices)


def test_a_bad_bucket_is_a_bad_index(device):
    given = layer(device, head=(3, 1))
    for bad in (-1, 3):
        given["buckets"][17] = bad
        with pytest.raises(sparsesmith.BadIndexError, match=f"bucket {bad} is out of range: the head has 3"):
            sst.two_view_transform(**given)
            sst.check(device)


def test_each_wrong_argument_is_named():
    good = layer("cpu", virtual_rows=5, head=(3, 1))
    names = ("white_to_move", "black_indices", "bias", "virtual_weight", "head_bias", "buckets")
    for name, change in itertools.product(names, (torch.Tensor.double, lambda t: t[..., 1:], lambda t: 3)):
        with pytest.raises((TypeError, ValueError), match=name):
            sst.two_view_transform(**good | {name: change(good[name])})
    for changes, words in [
        ({"buckets": None}, "need `buckets`"),
        ({"head_weight": None}, "need head_weight"),
        ({"activation": "gelu"}, "'pairwise'"),
    ]:
        with pytest.raises(ValueError, match=words):
            sst.two_view_transform(**good | changes)


@pytest.mark.parametrize("change", ["none", "hook", "activation", "subclass"])
def test_the_module_gives_what_calling_its_head_would(device, change):
    class Doubled(sst.BucketedLinear):
        def forward(self, rows, buckets):
            return 2 * super().forward(rows, buckets)

    given, table = layer(device, head=(3, 1)), sst.DoubleFeatureTransformer(50, 24, 5).to(device)
    kind, activation = (
        Doubled if change == "subclass" else sst.BucketedLinear,
        "relu" if change == "activation" else None,
    )
    head = kind(48, 1, 3, device=device, activation=activation)
    if change == "hook":
        head.register_forward_hook(lambda module, inputs, out: -out)
    views = (given["white_to_move"], given["white_indices"], given["black_indices"], "crelu")
    torch.testing.assert_close(
        table.joined(*views, head, given["buckets"]), head(table.joined(*views), given["buckets"])
    )
