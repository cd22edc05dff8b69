"""What the drop-in tells the user of the kernels and the parts that ran, or did not."""

from typing import Any

from .. import _native
from .._messages import say_once
from .._torch_private import called_while_tracing
from .nnue_pytorch import TITLES

BY_HAND = (
    "By hand, `from sparsesmith.torch import DoubleFeatureTransformer as DoubleFeatureTransformerSlice` "
    "replaces a fork's layer, and `from sparsesmith.torch import SparseLinear` an nn.Linear on sparse batches"
)

_active: set[str] = set()
_warnings: list[str] = []


@called_while_tracing
def note_active(part: str, is_on: bool = True) -> bool:
    (_active.add if is_on else _active.discard)(part)
    return is_on


def is_active(part: str) -> bool:
    return part in _active


def has_launched() -> bool:
    return bool(_active) or bool(_native.history())


def warn(message: str) -> None:
    """It is said at once, and again at the end of the run, where the user will look."""
    _warnings.append(f"warning: {message}")
    say_once(_warnings[-1])


def active_parts() -> list[str]:
    return [title for part, title in TITLES.items() if part in _active]


def why_nothing_ran(has_layer: bool) -> str:
    if has_layer:
        return f"the sparse layers that were recognised were not called, or stayed the trainer's. {BY_HAND}"
    return f"no sparse layer was recognised, so nothing was patched. {BY_HAND}"


def report(has_layer: bool, has_stepped: bool) -> dict[str, Any]:
    """This process's share of the run's summary, which `_run_log.summary_of` reads."""
    return {
        "launched": [(choice.device, choice.problem, choice.route) for choice in _native.history()],
        "parts": active_parts(),
        "warnings": _warnings,
        "mode": _native.mode(),
        "why_nothing_ran": why_nothing_ran(has_layer),
        "has_layer": has_layer,
        "has_stepped": has_stepped,
    }
