"""Tries our passes and our update beside the trainer's own code, on small inputs, before they take its place.

Each check works on copies, so the training, its metrics and its random numbers are as they would have been.
"""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import _native
from .nnue_pytorch_epoch import Takeover, replayed_step, taken_over
from .nnue_pytorch_objective import Objective, uncompiled, with_members
from .nnue_pytorch_update import RangerUpdate
from .replayed_passes import ReplayedPasses

Epoch = Callable[[Any, Any], None]

_SHAPES = ((5, 7), (3,))
_STEPS, _POSITIONS = 12, 32


class _Metric(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.seen: list[Tensor] = []

    def update(self, value: Tensor) -> None:
        self.seen.append(value.detach().cpu())

    def compute(self) -> Tensor:
        return torch.stack(self.seen).mean()


class _SmallNet(nn.Module):
    """It has as much of the trainer's net as the loop uses, and is its own objective."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.randn(shape, device="cpu").to(device) for shape in _SHAPES)
        self.loss_metrics = {"train_loss_epoch": _Metric()}

    def inputs(self, batch: Sequence[Tensor], step: int) -> Sequence[Tensor]:
        return batch

    def settings(self) -> None:
        return None

    def loss(self, *batch: Tensor) -> Tensor:
        return torch.stack([(w * slope).sum() for w, slope in zip(self.weights, batch, strict=True)]).sum()

    def train_step(self, batch: Sequence[Tensor], *_: Any) -> dict[str, Tensor]:
        loss = self.loss(*batch)
        self.loss_metrics["train_loss_epoch"].update(loss)
        return {"loss": loss, "train_loss": loss.detach()}


def _quiet_copy(trainer: Any, net: Any, optimizer: Any = None) -> Any:
    twin = copy.copy(trainer)
    vars(twin).update(
        model=net, optimizer=optimizer, callbacks=[], loggers=[], logger=None, callback_metrics={}
    )
    vars(twin).update(_schedulers=[], _ddp_model=None)
    vars(twin).pop("_training_step", None)
    return twin


def _optimizer_like(optimizer: Any, weights: Sequence[Tensor], decay: float) -> Any:
    twin = object.__new__(type(optimizer))
    attributes = {name: value for name, value in vars(optimizer).items() if name != "step"}
    vars(twin).update({name: {} if name.endswith("_hooks") else value for name, value in attributes.items()})
    twin.param_groups = [
        {**optimizer.param_groups[-index], "params": [weight], "lr": 0.05, "weight_decay": decay * index}
        for index, weight in enumerate(weights)
    ]
    twin.state, twin.param_size, twin.lookahead_step = defaultdict(dict), 0, 1
    return twin


def _after_small_epoch(trainer: Any, epoch: Epoch, part: str, is_ours: bool, decay: float = 0.0) -> list[Any]:
    torch.default_generator.manual_seed(0)
    net = _SmallNet(trainer.device)
    weights = list(net.weights)
    # Some of these gradients are clipped, and some are not.
    sizes = [(trainer.gradient_clip_val or 1) * 0.01 * 5 ** (step % 4) for step in range(_STEPS)]
    batches = [tuple(size * torch.randn(shape, device="cpu") for shape in _SHAPES) for size in sizes]
    is_update = part == "update"
    optimizer = (
        _optimizer_like(trainer.optimizer, weights, decay) if is_update else torch.optim.SGD(weights, 0.1)
    )
    twin = _quiet_copy(trainer, net, optimizer)
    passes = replayed_step(twin, net, ReplayedPasses(net.loss, 1, trainer.device, captures=False))
    ours = Takeover(update=RangerUpdate(optimizer)) if is_update else Takeover(training_step=passes)
    with taken_over(twin, lambda _: ours) if is_ours else contextlib.nullcontext():
        epoch(twin, batches)
    states = [dict(optimizer.state[weight]) for weight in weights]
    losses = net.loss_metrics["train_loss_epoch"].seen
    return [weights, states, losses, twin.callback_metrics, getattr(optimizer, "lookahead_step", 0)]


def _differs(device: torch.device, results: Callable[[bool], Any]) -> str | None:
    """`results` is told whether to run our part. Both runs draw the same random numbers."""

    def side(is_ours: bool) -> Any:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            return results(is_ours)

    try:
        with _native.without_cache():
            torch.testing.assert_close(side(True), side(False), rtol=1e-4, atol=1e-5)
    except AssertionError:
        return "the trainer's own gives other results"
    except Exception as error:  # Whatever a fork does differently here only means that it is not known.
        return f"its check failed with {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    return None


def why_not_update(trainer: Any, epoch: Epoch) -> str | None:
    """The trainer's optimizer takes other paths with and without weight decay, so both are tried."""
    return _differs(
        trainer.device,
        lambda is_ours: [
            _after_small_epoch(trainer, epoch, "update", is_ours, decay) for decay in (0.0, 0.1)
        ],
    )


def _training_step_results(trainer: Any, batch: Sequence[Tensor], step: int, is_ours: bool) -> list[Any]:
    metric, model = _Metric(), uncompiled(trainer.model.model)
    net = with_members(
        trainer.model,
        model=model,
        lambda_scheduler=copy.deepcopy(trainer.model.lambda_scheduler),
        loss_metrics=nn.ModuleDict({"train_loss_epoch": metric}),
    )
    twin = _quiet_copy(trainer, net)
    twin.global_step, twin._ddp_model = step, model if trainer.world_size > 1 else None
    batch = [tensor[:_POSITIONS] for tensor in batch]
    with torch.no_grad():
        if not is_ours:
            return [twin._training_step(batch), metric.seen]
        objective = Objective(net, compiles=False)
        loss = objective.loss(*objective.inputs(batch, step))
        objective.settings()
        return [{"loss": loss, "train_loss": loss}, [loss.cpu()]]


def why_not_replayed(trainer: Any, epoch: Epoch, batch: Sequence[Tensor]) -> str | None:
    """It tries the loop with a small net, and the real net's loss on a few of the batch's positions."""
    steps = (trainer.global_step, getattr(trainer.model, "max_steps", 0) // 2 + 1)
    return _differs(
        trainer.device,
        lambda is_ours: [
            [_training_step_results(trainer, batch, step, is_ours) for step in steps],
            _after_small_epoch(trainer, epoch, "graph", is_ours),
        ],
    )
