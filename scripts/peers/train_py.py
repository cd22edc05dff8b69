"""A trainer's real train.py, unpatched and under `sparsesmith run`."""

import multiprocessing
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path

import sparsesmith

LAUNCHERS = {"the trainer": [], "sparsesmith": ["-m", "sparsesmith", "run"]}
# All of a turn lies within the first epoch, and no validation comes before it.
ONE_LONG_EPOCH = ["--epoch-size", str(2**33), "--validation-size", "0"]

Times = dict[str, dict[str, float]]


def start(checkout: Path, side: str, arguments: str, logs: Path) -> Connection:
    pipe, other_end = multiprocessing.Pipe()
    script = Path(__file__).with_name("paced_trainer.py").resolve()
    command = [sys.executable, *LAUNCHERS[side], str(script), str(other_end.fileno())]
    with other_end:
        subprocess.Popen(
            [*command, *shlex.split(arguments), *ONE_LONG_EPOCH, "--default-root-dir", str(logs / side)],
            cwd=checkout,
            stdout=subprocess.DEVNULL,
            pass_fds=[other_end.fileno()],
        )
    return pipe


def time_in_turn(title: str, pipes: dict[str, Connection]) -> Times:
    figures: Times = {}
    for side, pipe in pipes.items():
        pipe.send(None)
        figures[side] = pipe.recv()
    print(title)
    for side, times in figures.items():
        ratio = times["train.py"] / figures["sparsesmith"]["train.py"]
        each = ", ".join(f"{name} {step:.2f} ms" for name, step in times.items())
        print(f"  {side:12} {ratio:5.2f}x  {each}", flush=True)
    return figures


def compare(checkout: Path, runs: Sequence[str], budget: str | None) -> dict[str, Times]:
    """Gives milliseconds for a step of each run. All of them compile together, and then they take turns."""
    with tempfile.TemporaryDirectory() as logs:
        started = {
            f"train.py {arguments}": {
                side: start(checkout, side, arguments, Path(logs, str(number))) for side in LAUNCHERS
            }
            for number, arguments in enumerate(runs)
        }
        for pipes in started.values():
            for pipe in pipes.values():
                pipe.recv()
        if budget:
            sparsesmith.tune(budget=budget)
        return {title: time_in_turn(title, pipes) for title, pipes in started.items()}
