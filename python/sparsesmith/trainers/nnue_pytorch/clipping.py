"""The loop's `clip_grad_norm_` is put off until the update that follows, which then reads the gradients once.

Only the loop's statements from the one call to the other must be known. All of its lines still run.
"""

import functools
import inspect
import sys
from typing import Any

import torch

from ... import _torch_private as private
from ..._imports import is_foundations
from ..._messages import say_once
from .. import known, summary
from ..digests import Code
from . import update

_LOSS = "the gradients are clipped apart from the update"

known.pieces["loop"] = known.Piece(
    "clipping", _LOSS, lambda epoch: Code().add_statements(epoch, "clip_grad_norm_", "optimizer.step")
)


def _postpones(trainer: Any, epoch: Any, limit: float) -> bool:
    optimizer = trainer.optimizer
    if not update.is_fused(optimizer) or not known.holds("loop", epoch):
        return False
    clipped = {id(w) for w in private.parameters_of(trainer.model) if w is not None and w.grad is not None}
    if clipped != {id(w) for group in optimizer.param_groups for w in group["params"] if w.grad is not None}:
        return say_once(f"the net and the optimizer have different parameters, so {_LOSS}")
    summary.note_active("clipping")
    update.postponed_clipping[optimizer] = limit
    return True


def patch(definer: Any) -> None:
    epoch, original = inspect.unwrap(definer._train_epoch), torch.nn.utils.clip_grad_norm_
    if not is_foundations(original):
        return

    @functools.wraps(original)
    def clip_grad_norm_(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and (caller := sys._getframe(1)).f_code is epoch.__code__:
            trainer = caller.f_locals["self"]
            if _postpones(trainer, epoch, trainer.gradient_clip_val):
                return None
        return original(*args, **kwargs)

    torch.nn.utils.clip_grad_norm_ = clip_grad_norm_
