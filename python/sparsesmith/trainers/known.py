"""Decides whether a piece of a trainer's code is a version that we have recorded, and tells the user if not.

scripts/record_trainer.py writes known.json. For each piece, it has the digests of each version, under the
first commit that had it.
"""

import functools
import json
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

from .. import _native
from .._messages import say_once
from .._switches import parts_named
from .._torch_private import called_while_tracing, never_traced
from .digests import Code

RECORD = Path(__file__).with_name("known.json")

Result = TypeVar("Result")


class Piece(NamedTuple):
    """Code of the trainer's that one part stands in for. Both functions take the same classes or functions.

    `loss` tells the user what unknown code costs. It is None for a shortcut without which the part remains.
    `trial` raises unless the stand-in gives the trainer's results on small inputs. A part that
    `is_compared` does so itself, whether the code is known or not.
    """

    part: str
    loss: str | None
    code: Callable[..., Code]
    trial: Callable[..., None] | None = None
    is_compared: bool = False


class _State:
    def __init__(self) -> None:
        # Compiled code has a guard on this text, which changes whenever a verdict does.
        self.generation = ""
        self.verdicts: dict[tuple[str, tuple[Hashable, ...]], tuple[Code, bool]] = {}


class _Trial(threading.local):
    is_running = False


pieces: dict[str, Piece] = {}
state, _trial = _State(), _Trial()


@functools.cache
def _versions() -> dict[str, list[frozenset[str]]]:
    recorded = json.loads(RECORD.read_text())
    return {
        name: [frozenset(text.split()) for text in versions.values()] for name, versions in recorded.items()
    }


def unknown_in(name: str, code: Code) -> list[str]:
    """The titles of the code that the nearest recorded version of the piece lacks."""
    missing = [
        [t for d, t in code.digests.items() if d not in version] for version in _versions().get(name, [])
    ]
    return min(missing, key=len, default=list(code.digests.values()))


def apart_from_training(work: Callable[[], Result]) -> Result:
    """A new thread has none of the caller's modes, such as no_grad, autocast or a tracer's. The random
    generators are restored, and our launches note no miss."""

    def run() -> Result:
        _trial.is_running = True
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        with (
            torch.random.fork_rng(devices),
            _native.without_cache(),
            torch.autograd.set_multithreading_enabled(False),
        ):
            return work()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


@called_while_tracing
def is_in_trial() -> bool:
    """Inside a trial or a comparison, the trainer's code must run with none of our stand-ins."""
    return _trial.is_running


def first_line(error: Exception) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


def decline(name: str, cause: str) -> bool:
    """Tells the user why a piece stays the trainer's, and gives False."""
    return say_once(f"{cause}, so the part '{pieces[name].part}' is left out there: {pieces[name].loss}")


def _judge(name: str, code: Code, subjects: tuple[Any, ...]) -> bool:
    piece, unknown = pieces[name], unknown_in(name, code)
    if not unknown:
        return True
    if piece.loss is None:
        return False
    what = f"`{unknown[0]}` is not a version that sparsesmith knows"
    is_trusted = piece.part in parts_named("--trust")
    if is_trusted and piece.is_compared:
        say_once(f"{what}. It is replaced if it passes a comparison, as --trust asks: an edit may be dropped")
        return True
    if piece.trial is None or not is_trusted:
        return decline(name, what)
    try:
        apart_from_training(functools.partial(piece.trial, *subjects))
    except Exception as error:
        return decline(name, f"{what}, and its trial failed ({first_line(error)})")
    say_once(f"{what}. It passed a small trial and is replaced, as --trust asks: an edit may be dropped")
    return True


def verdict(name: str, *subjects: Any) -> tuple[Code, bool]:
    before = state.verdicts.get((name, subjects))
    return before if before is not None and before[0].is_still_loaded() else _decide(name, subjects, before)


@never_traced
def _decide(name: str, subjects: tuple[Any, ...], before: tuple[Code, bool] | None) -> tuple[Code, bool]:
    code = pieces[name].code(*subjects)
    now = state.verdicts[name, subjects] = code, _judge(name, code, subjects)
    if before is not None and before[1] != now[1]:
        state.generation += "+"
    return now


def check_again() -> None:
    """Compiled code asks for no verdict, so this notices a function that the user has replaced since."""
    for (name, subjects), before in list(state.verdicts.items()):
        if not before[0].is_still_loaded():
            _decide(name, subjects, before)


@called_while_tracing
def _holds(generation: str, name: str, *subjects: Any) -> bool:
    return not is_in_trial() and verdict(name, *subjects)[1]


def holds(name: str, *subjects: Any) -> bool:
    """Whether the stand-in may take the place of this piece. torch.compile can trace it."""
    return _holds(state.generation, name, *subjects)


def holds_now(name: str, *subjects: Any) -> bool:
    """`holds` for a stand-in that is chosen once, so that no step pays for checking it again."""
    return _judge(name, pieces[name].code(*subjects), subjects)


def hides_none(instance: object, name: str, *methods: str) -> bool:
    """A function that is set on an instance hides the method whose digest we know."""
    for method in methods:
        if method in instance.__dict__:
            return decline(name, f"`{method}` has been replaced on a {type(instance).__name__}")
    return True
