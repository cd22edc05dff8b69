import oracle
import pytest
import torch

import sparsesmith
import sparsesmith.torch as sst

TOP = 255 / 256


@pytest.mark.parametrize("l1", [32, 1024, 1536, 2048, 2062, 3072])
def test_values_and_gradients_at_each_width(device, l1):
    weight, bias = oracle.table(60, l1 + 8, device)
    inputs = (*oracle.positions(5, 32, 60, device=device), weight, bias, TOP, l1)
    oracle.assert_same(
        sst.double_feature_transform(*inputs), oracle.double_feature_transform(*inputs), [weight, bias]
    )


@pytest.mark.parametrize("backend", ["auto", "fused", "sparse", "torch"])
@pytest.mark.parametrize("passes", [False, True])
def test_the_gradient_at_the_bounds_is_zero_unless_it_is_asked_for(device, backend, passes):
    # The first half's sums are 0, the maximum and 0.25; each is multiplied by 0.5.
    weight = torch.tensor([[0, TOP, 0.25, 0.5, 0.5, 0.5, 7]], device=device, requires_grad=True)
    ones, first = torch.ones(1, 1, device=device), torch.zeros(1, 1, dtype=torch.int32, device=device)
    l0, white_psqt, _ = sst.double_feature_transform(
        ones,
        0 * ones,
        first,
        first - 1,
        first[0].long(),
        weight,
        None,
        TOP,
        6,
        backend,
        gradient_at_bounds=passes,
    )
    l0.sum().backward()
    assert l0.tolist() == [[0, TOP / 2, 0.125, 0, 0, 0]]
    assert white_psqt.item() == 7
    assert weight.grad.tolist() == [[0.5 * passes, 0.5 * passes, 0.5, 0, TOP, 0.25, 0]]


@pytest.mark.parametrize("l1", [32, 1024, 2062])
def test_both_transformers_pass_the_gradient_at_the_bounds_on_request(device, l1):
    weight = (torch.randint(-1, 3, (60, l1 + 8)) / 4).to(device).requires_grad_()
    positions = oracle.positions(200, 4, 60, device=device)

    def results(function, table, *backend):
        return function(*positions, table, None, 0.5, l1, *backend, gradient_at_bounds=True)

    for ours in (
        results(sst.double_feature_transform, weight),
        results(sst.composed_feature_transform, [weight]),
    ):
        oracle.assert_same(ours, results(sst.double_feature_transform, weight, "torch"), [weight])


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_general_mixes_of_the_two_sides(device, backend):
    weight, bias = oracle.table(20, 19, device)
    _, _, *indices = oracle.positions(300, 6, 20, psqt=3, device=device)
    us, them = (torch.randint(-4, 5, (300, 1)).to(device) / 4 for _ in range(2))
    inputs = (us, them, *indices, weight, bias, 0.5, 16)
    oracle.assert_same(
        sst.double_feature_transform(*inputs, backend),
        oracle.double_feature_transform(*inputs),
        [weight, bias],
    )


@pytest.mark.parametrize("used", [0, 1, 2])
def test_unused_outputs_and_backward_twice(device, used):
    weight, bias = oracle.table(60, 40, device)
    inputs = (*oracle.positions(5, 32, 60, device=device), weight, bias, TOP, 32)
    loss = sst.double_feature_transform(*inputs)[used].sum()
    loss.backward(retain_graph=True)
    loss.backward()
    answers = torch.autograd.grad(oracle.double_feature_transform(*inputs)[used].sum(), [weight, bias])
    oracle.assert_close(weight.grad, 2 * answers[0])
    oracle.assert_close(bias.grad, 2 * answers[1])


def test_an_empty_batch(device):
    weight, bias = oracle.table(60, 40, device)
    l0, _, _ = sst.double_feature_transform(
        *oracle.positions(0, 32, 60, device=device), weight, bias, TOP, 32
    )
    l0.sum().backward()
    assert l0.shape == (0, 32)
    assert not weight.grad.any()


