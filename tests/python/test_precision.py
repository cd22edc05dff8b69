"""16-bit tables, autocast, and equal bits from run to run."""

import oracle
import pytest
import torch

import sparsesmith.torch as sst
from sparsesmith import _native

NARROW = [torch.float16, torch.bfloat16]


def assert_rounded_once(outputs, expected, parameters):
    """Float32 sums of these inputs are all but exact, so each result is the answer, rounded to its type."""
    upstream = [oracle.on_grid(*output.shape, device=output.device) for output in outputs]
    wide = [parameter.detach().double().requires_grad_() for parameter in parameters]
    answers = expected(*wide)
    results = [
        *outputs,
        *torch.autograd.grad(outputs, parameters, [u.to(outputs[0].dtype) for u in upstream]),
    ]
    answers = [*answers, *torch.autograd.grad(answers, wide, [u.double() for u in upstream])]
    for result, answer in zip(results, answers, strict=True):
        assert result.dtype == parameters[0].dtype
        torch.testing.assert_close(result.double(), answer, rtol=torch.finfo(result.dtype).eps / 2, atol=2e-5)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("width", [40, 33])
def test_sixteen_bit_tables_are_summed_in_float32(device, dtype, width):
    parameters = [p.detach().to(dtype).requires_grad_() for p in oracle.table(60, width, device)]
    indices = oracle.ragged_indices(700, 30, 60, device)
    options = {"values": oracle.on_grid(700, 30, device=device).to(dtype), "activation": "clipped_relu"}
    assert_rounded_once(
        [sst.sparse_linear(indices, *parameters, **options)],
        lambda *wide: [oracle.sparse_linear(indices, *wide, **options)],
        parameters,
    )


@pytest.mark.gpu
def test_a_workspace_of_only_the_released_bound_gives_the_same_results(monkeypatch):
    bound, launch, wanted = 16 * (2048 * 16 + 4000) + 4096, _native.Operation.launch, []

    def launch_within_bound(operation, direction, args):
        wanted.append(args.workspace_bytes)
        args.workspace_bytes = min(args.workspace_bytes, bound)
        assert launch(operation, direction, args)
        return True

    monkeypatch.setattr(_native.Operation, "launch", launch_within_bound)
    parameters = [p.detach().bfloat16().requires_grad_() for p in oracle.table(4000, 256, "cuda")]
    indices = oracle.ragged_indices(2048, 16, 4000, "cuda")
    assert_rounded_once(
        [sst.sparse_linear(indices, *parameters)],
        lambda *wide: [oracle.sparse_linear(indices, *wide)],
        parameters,
    )
    assert wanted[-1] > bound


@pytest.mark.parametrize("dtype", NARROW)
def test_the_double_transformer_takes_sixteen_bits(device, dtype):
    parameters = [p.detach().to(dtype).requires_grad_() for p in oracle.table(60, 40, device)]
    batch = oracle.positions(300, 12, 60, device=device)
    assert_rounded_once(
        sst.double_feature_transform(
            batch[0].to(dtype), batch[1].to(dtype), *batch[2:], *parameters, 1.0, 32
        ),
        lambda *wide: oracle.double_feature_transform(*batch, *wide, 1.0, 32),
        parameters,
    )


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_leaves_the_table_its_type(device, dtype, compiled):
    weight, bias = oracle.table(60, 40, device)
    indices, values = oracle.ragged_indices(50, 12, 60, device), oracle.on_grid(50, 12, device=device)
    dense = oracle.on_grid(3, 40, device=device)

    def net(layer):
        with torch.autocast(device, torch.bfloat16):
            hidden = layer(indices, weight.to(dtype), bias, values=values.bfloat16())
            return hidden, torch.nn.functional.linear(hidden.to(dtype), dense).float().sum()

    hidden, loss = (torch.compile(net, fullgraph=True, backend="aot_eager") if compiled else net)(
        sst.sparse_linear
    )
    exact, exact_loss = net(oracle.sparse_linear)
    assert hidden.dtype == dtype
    assert torch.equal(hidden, exact.to(dtype))
    for gradient, answer in zip(
        *(torch.autograd.grad(x, [weight, bias]) for x in (loss, exact_loss)), strict=True
    ):
        assert gradient.dtype == torch.float32
        torch.testing.assert_close(gradient, answer, rtol=torch.finfo(dtype).eps, atol=2e-5)


def test_a_bias_of_another_type_is_refused_outside_autocast():
    weight, bias = oracle.table(60, 40)
    with pytest.raises(TypeError, match=r"bias must be torch\.float16"):
        sst.sparse_linear(oracle.ragged_indices(5, 3, 60), weight.half(), bias)


DIGESTS = """
    import hashlib, sys, oracle, torch, sparsesmith.torch as sst

    device, by_flag = sys.argv[1], sys.argv[2] == "flag"
    torch.manual_seed(0)
    batch = 16384 if device == "cuda" else 200
    us, them, white, black, psqt = oracle.positions(batch, 40, 5000, device=device)
    white[:, :3] = black[:, 0] = 7  # One very hot row.
    weight, bias = (p.detach().div(3).requires_grad_() for p in oracle.table(5000, 264, device))
    upstream = [torch.randn(batch, columns).to(device) for columns in (256, 1, 1, 264)]
    torch.use_deterministic_algorithms(by_flag)
    options = {} if by_flag else {"deterministic": True}

    def digest():
        fused = sst.double_feature_transform(us, them, white, black, psqt, weight, bias, 1.0, 256, **options)
        outputs = (*fused, sst.sparse_linear(white, weight, bias, **options))
        results = (*outputs, *torch.autograd.grad(outputs, [weight, bias], upstream))
        return hashlib.sha256(b"".join(x.detach().cpu().numpy().tobytes() for x in results)).hexdigest()

    print(*{digest() for _ in range(20)})
    assert all("deterministic=1" in choice.problem for choice in sst.explain())
"""


def test_deterministic_gradients_have_equal_bits_in_every_run_and_process(scripts, device):
    by_flag, by_request = (scripts.run_source(DIGESTS, device, way).stdout for way in ("flag", "request"))
    assert len(by_flag.split()) == 1
    assert by_flag == by_request
