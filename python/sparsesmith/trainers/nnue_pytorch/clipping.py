"""The loop's `clip_grad_norm_` is put off until the update that follows, which then reads the gradients once.

Only the loop's statements from the one call to the other must be known. All of its lines still run.
"""

import functools
import inspect
import sys
from typing import Any

import torch

from ..._imports import is_foundations
from ..._messages import say_once
from .. import known, summary
from ..digests import Code
from . import update

_LOSS = "the gradients are clipped apart from the update"

known.pieces["loop"] = known.Piece(
    "clipping", _LOSS, lambda epoch: Code().add_statements(epoch, "clip_grad_norm_", "optimizer.step")
)


# It has the identities of a net and of an optimizer's parameters, while the net is known to have the same.
_matching: set[tuple[int, ...]] = set()


def _forget_matches(*_: Any) -> None:
    _matching.clear()


def _have_same_gradients(net: torch.nn.Module, optimizer: Any) -> bool:
    trained = [weight for group in optimizer.param_groups for weight in group["params"]]
    # Only `id` tells deferred tables apart without counting as a use of them.
    if (identities := (id(net), *map(id, trained))) in _matching:
        return True
    others = set(net.parameters()) ^ set(trained)
    if not others:
        _matching.add(identities)
    return all(weight.grad is None for weight in others)


def _postpones(trainer: Any, epoch: Any, limit: float) -> bool:
    optimizer = trainer.optimizer
    if not update.is_fused(optimizer) or not known.holds("loop", epoch):
        return False
    if not _have_same_gradients(trainer.model, optimizer):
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

    torch.nn.modules.module.register_module_parameter_registration_hook(_forget_matches)
    torch.nn.modules.module.register_module_module_registration_hook(_forget_matches)
    torch.nn.utils.clip_grad_norm_ = clip_grad_norm_
