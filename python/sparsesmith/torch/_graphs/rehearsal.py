"""Runs a step for real, and notes whatever a replay of it would get wrong."""

import contextlib
import random
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook


@contextlib.contextmanager
def on_optimizer_step(note: Callable[[torch.optim.Optimizer], None]) -> Iterator[None]:
    """Gives `note` each optimizer that this thread steps inside."""
    thread = threading.get_ident()

    def hook(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if threading.get_ident() == thread and not torch.compiler.is_compiling():
            note(optimizer)

    with register_optimizer_step_pre_hook(hook):
        yield


@contextlib.contextmanager
def noting_waits(obstacles: list[str]) -> Iterator[None]:
    """Notes the lines at which this thread waits for the GPU. Other warnings are shown as usual."""
    thread, mode, show = threading.get_ident(), torch.cuda.get_sync_debug_mode(), warnings.showwarning

    def note(message: Any, category: Any, filename: str, lineno: int, *rest: Any, **more: Any) -> None:
        if "synchroniz" not in str(message).lower():
            show(message, category, filename, lineno, *rest, **more)
        elif "called a" in str(message) and threading.get_ident() == thread:
            obstacles.append(
                f"it waits for the GPU at {filename}:{lineno}; return the tensor, and read it outside"
            )

    with warnings.catch_warnings():
        warnings.filterwarnings("always", ".*synchroniz")
        warnings.showwarning = note
        torch.cuda.set_sync_debug_mode(max(mode, 1))
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)


@contextlib.contextmanager
def noting_host_randomness(obstacles: list[str]) -> Iterator[None]:
    before = random.getstate(), torch.get_rng_state()
    yield
    if random.getstate() != before[0] or not torch.equal(torch.get_rng_state(), before[1]):
        obstacles.append("it draws random numbers on the CPU")


@contextlib.contextmanager
def noting_schedules(optimizers: list[torch.optim.Optimizer], obstacles: list[str]) -> Iterator[None]:
    def rates() -> list[Any]:
        given = [group.get("lr") for optimizer in optimizers for group in optimizer.param_groups]
        return [rate for rate in given if not isinstance(rate, torch.Tensor)]

    before = rates()
    yield
    if rates() != before:
        obstacles.append("it changes the learning rate itself; step the scheduler outside it")
