"""Measures how long a training loop waits for its data, and says once when that hides the GPU's speed."""

import functools
import inspect
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._messages import say_once

# The first steps compile, while the loader fills its queue, so they say nothing about either.
_FIRST_STEPS = 10
_WINDOW_SECONDS, _WINDOW_STEPS = 3.0, 20
_MOST_WAITING = 0.2


class FeedMeter:
    def __init__(self, advice: Callable[[Any], str], clock: Callable[[], float] = time.perf_counter) -> None:
        """`advice` is given the loader, and names the setting to change."""
        self._advice, self._clock = advice, clock
        self._steps = -_FIRST_STEPS
        self._waiting = self._total = 0.0
        self._has_spoken = False

    def note(self, loader: Any, waiting: float, working: float) -> None:
        self._steps += 1
        if self._steps <= 0 or self._has_spoken:
            return
        self._waiting += waiting
        self._total += waiting + working
        if self._total < _WINDOW_SECONDS or self._steps < _WINDOW_STEPS:
            return
        share = self._waiting / self._total
        self._steps, self._waiting, self._total = 0, 0.0, 0.0
        if share > _MOST_WAITING:
            self._has_spoken = True
            say_once(f"steps wait for data {share:.0%} of the time. {self._advice(loader)}")

    def measure(self, loader: Iterable[Any]) -> Iterator[Any]:
        asked = self._clock()
        for batch in loader:
            given = self._clock()
            yield batch
            done = self._clock()
            self.note(loader, given - asked, done - given)
            asked = done


class MeteredLoader:
    """Stands for a loader in a loop that may also ask for its length or its attributes."""

    def __init__(self, loader: Any, meter: FeedMeter) -> None:
        self._loader, self._meter = loader, meter

    def __iter__(self) -> Iterator[Any]:
        return self._meter.measure(self._loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def _advice(loader: Any) -> str:
    workers = getattr(getattr(getattr(loader, "dataset", None), "dataset", None), "num_workers", None)
    cores = len(os.sched_getaffinity(0))
    if isinstance(workers, int) and workers >= 4 * cores:
        return (
            f"The loader's {workers} workers have {cores} cores: give it more, or lower --random-fen-skipping"
        )
    return (
        f"Raise --num-workers{f' from {workers}' if isinstance(workers, int) else ''} to about {4 * cores}, "
        "since only one worker in seven makes features"
    )


def patch(definer: Any) -> None:
    original, meter = definer._train_epoch, FeedMeter(_advice)

    @functools.wraps(original)
    def train_epoch(self: Any, train_loader: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self, MeteredLoader(train_loader, meter), *args, **kwargs)

    if list(inspect.signature(original).parameters)[1:2] == ["train_loader"]:
        definer._train_epoch = train_epoch
