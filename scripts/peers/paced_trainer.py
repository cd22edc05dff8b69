"""Runs a trainer's own train.py, and lets it draw batches only once the benchmark gives it its turn.

python paced_trainer.py DESCRIPTOR ARGS...
"""

import itertools
import os
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Generator, Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

WARM_UP_STEPS, KEPT_BATCHES, STRETCHES = 20, 16, 3
EMPTYING_SECONDS, SETTLING_SECONDS, STRETCH_SECONDS = 3.0, 0.5, 1.0


def _stretch(seconds: float, draw: Callable[[], Any]) -> Generator[Any, None, float]:
    """Yields batches for so long, and gives the milliseconds for each."""
    steps, start = 0, time.perf_counter()
    while time.perf_counter() < start + seconds:
        steps += 1
        yield draw()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000 / steps


def _median_pace(draw: Callable[[], Any], untimed_seconds: float) -> Generator[Any, None, float]:
    yield from _stretch(untimed_seconds, draw)
    times = []
    for _ in range(STRETCHES):
        times.append((yield from _stretch(STRETCH_SECONDS, draw)))
    return statistics.median(times)


def _without_training(batches: Generator[Any, None, float]) -> float:
    try:
        while True:
            next(batches)
    except StopIteration as end:
        return float(end.value)


def paced_batches(pipe: Connection, draw: Callable[[], Any]) -> Iterator[Any]:
    """The loader is timed alone first. That empties the buffers which it filled while this process compiled
    and waited, so the training that follows is in its steady state."""
    for _ in range(WARM_UP_STEPS):
        yield draw()
    kept = [draw() for _ in range(KEPT_BATCHES)]
    pipe.send(None)
    pipe.recv()
    times = {"loader alone": _without_training(_median_pace(draw, EMPTYING_SECONDS))}
    times["train.py"] = yield from _median_pace(draw, SETTLING_SECONDS)
    times["step alone"] = yield from _median_pace(itertools.cycle(kept).__next__, SETTLING_SECONDS)
    pipe.send(times)
    os._exit(0)


def main() -> None:
    _, descriptor, *arguments = sys.argv
    draw, batches = _BaseDataLoaderIter.__next__, None

    def draw_in_turn(loader: Any) -> Any:
        nonlocal batches
        batches = batches or paced_batches(Connection(int(descriptor)), lambda: draw(loader))
        return next(batches)

    _BaseDataLoaderIter.__next__ = draw_in_turn  # type: ignore[method-assign,assignment]
    sys.argv, sys.path[0] = ["train.py", *arguments], os.getcwd()
    runpy.run_path("train.py", run_name="__main__")


if __name__ == "__main__":
    main()
