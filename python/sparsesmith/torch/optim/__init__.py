"""Optimizers that clip, update and clamp all their tensors in a few launches. See docs/step.md."""

from ._fused_step import FusedStep
from ._rules import SGD, AdamW, Ranger

__all__ = ["SGD", "AdamW", "FusedStep", "Ranger"]
