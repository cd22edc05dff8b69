import math

import oracle
import pytest
import torch

import sparsesmith
import sparsesmith.torch as sst


@pytest.mark.parametrize(
    ("activation", "dtype", "width", "has_values", "has_bias"),
    [
        (None, torch.int32, 136, False, True),
        ("relu", torch.int64, 33, True, False),
        ("clipped_relu", torch.int32, 1, False, True),
        ("squared_clipped_relu", torch.int64, 520, True, True),
    ],
)
def test_matches_float64(device, activation, dtype, width, has_values, has_bias):
    weight, bias = oracle.table(50, width, device)
    bias = bias if has_bias else None
    indices = oracle.ragged_indices(70, 9, 50, device, dtype)
    values = torch.randint(-4, 5, indices.shape).to(device) / 4 if has_values else None
    options = {"values": values, "activation": activation, "max_activation": 0.75}
    oracle.assert_same(
        sst.sparse_linear(indices, weight, bias, **options),
        oracle.sparse_linear(indices, weight, bias, **options),
        [weight, bias] if has_bias else [weight],
    )


def test_a_negative_index_ends_its_row_and_repeats_count(device):
    weight = torch.eye(8, device=device, requires_grad=True)
    out = sst.sparse_linear(torch.tensor([[3, -1, 7, 7], [2, 2, -1, 0]], device=device), weight)
    out.sum().backward()
    assert out.tolist() == [[0, 0, 0, 1, 0, 0, 0, 0], [0, 0, 2, 0, 0, 0, 0, 0]]
    assert weight.grad[:, 0].tolist() == [0, 0, 2, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
def test_no_indices_give_the_bias(device, shape):
    weight, bias = oracle.table(5, 8, device)
    out = sst.sparse_linear(torch.zeros(shape, dtype=torch.int32, device=device), weight, bias)
    out.sum().backward()
    assert torch.equal(out, bias.expand(shape[0], 8))
    assert not weight.grad.any()
    assert bias.grad.tolist() == [shape[0]] * 8


def test_nan_and_infinity_reach_only_the_rows_that_use_them(device):
    weight = torch.tensor([[math.nan], [math.inf], [1.0]], device=device, requires_grad=True)
    out = sst.sparse_linear(torch.tensor([[0, 2], [1, 2], [2, -1]], device=device), weight, activation="relu")
    out.backward(torch.tensor([[1.0], [math.inf], [1.0]], device=device))
    assert math.isnan(out[0].item())
    assert out[1:, 0].tolist() == [math.inf, 1]
    assert weight.grad[:, 0].tolist() == [1, math.inf, math.inf]


def test_views_into_larger_tensors(device):
    storage, bias_storage = oracle.table(40, 50, device)
    indices = oracle.ragged_indices(20, 12, 30, device)[::2, 1:7]
    for view in (lambda: storage[5:35, 1:33], lambda: storage[:30, :32], lambda: storage.t()[:30, :32]):
        oracle.assert_same(
            sst.sparse_linear(indices, view(), bias_storage[3:35])[:, 1:],
            oracle.sparse_linear(indices, view(), bias_storage[3:35])[:, 1:],
            [storage, bias_storage],
        )


def test_sum_gives_a_gradient_of_stride_zero_and_backward_can_run_twice(device):
    weight, bias = oracle.table(30, 16, device)
    indices = oracle.ragged_indices(10, 6, 30, device)
    loss = sst.sparse_linear(indices, weight, bias, activation="clipped_relu").sum()
    loss.backward(retain_graph=True)
    loss.backward()
    (once,) = torch.autograd.grad(
        oracle.sparse_linear(indices, weight, bias, activation="clipped_relu").sum(), weight
    )
    oracle.assert_close(weight.grad, 2 * once)


def test_indices_changed_before_backward_are_noticed(device):
    weight, _ = oracle.table(30, 16, device)
    indices = oracle.ragged_indices(10, 6, 30, device)
    out = sst.sparse_linear(indices, weight)
    indices.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_bad_index_is_named_and_the_next_call_works(device):
    weight, _ = oracle.table(30, 16, device)
    with pytest.raises(sparsesmith.BadIndexError, match=r"index 30 .* 30 rows"):
        sst.sparse_linear(torch.tensor([[1, 30]], device=device), weight)
        sst.check(device)
    assert torch.equal(sst.sparse_linear(torch.tensor([[1, -1]], device=device), weight), weight[1:2])


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("indices", torch.zeros(2, 3), TypeError),
        ("indices", torch.zeros(6, dtype=torch.int32), ValueError),
        ("indices", [[1, 2, 3]], TypeError),
        ("indices", torch.zeros(2, 3, dtype=torch.int32, device="meta"), ValueError),
        ("weight", torch.zeros(5, 4, dtype=torch.float64), TypeError),
        ("weight", torch.zeros(5), ValueError),
        ("bias", torch.zeros(5), ValueError),
        ("values", torch.zeros(2, 4), ValueError),
        ("values", torch.zeros(2, 3, requires_grad=True), NotImplementedError),
        ("activation", "gelu", ValueError),
        ("max_activation", 0.0, ValueError),
        ("max_activation", math.nan, ValueError),
    ],
)
def test_a_wrong_argument_is_named(name, value, error):
    arguments = {"indices": torch.zeros(2, 3, dtype=torch.int32), "weight": torch.zeros(5, 4), name: value}
    with pytest.raises(error, match=f"^{name} "):
        sst.sparse_linear(**arguments)


@pytest.mark.gpu
def test_cpu_indices_with_a_gpu_table_are_named():
    with pytest.raises(ValueError, match="indices is on cpu, but the table is on cuda"):
        sst.sparse_linear(torch.zeros(2, 3, dtype=torch.int32), torch.zeros(5, 4, device="cuda"))


def test_a_second_derivative_is_refused():
    weight, _ = oracle.table(30, 16)
    loss = sst.sparse_linear(oracle.ragged_indices(4, 3, 30), weight).square().sum()
    (gradient,) = torch.autograd.grad(loss, weight, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        gradient.sum().backward()
