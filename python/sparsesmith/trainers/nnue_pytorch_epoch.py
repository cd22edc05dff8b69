"""Runs one epoch of nnue-pytorch's own loop, with its passes or its update taken over.

The loop calls `_training_step`, the loss's `backward`, `clip_grad_norm_` and the optimizer's `step`, in that
order. For the length of an epoch, the trainer's and the optimizer's objects get methods of ours in the first
and last places.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from types import MethodType
from typing import Any, NamedTuple

import torch

from .._messages import say_once
from ..torch._graphs.watch import MODULE_HOOKS, PARAMETER_HOOKS
from .nnue_pytorch_update import RangerUpdate
from .replayed_passes import ReplayedPasses

TrainingStep = Callable[[Any], Any]


class Takeover(NamedTuple):
    """A part that is None stays the trainer's."""

    training_step: TrainingStep | None = None
    update: RangerUpdate | None = None


def has_hooks(net: torch.nn.Module, weights: Sequence[torch.Tensor]) -> bool:
    return any(getattr(module, name) for module in net.modules() for name in MODULE_HOOKS) or any(
        getattr(weight, name) for weight in weights for name in PARAMETER_HOOKS
    )


def replayed_step(trainer: Any, objective: Any, passes: ReplayedPasses) -> TrainingStep:
    """Gives a stand-in for the trainer's `_training_step`."""

    def training_step(batch: Any) -> Any:
        net = trainer.model
        weights = list(net.parameters())
        if has_hooks(net, weights):
            say_once("steps run without the CUDA graph while the net has hooks, which a replay would skip")
            loss = passes.run_with_hooks(
                weights, lambda: type(trainer)._training_step(trainer, batch)["loss"]
            )
        else:
            loss = passes.run(
                weights,
                objective.inputs(batch, trainer.global_step),
                objective.settings(),
                net.loss_metrics["train_loss_epoch"].update,
            )
        return {"loss": loss, "train_loss": loss.detach()}

    return training_step


@contextlib.contextmanager
def _with_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    attributes = vars(owner)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)


@contextlib.contextmanager
def taken_over(trainer: Any, choose: Callable[[Any], Takeover]) -> Iterator[None]:
    """`choose` is given the epoch's first batch."""
    theirs = trainer._training_step
    chosen: Takeover | None = None
    # From the end of the passes to the update, the loop sees no limit, and so leaves the clipping to us.
    hidden_limit: list[float | None] = []

    def show_limit() -> float | None:
        if not hidden_limit:
            return None
        limit = trainer.gradient_clip_val = hidden_limit.pop()
        return limit if limit is not None and limit > 0 else None

    def take_update(update: RangerUpdate) -> None:
        def step(optimizer: Any) -> None:
            optimizer._opt_called = True  # PyTorch's schedulers look for this, and for the mark below.
            update.step(show_limit())

        hooked: Any = torch.optim.Optimizer.profile_hook_step(step)
        hooked._wrapped_by_lr_sched = True
        stack.enter_context(_with_attribute(trainer.optimizer, "step", MethodType(hooked, trainer.optimizer)))

    def training_step(batch: Any) -> Any:
        nonlocal chosen
        if chosen is None:
            chosen = choose(batch)
            if chosen.update is not None:
                take_update(chosen.update)
        outputs = (chosen.training_step or theirs)(batch)
        if chosen.update is not None and not hidden_limit:
            hidden_limit.append(trainer.gradient_clip_val)
            trainer.gradient_clip_val = None
        return outputs

    with contextlib.ExitStack() as stack:
        stack.callback(show_limit)
        stack.enter_context(_with_attribute(trainer, "_training_step", training_step))
        yield
