"""Optimizers that update all their tensors in a few launches. See docs/step.md and docs/collections.md."""

from .._core.deferral import deferring
from ._fused_step import FusedStep
from ._rules import SGD, AdamW, Ranger
from ._table_optimizer import TableOptimizer

__all__ = ["SGD", "AdamW", "FusedStep", "Ranger", "TableOptimizer", "deferring"]
