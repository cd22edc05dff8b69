"""Runs a trainer's own train.py, and lets it draw batches only while the benchmark gives it a turn.

python paced_trainer.py DESCRIPTOR ARGS...
"""

import os
import runpy
import sys
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

WARM_UP_STEPS = 20
# A turn first uses up the batches that the loader queued while this process waited.
DRAINING_SECONDS, TIMED_SECONDS = 2.0, 2.5


def _steps_for(seconds: float, trains: bool) -> Iterator[bool]:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        yield trains
    torch.cuda.synchronize()


def turns(pipe: Connection) -> Iterator[bool]:
    """Yields before each batch whether to train on it, or to drop it and so time the loader alone.

    It answers each request, which is that flag, with the turn's milliseconds for a batch. None ends the run.
    """
    yield from [True] * WARM_UP_STEPS
    pipe.send(None)
    while (trains := pipe.recv()) is not None:
        yield from _steps_for(DRAINING_SECONDS, trains)
        steps, start = 0, time.perf_counter()
        for _ in _steps_for(TIMED_SECONDS, trains):
            steps += 1
            yield trains
        pipe.send((time.perf_counter() - start) * 1000 / steps)
    os._exit(0)


def main() -> None:
    _, descriptor, *arguments = sys.argv
    pacing, draw = turns(Connection(int(descriptor))), _BaseDataLoaderIter.__next__

    def draw_in_turn(loader: Any) -> Any:
        for trains in pacing:
            batch = draw(loader)
            if trains:
                return batch

    _BaseDataLoaderIter.__next__ = draw_in_turn  # type: ignore[method-assign,assignment]
    sys.argv, sys.path[0] = ["train.py", *arguments], os.getcwd()
    runpy.run_path("train.py", run_name="__main__")


if __name__ == "__main__":
    main()
