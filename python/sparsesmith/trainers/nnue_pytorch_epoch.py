"""Runs one epoch of nnue-pytorch's own loop, with its passes or its update taken over.

The loop calls `_training_step`, the loss's `backward`, `clip_grad_norm_` and the optimizer's `step`, in that
order. For the length of an epoch, the trainer's and the optimizer's objects get methods of ours in the first
and last places.
"""

import contextlib
from collections.abc import Callable, Iterator
from operator import attrgetter, itemgetter
from types import MethodType
from typing import Any, NamedTuple

import torch

from .._messages import say_once
from ..torch._graphs.watch import MODULE_HOOKS, PARAMETER_HOOKS
from .loss_log import loss_log
from .nnue_pytorch_update import RangerUpdate
from .replayed_passes import ReplayedPasses

TrainingStep = Callable[[Any], Any]

_module_hooks, _parameter_hooks = itemgetter(*MODULE_HOOKS), attrgetter(*PARAMETER_HOOKS)


class Takeover(NamedTuple):
    """A part that is None stays the trainer's."""

    training_step: contextlib.AbstractContextManager[TrainingStep] | None = None
    update: RangerUpdate | None = None


def weights_and_hooks(net: torch.nn.Module) -> tuple[list[torch.Tensor], bool]:
    """Gives the net's parameters, and whether it has any hook. It takes a tenth of `parameters`' time."""
    modules: list[Any] = [net]
    weights: dict[int, Any] = {}
    seen, has_hooks = {id(net)}, False
    for module in modules:
        members = vars(module)
        has_hooks = has_hooks or any(_module_hooks(members))
        for weight in members["_parameters"].values():
            if weight is not None:
                weights[id(weight)] = weight
        for member in members["_modules"].values():
            if member is not None and id(member) not in seen:
                seen.add(id(member))
                modules.append(member)
    return [*weights.values()], has_hooks or any(map(any, map(_parameter_hooks, weights.values())))


@contextlib.contextmanager
def replayed_step(trainer: Any, objective: Any, passes: ReplayedPasses) -> Iterator[TrainingStep]:
    """Gives a stand-in for the trainer's `_training_step`."""

    def training_step(batch: Any) -> Any:
        weights, has_hooks = weights_and_hooks(trainer.model)
        if has_hooks:
            say_once("steps run without the CUDA graph while the net has hooks, which a replay would skip")
            loss = passes.run_with_hooks(
                weights, lambda: type(trainer)._training_step(trainer, batch)["loss"]
            )
        else:
            inputs = objective.inputs(batch, trainer.global_step)
            loss = passes.run(weights, inputs, objective.settings(), note_loss)
        return {"loss": loss, "train_loss": loss.detach()}

    with loss_log(trainer.model.loss_metrics["train_loss_epoch"], trainer.device) as note_loss:
        yield training_step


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
    step_in_use = trainer._training_step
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
        nonlocal chosen, step_in_use
        if chosen is None:
            chosen = choose(batch)
            if chosen.update is not None:
                take_update(chosen.update)
            if chosen.training_step is not None:
                step_in_use = stack.enter_context(chosen.training_step)
        outputs = step_in_use(batch)
        if chosen.update is not None and not hidden_limit:
            hidden_limit.append(trainer.gradient_clip_val)
            trainer.gradient_clip_val = None
        return outputs

    with contextlib.ExitStack() as stack:
        stack.callback(show_limit)
        stack.enter_context(_with_attribute(trainer, "_training_step", training_step))
        yield
