import oracle
import pytest
import torch

import sparsesmith.torch as sst

SCALES = {"weight_scale": 256, "psqt_scale": 9600, "bias_scale": 128}


def make_layer(device, l1=32, fineness=4):
    """With a fineness of 4, a quarter of the weights are ties."""

    def parameter(*shape):
        return (oracle.on_grid(*shape, device=device) / fineness).requires_grad_()

    width = l1 + 8
    return (
        [parameter(rows, width) for rows in (20, 3, 37)],
        [None, None, parameter(8, width)],
        parameter(width),
    )


def check(transform, device, layer, scales, batch=40, l1=32):
    weights, virtual, bias = layer
    inputs = (*oracle.positions(batch, 12, 60, device=device), weights, bias, 1.0, l1)
    oracle.assert_same(
        transform(*inputs, virtual_weights=virtual, **scales),
        oracle.composed_feature_transform(*inputs, virtual_weights=virtual, **scales),
        [p for p in (*weights, *virtual, bias) if p is not None],
    )


@pytest.mark.parametrize("l1", [32, 6, 272])
@pytest.mark.parametrize("scales", [SCALES, {}], ids=["rounded", "plain"])
def test_matches_float64(device, scales, l1):
    check(sst.composed_feature_transform, device, make_layer(device, l1, 4 if scales else 1), scales, l1=l1)


def test_no_bias_and_no_positions(device):
    weights, virtual, bias = make_layer(device)
    check(sst.composed_feature_transform, device, (weights, virtual, None), SCALES)
    check(sst.composed_feature_transform, device, (weights, virtual, bias), SCALES, batch=0)


def test_weights_beyond_sixteen_bits_stay_right(device):
    weights, virtual, bias = layer = make_layer(device)
    with torch.no_grad():
        weights[0][3, :16], weights[2][5, :16] = 200.25, -200
        virtual[2][1, 20] = 128
    check(sst.composed_feature_transform, device, layer, SCALES, batch=300)

    white = torch.tensor([[3, 28], [4, -1]], dtype=torch.int32, device=device)
    side, bucket = torch.ones(2, device=device), torch.zeros(2, dtype=torch.int64, device=device)
    with torch.no_grad():
        weights[0][4, 7] = float("nan")
    l0 = sst.composed_feature_transform(
        side, 0 * side, white, white, bucket, weights, bias, 1.0, 32, **SCALES
    )[0]
    assert l0.isnan().nonzero().tolist() == [[1, 7], [1, 23]]


@pytest.mark.parametrize(
    "options",
    [{"backend": "inductor"}, {"backend": "aot_eager", "dynamic": True}],
    ids=["inductor", "dynamic"],
)
def test_compiles_whole(device, options):
    check(
        torch.compile(sst.composed_feature_transform, fullgraph=True, **options),
        device,
        make_layer(device),
        SCALES,
    )


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"weights": []}, "weights must be a list"),
        ({"weights": [torch.zeros(20, 40)] * 5}, "1 to 4 tables"),
        ({"virtual_weights": [None]}, "virtual_weights must be a list"),
        ({"virtual_weights": [None, None, torch.zeros(8, 41)]}, r"virtual_weights\[2\]"),
        ({"virtual_weights": [None, torch.zeros(4, 40), None]}, "virtual rows is 4"),
        ({"virtual_weights": [None, torch.zeros(0, 40), None]}, "has no rows"),
        ({"weights": [torch.zeros(20, 40).half()] * 3}, r"weights\[0\] must be torch.float32"),
        ({"weight_scale": -1}, "weight_scale is -1"),
    ],
)
def test_bad_arguments_are_named(change, complaint):
    weights, virtual, bias = make_layer("cpu")
    given = {
        "weights": weights,
        "virtual_weights": virtual,
        "bias": bias,
        "max_ft_activation": 1.0,
        "l1_size": 32,
    }
    with pytest.raises((TypeError, ValueError), match=complaint):
        sst.composed_feature_transform(*oracle.positions(5, 12, 60), **{**given, **change})
