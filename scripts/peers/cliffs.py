"""Inputs on which a sparse kernel can be many times slower than usual, untuned, beside PyTorch."""

import contextlib
import itertools
import statistics
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

import sparsesmith.torch as sst

from .timing import Passes, gpu_milliseconds, with_gradients


def _drawn(inputs: int, *shape: int) -> Tensor:
    return torch.randint(inputs, shape, device="cuda", dtype=torch.int32)


def _table(inputs: int, width: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(inputs, width, device="cuda", dtype=dtype, requires_grad=True)


def _signs(rows: int, like: Tensor) -> Tensor:
    """Sums of these are exact, so both sides agree however long a segment is."""
    return torch.randint(2, (rows, like.shape[1]), device="cuda").to(like.dtype) * 2 - 1


def _layer(indices: Tensor, table: Tensor) -> Passes:
    upstream = [_signs(len(indices), table)]
    return {
        "sparsesmith": with_gradients(lambda _: sst.sparse_linear(indices, table), [table], upstream),
        "PyTorch": with_gradients(
            lambda _: functional.embedding_bag(indices, table, mode="sum"), [table], upstream
        ),
    }


def _equal_indices(slots: int, width: int, dtype: torch.dtype) -> Passes:
    return _layer(_drawn(1, 2048, slots) + 7, _table(4096, width, dtype))


def _hidden_hot_row(dtype: torch.dtype) -> Passes:
    """One table row fills a quarter of the slots, except in the index rows that a sample would read."""
    indices = _drawn(24576, 32768, 32)
    indices[torch.arange(32768, device="cuda") % 128 >= 16, :8] = 7
    return _layer(indices, _table(24576, 256, dtype))


def _long_bag(short_bags: int) -> Passes:
    table, indices = _table(100_000, 64), _drawn(100_000, (1 << 20) + 4 * short_bags)
    offsets = 4 * torch.arange(short_bags + 1, device="cuda", dtype=torch.int32)
    upstream = [_signs(len(offsets), table)]

    def forward_with(lookup: Callable[..., Tensor]) -> Callable[[int], Tensor]:
        return lambda _: lookup(indices, table, offsets, mode="sum")

    lookups: dict[str, Callable[..., Tensor]] = {
        "sparsesmith": sst.embedding_bag,
        "PyTorch": functional.embedding_bag,
    }
    return {name: with_gradients(forward_with(f), [table], upstream) for name, f in lookups.items()}


def _long_bag_in_collection() -> Passes:
    tables = sst.EmbeddingBagCollection([(100_000, 64)], device="cuda")
    (table,), indices = tables.parameters(), _drawn(100_000, (1 << 20) + 4 * 1023)
    offsets = 4 * torch.arange(1025, device="cuda", dtype=torch.int32)
    offsets[-1] = len(indices)
    upstream = [_signs(1024, table)]
    return {
        "sparsesmith": with_gradients(lambda _: tables(indices, offsets), [table], upstream),
        "PyTorch": with_gradients(
            lambda _: functional.embedding_bag(indices, table, offsets[:-1], mode="sum"), [table], upstream
        ),
    }


def _narrow_buckets(inputs: int, outputs: int) -> Passes:
    """PyTorch works out all eight buckets with one product, and picks one."""
    rows, weight, bias = (
        _table(*shape, torch.bfloat16) for shape in ((16384, inputs), (8 * outputs, inputs), (8, outputs))
    )
    buckets = _drawn(8, 16384).long()
    picks = buckets[:, None, None].expand(-1, 1, outputs)
    forwards: dict[str, Callable[[int], Tensor]] = {
        "sparsesmith": lambda _: sst.bucketed_linear(rows, buckets, weight.view(8, outputs, -1), bias),
        "PyTorch": lambda _: (
            functional.linear(rows, weight, bias.flatten()).view(-1, 8, outputs).gather(1, picks).squeeze(1)
        ),
    }
    upstream = [_signs(16384, bias)]
    return {name: with_gradients(f, [rows, weight, bias], upstream) for name, f in forwards.items()}


CASES: dict[str, Callable[[], Passes]] = {
    "deterministic; 2,048 rows of 128 equal indices": lambda: _equal_indices(128, 64, torch.float32),
    "deterministic; a hidden hot row": lambda: _hidden_hot_row(torch.float32),
    "float32; a hidden hot row": lambda: _hidden_hot_row(torch.float32),
    "float16; a hidden hot row": lambda: _hidden_hot_row(torch.float16),
    "bfloat16; 2,048 rows of 32 equal indices": lambda: _equal_indices(32, 256, torch.bfloat16),
    "bfloat16; 2,048 rows on 768 x 512": lambda: _layer(
        _drawn(768, 2048, 32), _table(768, 512, torch.bfloat16)
    ),
    "one bag of 2^20 indices": lambda: _long_bag(0),
    "the same bag after 65,535 short ones": lambda: _long_bag(65535),
    "the same bag in a collection": _long_bag_in_collection,
    "bfloat16; 8 buckets of 1,024 x 32": lambda: _narrow_buckets(1024, 32),
    "bfloat16; 8 buckets of 3,072 x 16": lambda: _narrow_buckets(3072, 16),
    "bfloat16; 8 buckets of 256 x 256": lambda: _narrow_buckets(256, 256),
    "bfloat16; 8 buckets of 32 x 1": lambda: _narrow_buckets(32, 1),
}


@contextlib.contextmanager
def _deterministic_if(wanted: bool) -> Iterator[None]:
    torch.use_deterministic_algorithms(wanted)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _changing_row_length() -> dict[str, list[float]]:
    """Gives each side's wall time for a step at each of 200 new row lengths, after a first step."""
    table = _table(20_000, 192)
    steps = [_layer(_drawn(20_000, 2048, slots), table) for slots in range(1, 202)]
    times: dict[str, list[float]] = {name: [] for name in steps[0]}
    for name, step in itertools.product(times, steps):
        torch.cuda.synchronize()
        start = time.perf_counter()
        step[name](0)
        torch.cuda.synchronize()
        times[name].append((time.perf_counter() - start) * 1000)
    return {
        f"a new row length (wall time, {measure.__name__})": [measure(own[1:]) for own in times.values()]
        for measure in (statistics.median, statistics.mean, max)
    }


def compare() -> dict[str, list[float]]:
    """Gives sparsesmith's milliseconds and PyTorch's."""
    torch.manual_seed(0)
    figures = {}
    for title, make in CASES.items():
        with _deterministic_if(title.startswith("deterministic")):
            figures[title] = gpu_milliseconds(make())
    figures |= _changing_row_length()
    for title, (ours, theirs) in figures.items():
        print(f"  {title:50} {ours:8.3f} ms, PyTorch {theirs:8.3f}", flush=True)
    return figures
