"""The fused update takes the steps of RangerLite, and of PyTorch's AdamW and SGD, on their own state."""

import functools
import sys
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch.optim import Optimizer

from ... import torch as sst
from ..._imports import home_of, is_foundation, is_foundations
from ..._messages import say_once
from ..._torch_private import hooks_before_step, with_range_on_demand
from ...torch._core import deferral
from ...torch._core.launch import is_capturing
from .. import known, summary
from ..digests import Code

_LOSS = "the optimizer takes its own steps"
_steps: "weakref.WeakKeyDictionary[Optimizer, sst.optim.FusedStep]" = weakref.WeakKeyDictionary()

# The clipping of these optimizers' gradients has been put off until their next step. Each has the limit.
postponed_clipping: dict[Optimizer, float] = {}
# It has each `step` that stands in for an optimizer's own, without PyTorch's wrapper for the hooks.
_stand_ins: set[Callable[..., Any]] = set()


def _takes_fused_step(optimizer: Any) -> bool:
    """A process that runs none of our layers is left alone, and so is a graph of the user's own."""
    if not summary.has_launched() or is_capturing():
        return False
    fused = _steps.get(optimizer) or _steps.setdefault(optimizer, sst.optim.FusedStep())
    if why := fused.why_not(optimizer):
        return say_once(f"{type(optimizer).__name__} takes its own steps, because {why}")
    summary.note_active("update")
    fused(optimizer, postponed_clipping.pop(optimizer, None))
    if deferral.process.behind:
        summary.note_active("deferral")
    return True


def _hand_back(optimizer: Any) -> None:
    if _steps.pop(optimizer, None) is not None:
        deferral.settle()
    if (limit := postponed_clipping.pop(optimizer, None)) is not None:
        torch.nn.utils.clip_grad_norm_(
            [w for group in optimizer.param_groups for w in group["params"]], limit
        )


def is_fused(optimizer: Any) -> bool:
    """Whether the optimizer's last step was ours, and a call of its `step` still runs nothing before ours."""
    step = optimizer.step
    while step is not None and (function := getattr(step, "__func__", step)) not in _stand_ins:
        if not is_foundation(home_of(function)):
            return False
        step = getattr(function, "__wrapped__", None)
    return step is not None and optimizer in _steps and all(map(is_foundations, hooks_before_step(optimizer)))


def _patch(definer: Any, is_known: Callable[[Any], bool]) -> None:
    # PyTorch wraps a class's `step` when its first instance is made, to call the hooks.
    is_hooked = getattr(definer.step, "hooked", False)
    original = definer.step.__wrapped__ if is_hooked else definer.step

    @functools.wraps(original)
    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return original(self, *args, **kwargs)
        if not is_known(self):
            _hand_back(self)
            return original(self, *args, **kwargs)
        closure, loss = next(iter([*args, *kwargs.values()]), None), None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if not _takes_fused_step(self):
            _hand_back(self)
            original(self)
        return loss

    _stand_ins.add(step)
    definer.step = with_range_on_demand(step) if is_hooked else step


@functools.wraps(Optimizer.zero_grad)
def _zero_grad(self: Optimizer, set_to_none: bool = True) -> None:
    """PyTorch's own spends most of its time on a range for the profiler."""
    if not set_to_none:
        return Optimizer.zero_grad(self, False)
    for group in self.param_groups:
        for weight in group["params"]:
            weight.grad = None


def patch_ranger(definer: Any) -> None:
    def is_known(optimizer: Any) -> bool:
        if known.is_in_trial():
            return False
        code, holds = known.verdict("ranger", definer, type(optimizer))
        return holds and known.hides_none(optimizer, "ranger", *code.members)

    _patch(definer, is_known)
    if definer.zero_grad is Optimizer.zero_grad and is_foundations(Optimizer.zero_grad):
        definer.zero_grad = _zero_grad
    if definer.profile_hook_step is Optimizer.profile_hook_step and is_foundations(
        Optimizer.profile_hook_step
    ):
        definer.profile_hook_step = staticmethod(with_range_on_demand)


def patch_pytorchs() -> None:
    for kind in (torch.optim.AdamW, torch.optim.SGD):
        _patch(kind, functools.partial(_is_pytorchs, kind))


def _is_pytorchs(kind: Any, optimizer: Any) -> bool:
    """A subclass, or a function that the user has put in the class or its module, may have another rule."""
    if type(optimizer) is not kind or known.is_in_trial():
        return False
    holders = [holder for base in kind.__mro__[:-2] for holder in (base, sys.modules[base.__module__])]
    functions = [f for holder in holders for f in vars(holder).values() if type(f) is FunctionType]
    return all(map(is_foundations, functions)) or say_once(f"{kind.__name__} has been changed, so {_LOSS}")


def _try(definer: Any, kind: Any) -> None:
    for decay, pnm in ((0.0, True), (0.1, True), (0.1, False)):
        start, sides = [torch.randn(5, 7), torch.randn(3)], []
        for is_ours in (False, True):
            weights = [weight.clone().requires_grad_() for weight in start]
            groups = [{"params": [w], "weight_decay": decay * i} for i, w in enumerate(weights)]
            optimizer, fused = (
                kind(groups, lr=0.05, pnm_activate=pnm, normloss_active=False),
                sst.optim.FusedStep(),
            )
            for number in range(12):
                for weight in weights:
                    weight.grad = (weight.detach() + number).sin()
                fused(optimizer) if is_ours else optimizer.step()
            sides.append([weights, optimizer.state_dict()["state"], optimizer.lookahead_step])
        torch.testing.assert_close(sides[1], sides[0], rtol=1e-4, atol=1e-5)


known.pieces["ranger"] = known.Piece(
    "update", _LOSS, lambda definer, kind: Code().add("step", definer.step, kind), _try
)
