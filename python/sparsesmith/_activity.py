"""Sampled timing of this process's own launches."""

import ctypes
import itertools
from dataclasses import dataclass

from . import _layouts, _native


@dataclass(frozen=True)
class Activity:
    """What one pass of one problem has done. A figure is None until it is known."""

    device: str
    problem: str
    config: str
    route: str
    launches: int
    samples: int
    time_us: float | None
    tuned_time_us: float | None
    gigabytes_per_second: float | None


def set_timing(period: int = 64) -> None:
    """Times one launch in `period` of each problem, without synchronising; 0 turns that off."""
    _native.call("sparsesmith_runtime_set_timing", ctypes.c_int32(min(period, 1 << 30)))


def activity() -> list[Activity]:
    """For every pass that this process has prepared. Replays of a CUDA graph are not counted."""
    passes: list[Activity] = []
    for index in itertools.count():
        found = _native.sized(_layouts.Activity)
        _native.call("sparsesmith_runtime_activity", ctypes.c_int64(index), ctypes.byref(found))
        if found.problem is None:
            break
        names = _native.device_name(found.device), found.problem.decode(), found.config.decode()
        figures = found.time_us or None, found.tuned_time_us or None, found.gigabytes_per_second or None
        passes.append(Activity(*names, _native.ROUTES[found.route], found.launches, found.samples, *figures))
    return passes
