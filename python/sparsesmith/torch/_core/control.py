"""Preparing, tuning and asking what runs."""

import atexit
import sys
from collections.abc import Callable
from typing import Any

import torch

from ... import _native, _program
from ..._native import Choice
from . import launch
from .traces import leaving_no_trace


def prepare(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Choice]:
    """Calls `function` once, and makes ready every sparsesmith kernel that it and its backward pass need.

    No backward pass is run, so no gradient changes. Use it before capturing a CUDA graph.
    """
    recording: list[Choice] = []
    before = launch.recordings.set((*launch.recordings.get(), recording))
    try:
        function(*args, **kwargs)
    finally:
        launch.recordings.reset(before)
    return list(dict.fromkeys(recording))


def tune(
    function: Callable[..., Any], /, *args: Any, budget: str | float | None = None, **kwargs: Any
) -> list[Choice]:
    """Tunes each problem that `function` launches without a winner, on its real indices, in a child process.

    `budget` is the time for each problem; without it they share a minute. Gives the choices afterwards. The
    random generators, and the buffers of the modules that `function` calls, are left as they were.
    """
    _native.reload()
    before = launch.is_tuning.set(True)
    try:
        with leaving_no_trace():
            choices = prepare(function, *args, **kwargs)
    finally:
        launch.is_tuning.reset(before)
    missed: dict[str, dict[str, None]] = {}
    for choice in choices:
        if choice.route != "winner":
            key = choice.problem.replace("direction=backward", "direction=forward")
            missed.setdefault(choice.device, {})[key] = None
    for device, problems in missed.items():
        _program.tune(missed=list(problems), device=device, budget=budget)
    with leaving_no_trace():
        return prepare(function, *args, **kwargs)


def explain() -> list[Choice]:
    """The kernels in use for every problem that this process has launched, and why."""
    return _native.choices()


def check(device: torch.device | str | int | None = None) -> None:
    """Waits for a GPU (by default the current one); raises BadIndexError if a launch there met one.

    The same thread's next launch would raise it too; on the CPU, the launch itself does. A thread that calls
    this function keeps its errors from other threads' calls.
    """
    if torch.cuda.is_initialized() and (device is None or torch.device(device).type == "cuda"):
        with torch.cuda.device(device):
            torch.cuda.synchronize()
            _native.check(torch.cuda.current_device())


@atexit.register
def _report_last_launches() -> None:
    """No later call would raise for a bad index in a process's last launch on a GPU."""
    for device in {choice.device for choice in _native.history()} - {"cpu"}:
        try:
            check(device)
        except _native.SparsesmithError as error:
            print(f"sparsesmith: in the last launches on {device}, {error}", file=sys.stderr)
