"""One layer over a grid of batches, widths and row lengths, beside its fastest peer."""

import dataclasses
import itertools
import statistics
from collections.abc import Callable
from pathlib import Path

import sparsesmith.torch as sst

from .timing import Passes, gpu_milliseconds
from .workloads import PRESETS, Preset, Views, load_batches

Layer = Callable[[Preset, list[Views], str | None, bool], Passes]

POSITIONS = (1024, 8192, 65536)
L1_SIZES = (128, 1024, 3072)
PRESET_OF_ROW_LENGTH = {10: "short-1024", 20: "halfka-1024", 50: "threats-1024"}


def _time_cell(passes: Passes, budget: str | None) -> dict[str, float]:
    """A layer lists its own pass first, and its fastest peer's next."""
    pair = dict(itertools.islice(passes.items(), 2))
    ours, peer = gpu_milliseconds(pair)
    cell = {"ms": ours, "speed_up": peer / ours}
    if budget:
        sst.tune(pair["sparsesmith"], 0, budget=budget)
        ours, peer = gpu_milliseconds(pair)
        cell.update(tuned_ms=ours, tuned_speed_up=peer / ours, gain_from_tuning=cell["ms"] / ours)
    return cell


def compare(
    layer: Layer, data: Path | None, budget: str | None, with_trainer: bool
) -> dict[str, dict[str, float]]:
    """The first time of each cell is the default's only if the cache has no winner for it."""
    cells = {}
    for (length, name), l1, positions in itertools.product(PRESET_OF_ROW_LENGTH.items(), L1_SIZES, POSITIONS):
        preset = dataclasses.replace(PRESETS[name], width=l1 + 8, positions=positions)
        title = f"rows of {length}, L1 {l1}, {positions} positions"
        cell = cells[title] = _time_cell(
            layer(preset, load_batches(preset, data), None, with_trainer), budget
        )
        print(f"  {title:38}", *(f"{kind} {figure:.3f}" for kind, figure in cell.items()), flush=True)
    for kind in ("speed_up", "tuned_speed_up", "gain_from_tuning") if budget else ("speed_up",):
        figures = {title: cell[kind] for title, cell in cells.items()}
        worst = min(figures, key=figures.__getitem__)
        print(
            f"{kind}: geometric mean {statistics.geometric_mean(figures.values()):.2f}, "
            f"most {max(figures.values()):.2f}, least {figures[worst]:.2f} ({worst})"
        )
    return cells
