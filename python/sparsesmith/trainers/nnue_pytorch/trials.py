"""What the trials share. A trial runs when a version is recorded, or when the user asks to trust one."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..._torch_private import tree_leaves


def default_quantization(kind: type) -> Any:
    """It is None for a trainer whose `kind` of layer does not round."""
    if "quantization" not in inspect.signature(kind).parameters:
        return None
    quantize = sys.modules[f"{kind.__module__.partition('.')[0]}.quantize"]
    return quantize.QuantizationManager(quantize.QuantizationConfig())


def require_same_passes(layer: nn.Module, theirs: Callable[[], Any], ours: Callable[[], Any]) -> None:
    """The weights lie on a grid, so sums are exact, many meet a clamp's bound, and some round as ties."""
    weights = list(layer.parameters())
    for weight in weights:
        weight.data.copy_(torch.randint(-4, 9, weight.shape) / 16 + torch.randint(2, weight.shape) / 512)
    results = []
    for side in (theirs, ours):
        outputs = tree_leaves(side())
        loss: Any = sum(
            (output * torch.arange(output.numel()).view_as(output).cos()).sum() for output in outputs
        )
        results.append([outputs, torch.autograd.grad(loss, weights)])
    torch.testing.assert_close(results[1], results[0], rtol=1e-4, atol=1e-4)
