"""Times the user's own steps with each way of updating a layer's tables. All of them give the same bits."""

import enum
import itertools
import statistics
from collections.abc import Generator
from typing import Any

import torch

# Rows take 64 steps to fall as far behind as they can.
_FIRST_PAUSE = 64
# A loader may work in bursts, so a timing sample has several steps.
_SAMPLES, _STEPS_IN_SAMPLE = 8, 4
# A disturbance could spoil one round, so the dense update must win this many in a row.
_ROUNDS = 2


class Way(enum.Enum):
    """A postponed step is the least work, but a loop that waits for its loss then waits for that step too."""

    POSTPONED, PROMPT, DENSE = enum.auto(), enum.auto(), enum.auto()


def mark(device: torch.device) -> Any:
    """Gives an event at the end of the work that is queued, or None on a device whose steps are not timed."""
    if device.type != "cuda":
        return None
    event = torch.cuda.Event(enable_timing=True)
    event.record(torch.cuda.current_stream(device))
    return event


def _usual_sample(marks: list[Any]) -> float:
    """The lower quartile leaves out validation, checkpoints and other users of the GPU."""
    marks[-1].synchronize()
    return float(statistics.quantiles([a.elapsed_time(b) for a, b in itertools.pairwise(marks)])[0])


class Pace:
    """A step's time runs from one update to the next, so it has the layers, L2 and the host in it."""

    def __init__(self) -> None:
        self.way, self.dense_has_won = Way.POSTPONED, False
        self._ways = list(Way)
        self._pause, self._dense_wins = _FIRST_PAUSE, 0
        self._round: Generator[Way, None, None] | None = None

    def before_step(self, device: torch.device) -> None:
        """It waits for the GPU once in each round. The rounds come ever more rarely."""
        self._round = self._round or self._next_round(device)
        if (way := next(self._round, None)) is None:
            self._round = None
        else:
            self.way = way

    def _next_round(self, device: torch.device) -> Generator[Way, None, None]:
        yield from itertools.repeat(self.way, self._pause)
        if (last := mark(device)) is None:
            return
        marks = {}
        for way in self._ways:
            marks[way] = [last]
            for _ in range(_SAMPLES):
                yield from itertools.repeat(way, _STEPS_IN_SAMPLE)
                marks[way].append(last := mark(device))
        times = {way: _usual_sample(own) for way, own in marks.items()}
        self.way = min(Way.POSTPONED, Way.PROMPT, key=times.__getitem__)
        if Way.DENSE in times and times[Way.DENSE] < 0.99 * times[self.way]:
            self._dense_wins += 1
            self.dense_has_won = self._dense_wins == _ROUNDS
        else:
            self._ways, self._pause = [Way.POSTPONED, Way.PROMPT], 4 * self._pause
