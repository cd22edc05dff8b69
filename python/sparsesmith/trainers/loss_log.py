"""Feeds a trainer's mean of the epoch's losses, which on a GPU waits twice for each value."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

_MOST_WAITING = 1024


@contextlib.contextmanager
def loss_log(metric: Any, device: torch.device) -> Iterator[Callable[[Tensor], None]]:
    """Gives a function that takes each loss, on the CPU.

    The MeanMetric of torchmetrics gets them in bulk, before it is next asked for its value.
    """
    if (type(metric).__module__, type(metric).__name__) != ("torchmetrics.aggregation", "MeanMetric"):
        yield lambda loss: metric.update(loss.to(device))
        return
    waiting: list[float] = []
    compute = metric.compute

    def flush() -> None:
        # The first loss after a reset goes in at once, so a count of 0 means that the others are outdated.
        if waiting and metric.update_count > 0:
            metric.update(torch.tensor(waiting, device=device))
        waiting.clear()

    def note(loss: Tensor) -> None:
        if metric.update_count == 0 or len(waiting) == _MOST_WAITING:
            flush()
            metric.update(loss.to(device))
        else:
            waiting.append(loss.item())

    def compute_with_all() -> Any:
        flush()
        return compute()

    vars(metric)["compute"] = compute_with_all
    try:
        yield note
    finally:
        vars(metric)["compute"] = compute
        flush()
