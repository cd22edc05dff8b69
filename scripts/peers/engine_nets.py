"""The nets of examples/train.py, with its own step: on batches that stay on the GPU, and from a data file."""

import importlib.util
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import sparsesmith
import sparsesmith.torch as sst

POSITIONS, BATCHES, ROUNDS, STEPS = 16384, 30, 7, 384


def load_example() -> Any:
    specification = importlib.util.spec_from_file_location(
        "train", Path(__file__).parents[2] / "examples/train.py"
    )
    assert specification and specification.loader
    example = sys.modules["train"] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(example)
    return example


def make_step(example: Any, name: str) -> Callable[[Any], torch.Tensor]:
    net, wdl = example.Net(example.NETS[name]).cuda(), torch.full((), 0.75, device="cuda")
    step = example.make_step(net, example.make_optimizer(net), True)
    return lambda batch: step(batch, wdl)


def _microseconds(step: Callable[[Any], torch.Tensor], batches: Iterator[Any]) -> float:
    """It reads the losses as the example does. The first round, which is not counted, has the audits."""
    times = []
    for _ in range(ROUNDS + 2):
        start = time.perf_counter()
        for _ in range(STEPS // 128):
            torch.stack([step(next(batches)) for _ in range(128)]).sum().item()
        times.append((time.perf_counter() - start) * 1e6 / STEPS)
    return statistics.median(times[2:])


def compare(data: Path, budget: str | None) -> dict[str, dict[str, float]]:
    example, figures = load_example(), {}
    kept = [*itertools.islice(sst.chess.Reader(data, POSITIONS), BATCHES)]
    for name in example.NETS:
        step = make_step(example, name)
        if budget:
            step(kept[0])
            sparsesmith.tune(budget=budget)
        alone = _microseconds(step, itertools.cycle(kept))
        from_file = _microseconds(step, sst.chess.Reader(data, POSITIONS))
        figures[f"engine {name}"] = {"step_us": alone, "from_file_us": from_file}
        pace = f"{POSITIONS / from_file:5.1f} million positions a second"
        print(f"  {name:8} {alone:6.0f} us a step; from the file, {pace}", flush=True)
    return figures
