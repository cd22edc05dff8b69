import oracle
import pytest

import sparsesmith.torch as sst


@pytest.mark.parametrize("kind", [sst.FeatureTransformer, sst.DoubleFeatureTransformer])
def test_parameters_are_those_of_old_checkpoints(kind):
    module = kind(400, 300)
    assert {name: tuple(p.shape) for name, p in module.state_dict().items()} == {
        "weight": (400, 300),
        "bias": (300,),
    }
    for parameter in module.parameters():
        assert 0.045 < -parameter.min() <= 0.05
        assert 0.045 < parameter.max() <= 0.05


def test_one_view(device):
    module = sst.FeatureTransformer(30, 12).to(device)
    indices, values = oracle.ragged_indices(9, 5, 30, device), oracle.on_grid(9, 5, device=device)
    parameters = list(module.parameters())
    for out in (module(indices, values), sst.SparseLinearFunction.apply(indices, values, *parameters)):
        oracle.assert_same(out, oracle.sparse_linear(indices, *parameters, values=values), parameters)


@pytest.mark.parametrize("used", [slice(0, 2), slice(0, 1), slice(1, 2)])
def test_two_views_share_one_gradient(device, used):
    module = sst.DoubleFeatureTransformer(30, 12).to(device)
    first, second = oracle.ragged_indices(9, 5, 30, device), oracle.ragged_indices(9, 5, 30, device)
    values = oracle.on_grid(9, 5, device=device)
    parameters = list(module.parameters())
    outputs = module(first, values, second, None)
    assert outputs[0].grad_fn is outputs[1].grad_fn
    expected = (
        oracle.sparse_linear(first, *parameters, values=values),
        oracle.sparse_linear(second, *parameters),
    )
    oracle.assert_same(outputs[used], expected[used], parameters)


def test_virtual_rows_start_at_zero_train_and_fold_into_the_real_ones(device):
    module = sst.FeatureTransformer(30, 12, num_virtual_inputs=8).to(device)
    assert module.virtual_weight.shape == (8, 12) and not module.virtual_weight.any()
    module.virtual_weight.data = oracle.on_grid(8, 12, device=device)
    indices = oracle.ragged_indices(9, 5, 30, device)
    expected = oracle.sparse_linear(indices, module.weight, module.bias) + oracle.sparse_linear(
        indices.where(indices < 0, indices % 8), module.virtual_weight
    )
    before = module(indices)
    oracle.assert_same(before, expected, list(module.parameters()))
    module.coalesce()
    assert not module.virtual_weight.any()
    assert module(indices).equal(before)
    assert sst.sparse_linear(indices, module.weight, module.bias).equal(before)
