"""A recommender's step on its tables: forward, backward and update, beside PyTorch's loop over modules."""

import gc
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

import sparsesmith.torch as sst

from .timing import Pass, Times, timed
from .workloads import BATCHES

CRITEO_ROWS = (
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
    *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
)
PYTORCH_OPTIMIZERS: dict[str, Callable[[list[Tensor]], torch.optim.Optimizer]] = {
    "sgd": lambda weights: torch.optim.SGD(weights, 0.01),
    "adam": lambda weights: torch.optim.SparseAdam(weights, 0.01, eps=1e-12),
}


@dataclass(frozen=True)
class Workload:
    """Each bag's length is drawn evenly from `lengths`. Without them, nothing is pooled."""

    shapes: Sequence[tuple[int, int]]
    samples: int
    lengths: range | None
    optimizers: Sequence[str] = ("sgd",)


WORKLOADS = {
    "ten-tables": Workload([(1_677_721, 128)] * 10, 104_857, None, ("sgd", "adam")),
    "criteo-26": Workload([(rows, 64) for rows in CRITEO_ROWS], 8192, range(1, 2)),
    "many-tables": Workload([(100_000, 16 << i % 3) for i in range(100)], 2048, range(11)),
    "long-bags": Workload([(1_000_000, 256)] * 4, 4096, range(32, 97)),
}

Bags = list[tuple[Tensor, Tensor]]


def _power_law(rows: int, count: int) -> Tensor:
    """Its exponent is 1.05."""
    uniform = torch.rand(count, device="cuda", dtype=torch.float64)
    return torch.pow(uniform * (rows**-0.05 - 1) + 1, -20).long().clamp_(max=rows - 1)


def _draw(workload: Workload) -> Bags:
    """Gives each table's indices and the lengths of its bags."""
    span = workload.lengths or range(1, 2)
    lengths = torch.randint(span.start, span.stop, (len(workload.shapes), workload.samples), device="cuda")
    return [
        (_power_law(rows, int(own.sum())), own)
        for (rows, _), own in zip(workload.shapes, lengths, strict=True)
    ]


def _offsets(lengths: Tensor) -> Tensor:
    return functional.pad(lengths.cumsum(0), (1, 0))


def steps(workload: Workload, optimizer: str, budget: str | None) -> dict[str, Pass]:
    """All sides start from the same weights. PyTorch's side is spared the joining of its outputs."""
    torch.manual_seed(0)
    batches, pools = [_draw(workload) for _ in range(BATCHES)], workload.lengths is not None
    modules = [
        nn.EmbeddingBag(*shape, mode="sum", sparse=True, include_last_offset=True, device="cuda")
        if pools
        else nn.Embedding(*shape, sparse=True, device="cuda")
        for shape in workload.shapes
    ]
    collection = sst.EmbeddingBagCollection if pools else sst.EmbeddingCollection
    tables = collection.from_modules(modules)  # type: ignore[arg-type]
    ours = sst.optim.TableOptimizer(tables, optimizer, lr=0.01, eps=1e-12)
    # An 80 GB card has no room for a third copy of Adam's state.
    fused = collection.from_modules(modules, optimizer="sgd", lr=0.01) if optimizer == "sgd" else None  # type: ignore[arg-type]
    theirs = PYTORCH_OPTIMIZERS[optimizer]([module.weight for module in modules])
    apart = [[(indices, _offsets(lengths))[: 1 + pools] for indices, lengths in bags] for bags in batches]
    joined = [
        (torch.cat([i for i, _ in bags]), _offsets(torch.cat([n for _, n in bags]))) for bags in batches
    ]
    parts = [torch.randn(workload.samples, width, device="cuda") for _, width in workload.shapes]
    upstream = torch.cat(parts, int(pools))
    if budget:
        sst.tune(tables, *joined[0], budget=budget)

    def our_step(batch: int) -> Sequence[Tensor]:
        out = tables(*joined[batch])
        out.backward(upstream)
        ours.step()
        ours.zero_grad()
        return [out]

    def fused_step(batch: int) -> Sequence[Tensor]:
        assert fused is not None
        out = fused(*joined[batch])
        out.backward(upstream)
        return [out]

    @sst.graphed
    def replayed(indices: Tensor, offsets: Tensor) -> None:
        tables(indices, offsets).backward(upstream)
        ours.step()
        ours.zero_grad()

    def graphed_step(batch: int) -> Sequence[Tensor]:
        replayed(*joined[batch])
        return []

    def their_step(batch: int) -> Sequence[Tensor]:
        outs = [module(*inputs) for module, inputs in zip(modules, apart[batch], strict=True)]
        torch.autograd.backward(outs, parts)
        theirs.step()
        theirs.zero_grad()
        return outs

    sides: dict[str, Pass] = {"sparsesmith": our_step} | ({"with optimizer=": fused_step} if fused else {})
    # A batch's second lookup shows the first one's update.
    changes = []
    for step in (their_step, *sides.values()):
        before, after = (torch.cat([*step(0)], int(pools)).detach() for _ in range(2))
        changes.append(after - before)
    for change in changes[1:]:
        if not (error := float((change - changes[0]).norm() / changes[0].norm())) < 1e-3:
            raise RuntimeError(f"PyTorch's update differs from sparsesmith's by {error:.1e}")
    for number in range(8 * BATCHES):
        graphed_step(number % BATCHES)
    return sides | {"graphed": graphed_step, "PyTorch's modules": their_step}


def compare(name: str, budget: str | None) -> Iterator[tuple[str, Times]]:
    for optimizer in WORKLOADS[name].optimizers:
        gc.collect()  # The last graphed step holds its tables in a cycle.
        yield optimizer, timed(steps(WORKLOADS[name], optimizer, budget))


def _sparse_pass(lookup: Callable[..., Tensor], weight: Tensor) -> float:
    """Gives the wall milliseconds of both passes, up to a coalesced gradient."""
    batches = torch.randint(len(weight), (60, 4096), device=weight.device)
    upstream, times = weight.new_ones(4096, weight.shape[1]), []
    for indices in batches.unbind():
        start = time.perf_counter()
        torch.autograd.grad(lookup(indices, weight, sparse=True), weight, upstream)[0].coalesce()
        if weight.is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def by_table_size() -> dict[str, dict[str, float]]:
    """Times a sparse gradient of 4,096 even indices into a small and a huge table of width 16."""
    figures = {}
    lookups: dict[str, Callable[..., Tensor]] = {
        "sparsesmith": sst.embedding,
        "PyTorch": functional.embedding,
    }
    for device, rows in itertools.product(("cuda", "cpu"), (10**6, 10**8)):
        weight = torch.ones(rows, 16, device=device, requires_grad=True)
        rounds = [[_sparse_pass(lookup, weight) for lookup in lookups.values()] for _ in range(5)]
        title = f"{rows:,} rows on {device}"
        figures[title] = dict(zip(lookups, map(statistics.median, zip(*rounds, strict=True)), strict=True))
        print(f"  {title:38}", *(f"{name} {ms:.3f} ms" for name, ms in figures[title].items()), flush=True)
    return figures
