"""A trainer's real train.py: unpatched, under `sparsesmith run`, and its data loader alone."""

import multiprocessing
import shlex
import statistics
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

import sparsesmith

ROUNDS = 3
LAUNCHERS = {"the trainer": [], "sparsesmith": ["-m", "sparsesmith", "run"]}
# Each side names its process, and says whether that trains on its batches.
SIDES = {
    "the trainer": ("the trainer", True),
    "sparsesmith": ("sparsesmith", True),
    "its loader alone": ("sparsesmith", False),
}


def _start(checkout: Path, side: str, arguments: str, logs: Path) -> Connection:
    pipe, other_end = multiprocessing.Pipe()
    script = Path(__file__).with_name("paced_trainer.py").resolve()
    command = [
        sys.executable,
        *LAUNCHERS[side],
        str(script),
        str(other_end.fileno()),
        *shlex.split(arguments),
    ]
    with other_end:
        subprocess.Popen(
            [*command, "--default-root-dir", str(logs / side)],
            cwd=checkout,
            stdout=subprocess.DEVNULL,
            pass_fds=[other_end.fileno()],
        )
    return pipe


def compare(checkout: Path, arguments: str, budget: str | None) -> dict[str, float]:
    """Gives milliseconds for a step. Both sides compile together, and then they take turns.

    Each of the loader's reading threads first fills a buffer of a million positions, which may take minutes.
    """
    with tempfile.TemporaryDirectory() as logs:
        pipes = {side: _start(checkout, side, arguments, Path(logs)) for side in LAUNCHERS}
        for pipe in pipes.values():
            pipe.recv()
        if budget:
            sparsesmith.tune(budget=budget)
        times: dict[str, list[float]] = {side: [] for side in SIDES}
        for _ in range(ROUNDS):
            for side, (process, trains) in SIDES.items():
                pipes[process].send(trains)
                times[side].append(pipes[process].recv())
        for pipe in pipes.values():
            pipe.send(None)
    figures = {side: statistics.median(rounds) for side, rounds in times.items()}
    print(f"train.py {arguments}")
    for side, step in figures.items():
        print(f"  {side:18} {step:6.2f} ms {step / figures['sparsesmith']:5.2f}x", flush=True)
    return figures
