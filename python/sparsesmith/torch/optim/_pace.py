"""Times the user's own steps with deferred rows and with the dense update, which give the same bits."""

import itertools
import statistics
from typing import Any

import torch

# Rows take 64 steps to fall as far behind as they can.
_UNTIMED, _TIMED = 64, 24
# A disturbance could spoil one round, so the dense update must win this many in a row.
_ROUNDS = 2


def mark(device: torch.device) -> Any:
    """Gives an event at the end of the work that is queued, or None on a device whose steps are not timed."""
    if device.type != "cuda":
        return None
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record(torch.cuda.current_stream(device))
    return event


def _usual_step(marks: list[Any]) -> float:
    """The lower quartile leaves out validation, checkpoints and other users of the GPU."""
    return float(statistics.quantiles([a.elapsed_time(b) for a, b in itertools.pairwise(marks)])[0])


class Pace:
    """A step's time runs from one update to the next, so it has the layers, L2 and the host in it."""

    def __init__(self) -> None:
        self.wants_dense = self.dense_has_won = False
        self._rounds_left, self._steps = _ROUNDS, 0
        self._marks: list[Any] = []

    def before_step(self, device: torch.device) -> None:
        """It waits for the GPU once in each round."""
        if self._rounds_left == 0:
            return
        self._steps += 1
        if self._steps <= _UNTIMED:
            return
        self._marks.append(last := mark(device))
        self.wants_dense = _TIMED < len(self._marks) <= 2 * _TIMED
        if last is None:
            self._rounds_left = 0
        elif len(self._marks) > 2 * _TIMED:
            last.synchronize()
            is_dense_faster = _usual_step(self._marks[_TIMED:]) < 0.99 * _usual_step(
                self._marks[: _TIMED + 1]
            )
            self._rounds_left = self._rounds_left - 1 if is_dense_faster else 0
            self.wants_dense = self.dense_has_won = is_dense_faster and self._rounds_left == 0
            self._steps, self._marks = 0, []
