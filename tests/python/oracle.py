"""Inputs on a coarse grid, where float32 sums are exact, and float64 answers from the definitions."""

import torch


def on_grid(*shape, bound=0.5, device="cpu"):
    steps = int(bound * 256)
    return (torch.randint(-steps, steps + 1, shape) / 256).to(device)


def table(inputs, width, device="cpu"):
    return on_grid(inputs, width, device=device).requires_grad_(), on_grid(
        width, device=device
    ).requires_grad_()


def ragged_indices(rows, max_active, inputs, device="cpu", dtype=torch.int32):
    """After a row's first -1 come stale indices that look valid."""
    indices = torch.randint(inputs, (rows, max_active), dtype=dtype)
    return indices.masked_fill(torch.arange(max_active) == torch.randint(max_active + 1, (rows, 1)), -1).to(
        device
    )


def positions(batch, max_active, inputs, psqt=8, device="cpu"):
    us = torch.tensor([0.0, 1.0, 0.25, -0.5])[torch.randint(4, (batch, 1))].to(device)
    views = [ragged_indices(batch, max_active, inputs, device) for _ in range(2)]
    return us, 1 - us, *views, torch.randint(psqt, (batch,)).to(device)


def clip(x, top):
    inside = (x > 0) & (x < top)
    return x.detach().clamp(0, top) + (x - x.detach()) * inside


def activated(out, activation, max_activation=1.0):
    if activation is None:
        return out
    if activation == "pairwise":
        return torch.mul(*clip(out, max_activation).chunk(2, 1))
    clipped = clip(out, float("inf") if activation == "relu" else max_activation)
    return clipped**2 if activation == "squared_clipped_relu" else clipped


def bucketed_linear(input, buckets, weight, bias=None, *, activation=None):
    out = (weight.double()[buckets] * input.double()[:, None]).sum(2)
    return activated(out if bias is None else out + bias.double()[buckets], activation)


def sparse_linear(indices, weight, bias=None, *, values=None, activation=None, max_activation=1.0):
    live = (indices >= 0).cumprod(1)
    scale = live.double() if values is None else values.double() * live
    out = (weight.double()[indices.long() * live] * scale.unsqueeze(2)).sum(1)
    return activated(out if bias is None else out + bias.double(), activation, max_activation)


def two_view_transform(
    white_to_move,
    white_indices,
    black_indices,
    weight,
    bias,
    *,
    activation,
    virtual_weight=None,
    head_weight=None,
    head_bias=None,
    buckets=None,
):
    table = weight.double()
    if virtual_weight is not None:
        table = table + virtual_weight[torch.arange(len(table), device=table.device) % len(virtual_weight)]
    white, black = (
        sparse_linear(rows, table, bias, activation=activation) for rows in (white_indices, black_indices)
    )
    mover = white_to_move[:, None]
    out = torch.cat([white.where(mover, black), black.where(mover, white)], 1)
    if head_weight is None:
        return out
    return bucketed_linear(out, 0 * white_to_move if buckets is None else buckets, head_weight, head_bias)


def sparse_linear_pair(first, first_values, second, second_values, weight, bias):
    return sparse_linear(first, weight, bias, values=first_values), sparse_linear(
        second, weight, bias, values=second_values
    )


def double_feature_transform(
    us,
    them,
    white_indices,
    black_indices,
    psqt_indices,
    weight,
    bias,
    max_ft_activation,
    l1_size,
    l0_rounding=None,
):
    white, black, psqt, top, l1 = white_indices, black_indices, psqt_indices, max_ft_activation, l1_size
    w, b = sparse_linear(white, weight, bias), sparse_linear(black, weight, bias)
    ours, theirs = clip(us * w + them * b, top), clip(us * b + them * w, top)
    l0 = torch.cat([x[:, : l1 // 2] * x[:, l1 // 2 : l1] for x in (ours, theirs)], 1)
    steps, offset, scale = l0_rounding or (None, 0, 1)
    l0 = scale * (l0 if steps is None else l0 + (torch.floor(l0 * steps + offset) / steps - l0).detach())
    rows = torch.arange(len(psqt), device=psqt.device)
    return l0, w[rows, l1 + psqt].unsqueeze(1), b[rows, l1 + psqt].unsqueeze(1)


def composed_feature_transform(
    us,
    them,
    white_indices,
    black_indices,
    psqt_indices,
    weights,
    bias,
    max_ft_activation,
    l1_size,
    *,
    virtual_weights,
    weight_scale=None,
    psqt_scale=None,
    bias_scale=None,
    l0_rounding=None,
):
    l1 = l1_size

    def rounded(x, scale):
        return x if scale is None else x + (torch.round(x * scale) / scale - x).detach()

    joined = torch.cat(
        [
            w.double() + (0 if v is None else v.double()[torch.arange(len(w), device=w.device) % len(v)])
            for w, v in zip(weights, virtual_weights, strict=True)
        ]
    )
    joined = torch.cat([rounded(joined[:, :l1], weight_scale), rounded(joined[:, l1:], psqt_scale)], 1)
    if bias is not None:
        bias = torch.cat([rounded(bias.double()[:l1], bias_scale), 0 * bias[l1:]])
    return double_feature_transform(
        us, them, white_indices, black_indices, psqt_indices, joined, bias, max_ft_activation, l1, l0_rounding
    )


def assert_close(actual, expected):
    torch.testing.assert_close(actual.double(), expected.double(), atol=2e-5, rtol=2e-6)


def assert_same(outputs, expected, parameters):
    """Compares the outputs, and the gradients of a random loss over them."""
    outputs, expected = ([x] if isinstance(x, torch.Tensor) else x for x in (outputs, expected))
    upstream = [on_grid(*output.shape, device=output.device) for output in outputs]
    for output, answer in zip(outputs, expected, strict=True):
        assert_close(output, answer)
    gradients = torch.autograd.grad(outputs, parameters, upstream)
    answers = torch.autograd.grad(
        expected, parameters, [u.to(e.dtype) for u, e in zip(upstream, expected, strict=True)]
    )
    for gradient, answer in zip(gradients, answers, strict=True):
        assert_close(gradient, answer)
