"""Timing passes side by side."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .workloads import BATCHES

Pass = Callable[[int], Sequence[Tensor]]
Passes = dict[str, Pass]
Times = dict[str, dict[str, float]]

ROUNDS = 7
KINDS = ("gpu_ms", "loop_ms", "one_thread_ms")
NO_WORK = "an op that only allocates"


def _time_on_gpu(run: Pass) -> float:
    """The GPU sleeps while the host queues the work, so no launch gap is counted.

    If it wakes before a slow host has finished, it sleeps longer. A pass that waits gets the longest sleep.
    """
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for cycles in (8_000_000, 32_000_000, 128_000_000):
        torch.cuda._sleep(cycles)
        start.record()
        for batch in range(BATCHES):
            run(batch)
        end.record()
        host_was_ahead = not start.query()
        end.synchronize()
        if host_was_ahead:
            break
    return float(start.elapsed_time(end)) / BATCHES


def _time_in_loop(run: Pass, calls: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for call in range(calls):
        run(call % BATCHES)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000 / calls


def _require_agreement(passes: Passes) -> None:
    (_, first), *others = passes.items()
    expected = first(0)
    for name, run in others:
        for result, answer in zip(run(0), expected, strict=False):
            error = float((result - answer).detach().float().norm() / answer.detach().float().norm())
            # A 16-bit result is rounded on each side.
            if name != NO_WORK and not error < max(1e-4, torch.finfo(answer.dtype).eps):
                raise RuntimeError(f"{name} differs from sparsesmith by {error:.1e}")


def gpu_milliseconds(passes: Passes) -> list[float]:
    """It is `compare` without the loops, for benchmarks that have many cases."""
    _require_agreement(passes)
    rounds = [[*map(_time_on_gpu, passes.values())] for _ in range(3)]
    return [*map(statistics.median, zip(*rounds, strict=True))]


def compare(passes: Passes) -> Times:
    """Times the passes, each of which must first agree with the first."""
    _require_agreement(passes)
    return timed(passes)


def timed(passes: Passes) -> Times:
    """Gives milliseconds for each pass, alternating among them."""
    samples: dict[str, list[tuple[float, ...]]] = {name: [] for name in passes}
    for round_number in range(ROUNDS):
        for name, run in passes.items():
            if round_number < 3 or samples[name][0][0] < 8:
                on_gpu = _time_on_gpu(run)
                calls = BATCHES * max(1, min(16, int(5 / on_gpu)))
                in_loop = _time_in_loop(run, calls)
                with torch.autograd.set_multithreading_enabled(False):
                    samples[name].append((on_gpu, in_loop, _time_in_loop(run, calls)))
    return {
        name: dict(zip(KINDS, map(statistics.median, zip(*rounds, strict=True)), strict=True))
        for name, rounds in samples.items()
    }


def show(title: str, times: Times) -> None:
    ours = times["sparsesmith"]
    print(f"{title:40}   GPU ms         in a loop       on one thread")
    for name, peer in times.items():
        columns = (f"{peer[kind]:8.3f} {peer[kind] / ours[kind]:5.2f}x" for kind in KINDS)
        hits = f"{peer['hit_rate']:.1%} hits" if "hit_rate" in peer else ""
        print(f"  {name:38}", *columns, hits, flush=True)


def with_gradients(
    forward: Callable[[int], Any], parameters: Sequence[Tensor], upstream: Sequence[Tensor]
) -> Pass:
    def run(batch: int) -> Sequence[Tensor]:
        return torch.autograd.grad(forward(batch), parameters, upstream)

    return run
