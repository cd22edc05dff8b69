"""The presets' shapes, and batches for them on the GPU."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Preset:
    source: str
    inputs: int
    width: int
    max_active: int
    positions: int
    fused: bool = True
    thinning: int = 1  # A row keeps one index in this many.

    @property
    def features(self) -> str:
        """nnue-pytorch's name for them."""
        return "Full_Threats+PP_3Wide+HalfKAv2_hm^" if self.source == "threats" else "HalfKAv2_hm^"


PRESETS = {
    "threats-1024": Preset("threats", 88944, 1032, 288, 16384),
    "threats-1024-big": Preset("threats", 88944, 1032, 288, 65536),
    "halfka-1024": Preset("halfka", 24576, 1032, 32, 16384),
    "halfka-3072": Preset("halfka", 24576, 3080, 32, 16384),
    "halfka-128": Preset("halfka", 24576, 136, 32, 16384),
    "board768-1024": Preset("halfka", 768, 1024, 32, 16384, fused=False),
    "short-1024": Preset("halfka", 24576, 1032, 32, 16384, thinning=2),
    "uniform-264": Preset("uniform", 40960, 264, 64, 8192),
}
BATCHES = 4

Views = tuple[Tensor, Tensor]


@functools.cache
def _read(file: Path) -> Views:
    arrays = np.load(file)
    return torch.from_numpy(arrays["white"]).int().cuda(), torch.from_numpy(arrays["black"]).int().cuda()


def _make_up(preset: Preset) -> Tensor:
    shape = (BATCHES * preset.positions, preset.max_active)
    slots = torch.arange(preset.max_active, device="cuda")
    if preset.source == "uniform":
        drawn = torch.randint(preset.inputs, (shape[0], 48), device="cuda").sort().values
        return torch.nn.functional.pad(drawn, (0, preset.max_active - 48), value=-1).int()
    ranks = ((preset.inputs / 20 + 1) ** torch.rand(shape, device="cuda") * 20 - 20).long()
    lengths = torch.randint(8, min(preset.max_active, 96) + 1, (shape[0], 1), device="cuda")
    return (ranks * 7919 % preset.inputs).where(slots < lengths, -1).int()


def load_batches(preset: Preset, data: Path | None) -> list[Views]:
    """White's and Black's indices for each batch. Real indices are folded into a smaller table."""
    torch.manual_seed(0)
    real = data is not None and preset.source != "uniform"
    views = _read(data / f"{preset.source}.npz") if data and real else (_make_up(preset), _make_up(preset))
    white, black = (view.where(view < 0, view % preset.inputs)[:, :: preset.thinning] for view in views)
    stride = min(preset.positions, len(white) // BATCHES)
    picks = (
        (torch.arange(preset.positions, device="cuda") + i * stride) % len(white) for i in range(BATCHES)
    )
    return [(white[rows], black[rows]) for rows in picks]