def test_nothing_is_saved_when_no_gradient_is_wanted(device):
    class SavedSizes(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            outputs = op(*args, **(kwargs or {}))
            if op is torch.ops.sparsesmith.double_transformer.default:
                sizes.append(outputs[3].numel())
            return outputs

    sizes = []
    weight, bias = oracle.table(60, 40, device)
    inputs = (*oracle.positions(5, 32, 60, device=device), weight, bias, TOP, 32)
    with SavedSizes():
        training = sst.double_feature_transform(*inputs)
        with torch.no_grad():
            inference = sst.double_feature_transform(*inputs)
    assert sizes[0] > 0
    assert sizes[1] == 0
    assert torch.equal(training[0], inference[0])


def test_a_bad_psqt_index_is_named(device):
    weight, bias = oracle.table(60, 40, device)
    *inputs, psqt = oracle.positions(5, 32, 60, device=device)
    with pytest.raises(sparsesmith.BadIndexError, match="PSQT index 8"):
        sst.double_feature_transform(*inputs, psqt.fill_(8), weight, bias, TOP, 32)
        sst.check(device)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("us", torch.zeros(4, 1)),
        ("them", torch.zeros(5, 1, dtype=torch.float64)),
        ("black_indices", torch.zeros(5, 31, dtype=torch.int32)),
        ("psqt_indices", torch.zeros(5, dtype=torch.int32)),
        ("bias", torch.zeros(32)),
        ("l1_size", 31),
        ("l1_size", 40),
        ("backend", "triton"),
    ],
)
def test_a_wrong_argument_is_named(name, value):
    names = ("us", "them", "white_indices", "black_indices", "psqt_indices", "weight", "bias")
    arguments = dict(zip(names, (*oracle.positions(5, 32, 60), *oracle.table(60, 40)), strict=True))
    with pytest.raises((TypeError, ValueError), match=f"^{name} "):
        sst.double_feature_transform(**{**arguments, "max_ft_activation": TOP, "l1_size": 32, name: value})


def test_off_the_grid_it_rounds_as_plain_pytorch_does(device):
    weight, bias = torch.randn(100, 264, device=device), torch.randn(264, device=device)
    _, _, *indices = oracle.positions(16, 32, 100, device=device)
    inputs = (*torch.randn(2, 16, 1, device=device), *indices, weight, bias, 127.0, 256)
    ours, plain = sst.double_feature_transform(*inputs), sst.double_feature_transform(*inputs, "torch")
    torch.testing.assert_close(ours, plain, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("numbers", [(128, 1e-5), (None, 0, 0.5), (10, 0.5, 1.25)], ids=str)
def test_l0_is_rounded_and_scaled_and_its_gradient_passes_through(numbers, backend, device):
    table, rounding = oracle.table(60, 72, device), sst.OutputRounding(*numbers)
    given = (*oracle.positions(33, 12, 60, device=device), *table, 1.0, 64)
    found = sst.double_feature_transform(*given, backend, l0_rounding=rounding)
    oracle.assert_same(found, oracle.double_feature_transform(*given, rounding), table)


@pytest.mark.parametrize("wrong", [{"steps": 0}, {"offset": -1}, {"scale": -2}, {"scale": 0}], ids=str)
def test_a_bad_rounding_is_named(wrong):
    given = (*oracle.positions(3, 4, 60), *oracle.table(60, 72), 1.0, 64)
    with pytest.raises(ValueError, match=f"l0_rounding.{next(iter(wrong))}"):
        sst.double_feature_transform(*given, l0_rounding=sst.OutputRounding(**wrong))


def test_the_op_still_takes_its_released_arguments():
    table, positions = oracle.table(60, 72), oracle.positions(3, 4, 60)
    found = torch.ops.sparsesmith.double_transformer(*positions, *table, 1.0, 64, False, True)[:3]
    oracle.assert_same(found, oracle.double_feature_transform(*positions, *table, 1.0, 64), table)
