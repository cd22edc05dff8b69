"""The embedding presets, beside PyTorch's own operators."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import sparsesmith.torch as sst

from .timing import NO_WORK, Pass, Times, compare, with_gradients
from .workloads import BATCHES

Comparisons = Iterator[tuple[str, Times]]

RANKING_BATCHES = 8


class _NoWork(torch.autograd.Function):
    """What PyTorch alone costs the host."""

    @staticmethod
    def forward(ctx: Any, like: Tensor, *parameters: Tensor) -> Tensor:
        ctx.parameters = parameters
        return torch.empty_like(like)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *map(torch.empty_like, ctx.parameters)


def zipf_batches(
    count: int, shape: tuple[int, int], inputs: int, exponent: float, device: str = "cuda"
) -> Tensor:
    """Ranks follow a Zipf law, and are scattered over the table."""
    torch.manual_seed(0)
    odds = (torch.arange(1, inputs + 1, device=device, dtype=torch.float64) ** -exponent).cumsum(0)
    draws = torch.rand(count, *shape, device=device, dtype=torch.float64) * odds[-1]
    return torch.randperm(inputs, device=device)[torch.searchsorted(odds, draws)]


def _parameter(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)


def _train(
    ours: Callable[..., Tensor],
    theirs: Callable[..., Tensor],
    batches: Tensor,
    parameters: list[Tensor],
    budget: str | None,
) -> Times:
    indices = batches.unbind()
    if budget:
        sst.tune(ours, indices[0], *parameters, budget=budget)
    upstream = torch.randn_like(theirs(indices[0], *parameters))

    allocate: Callable[..., Tensor] = _NoWork.apply

    def both_passes(function: Callable[..., Tensor]) -> Pass:
        return with_gradients(lambda batch: function(indices[batch], *parameters), parameters, [upstream])

    return compare(
        {
            "sparsesmith": both_passes(ours),
            "PyTorch": both_passes(theirs),
            NO_WORK: both_passes(lambda _, *trained: allocate(upstream, *trained)),
        }
    )


def _serve(weight: Tensor, batches: Tensor, ranking: Tensor, budget: str | None) -> Times:
    indices = batches.unbind()
    bags = functools.partial(sst.embedding_bag, weight=weight, mode="sum")
    if budget:
        sst.tune(bags, indices[0], budget=budget)
    prepared = sst.PreparedTable(weight, ranking[0], mode="sum", tune=budget)
    print(f"The prepared table has {prepared.choice.config}")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "table.npy")
        np.save(file, weight.cpu().numpy())
        tiers = {
            f"tiered, {name} on the GPU": sst.TieredTable(file, size + 4 * len(weight), ranking, mode="sum")
            for name, size in (("all", weight.nbytes), ("a tenth", weight.nbytes // 10), ("none", 0))
        }
    lookups: dict[str, Callable[[Tensor], Tensor]] = {
        "sparsesmith": bags,
        "PyTorch": functools.partial(functional.embedding_bag, weight=weight, mode="sum"),
        "prepared": prepared,
        **tiers,
    }

    def forward(lookup: Callable[[Tensor], Tensor]) -> Pass:
        return lambda batch: [lookup(indices[batch])]

    times = compare({name: forward(lookup) for name, lookup in lookups.items()})
    for name, table in tiers.items():
        times[name]["hit_rate"] = table.hit_rate
    return times


def _recsys(budget: str | None) -> Comparisons:
    weight = _parameter(1_000_000, 128)
    batches, ranking = zipf_batches(BATCHES + RANKING_BATCHES, (65536, 32), len(weight), 1.05).tensor_split(
        [BATCHES]
    )
    ours, theirs = (functools.partial(f, mode="sum") for f in (sst.embedding_bag, functional.embedding_bag))
    yield "embedding-bag", _train(ours, theirs, batches, [weight], budget)
    yield "serving, forward only", _serve(weight.detach(), batches, ranking, budget)


def _unfused(indices: Tensor, weight: Tensor, layer: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(functional.embedding(indices, weight), layer, bias)


def _text(budget: str | None) -> Comparisons:
    batches = zipf_batches(BATCHES, (64, 512), 50_000, 1)
    for name, dtype in (("float32", torch.float32), ("bfloat16", torch.bfloat16)):
        parameters = [_parameter(*shape, dtype=dtype) for shape in ((50_000, 768), (768, 768), (768,))]
        yield (
            f"embedding {name}",
            _train(sst.embedding, functional.embedding, batches, parameters[:1], budget),
        )
        yield f"embedding-linear {name}", _train(sst.embedding_linear, _unfused, batches, parameters, budget)


PRESETS: dict[str, Callable[[str | None], Comparisons]] = {"recsys-128": _recsys, "text-768": _text}
