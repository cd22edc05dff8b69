"""Seeded lookups of every kind, and PyTorch's answers to them in float64 on the CPU."""

import oracle
import torch
from torch.nn import functional

DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def table(inputs, width, device, dtype=torch.float32):
    return oracle.on_grid(inputs, width, device=device).to(dtype).requires_grad_()


def skewed(shape, inputs, device="cpu", dtype=torch.int64):
    return (torch.rand(shape) ** 3 * inputs).to(device, dtype)


def bags(choose, inputs, device):
    """The arguments of embedding_bag but the table, drawn with the random.Random `choose`."""
    dtype = choose.choice([torch.int32, torch.int64])
    options = {"mode": choose.choice(["sum", "mean"]), "padding_idx": choose.choice([None, 0, -1])}
    count, length = choose.choice([1, 7, 130]), choose.choice([1, 3, 40])
    if choose.random() < 0.4:
        options["indices"] = skewed((count, length), inputs, device, dtype)
    else:
        ends = functional.pad(torch.randint(2 * length, (count,)).cumsum(0), (1, 0))
        options["include_last_offset"] = choose.random() < 0.5
        options["offsets"] = (ends if options["include_last_offset"] else ends[:-1]).to(device, dtype)
        options["indices"] = skewed(int(ends[-1]), inputs, device, dtype)
    if options["mode"] == "sum" and choose.random() < 0.7:
        weights = oracle.on_grid(*options["indices"].shape, device=device)
        options["per_sample_weights"] = weights.requires_grad_(choose.random() < 0.7)
    return options


def exact(value):
    if not isinstance(value, torch.Tensor):
        return value
    return value.cpu().double() if value.is_floating_point() else value.cpu()


def embedding(indices, weight, padding_idx=None):
    rows = functional.embedding(exact(indices).clamp(min=0), exact(weight), padding_idx)
    return rows * (exact(indices) >= 0).unsqueeze(-1)


def embedding_bag(indices, weight, offsets=None, **options):
    options = {name: exact(value) for name, value in options.items()}
    return functional.embedding_bag(exact(indices), exact(weight), exact(offsets), **options)


def embedding_linear(indices, weight, dense_weight, dense_bias=None):
    return functional.linear(embedding(indices, weight), exact(dense_weight), exact(dense_bias))


def assert_close(actual, expected):
    """Within float32 summation and, for a 16-bit result, one rounding on each side."""
    assert actual.shape == expected.shape
    rounding = max(2e-6, torch.finfo(actual.dtype).eps)
    torch.testing.assert_close(exact(actual.to_dense()), exact(expected), atol=2e-5, rtol=rounding)


def assert_same(out, expected, inputs, upstream=None):
    """Compares the output, and the gradients of those inputs that want one. Gives the gradients."""
    assert_close(out, expected)
    trained = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
    assert out.requires_grad == bool(trained)
    if not trained:
        return ()
    if upstream is None:
        upstream = torch.randint(-1, 2, out.shape).to(out)
    gradients = torch.autograd.grad(out, trained, upstream)
    for gradient, answer in zip(
        gradients, torch.autograd.grad(expected, trained, exact(upstream)), strict=True
    ):
        assert_close(gradient, answer)
    return gradients
