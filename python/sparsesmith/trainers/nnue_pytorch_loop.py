"""Decides which of our parts a trainer's loop gets, says so, and runs its epochs with them."""

import functools
import gc
import os
import weakref
from typing import Any

import torch

from .._messages import say_once
from . import nnue_pytorch_checks as checks
from .feed import FeedMeter, MeteredLoader
from .nnue_pytorch_epoch import Takeover, replayed_step, taken_over, weights_and_hooks
from .nnue_pytorch_objective import Objective, uncompiled
from .nnue_pytorch_update import RangerUpdate, why_not_ranger
from .replayed_passes import ReplayedPasses

_TITLES = {"bucketed": "the bucketed layers", "update": "the update", "graph": "the CUDA graph"}


def _loader_advice(loader: Any) -> str:
    workers = getattr(getattr(getattr(loader, "dataset", None), "dataset", None), "num_workers", None)
    cores = len(os.sched_getaffinity(0))
    if isinstance(workers, int) and workers >= 4 * cores:
        return (
            f"The loader's {workers} workers have {cores} cores: give it more, or lower --random-fen-skipping"
        )
    return (
        f"Raise --num-workers{f' from {workers}' if isinstance(workers, int) else ''} to about {4 * cores}, "
        "since only one worker in seven makes features"
    )


def _has_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and torch.version.hip is None


def _why_not_graph(trainer: Any) -> str | None:
    if not _has_graphs(trainer.device):
        return "it needs an NVIDIA GPU"
    net = trainer.model
    if not hasattr(net, "model"):
        return "the net is not one that the patch knows"
    communication_hooks = getattr(getattr(trainer, "_ddp_model", None), "_comm_hooks", None)
    if communication_hooks or weights_and_hooks(net)[1]:
        return "the net has hooks, which a replay would skip"
    if next(uncompiled(net.model).buffers(), None) is not None and trainer.world_size > 1:
        return "the net has buffers, which the ranks may have to share"
    return None


class _Parts:
    """What one trainer runs of ours. `reasons` says why for each part that stays the trainer's."""

    def __init__(self, trainer: Any, epoch: checks.Epoch, batch: Any, reasons: dict[str, str]) -> None:
        self.update: RangerUpdate | None = None
        self.passes: ReplayedPasses | None = None
        reasons = dict(reasons)
        if "update" not in reasons:
            if why := why_not_ranger(trainer.optimizer) or checks.why_not_update(trainer, epoch):
                reasons["update"] = why
            else:
                self.update = RangerUpdate(trainer.optimizer)
        why = (
            reasons.get("graph") or _why_not_graph(trainer) or checks.why_not_replayed(trainer, epoch, batch)
        )
        if trainer.world_size > 1 and _has_graphs(trainer.device):
            why = _why_on_any_rank(why, trainer.device)
        if why:
            reasons["graph"] = why
        else:
            self._make_passes(trainer)
            # DDP has made the ranks' weights equal. Its hooks would tie backward to an uncaptured stream.
            trainer._ddp_model = None
            gc.collect()
        if trainer.rank == 0:
            active = [title for part, title in _TITLES.items() if part not in reasons] or ["nothing"]
            others = [
                f"; not {title} ({reasons[part]})" for part, title in _TITLES.items() if part in reasons
            ]
            say_once(f"active beyond the sparse layer: {', '.join(active)}{''.join(others)}")

    def _make_passes(self, trainer: Any) -> None:
        self._model, device = trainer.model.model, trainer.device
        self._objective = Objective(trainer.model, compiles=True)
        self.passes = ReplayedPasses(self._objective.loss, trainer.world_size, device, device.type == "cuda")
        # The trainer's own update writes to every row of the gradients, and so do other ranks.
        self.passes.keeps_gradients = self.update is not None and trainer.world_size == 1

    def takeover(self, trainer: Any) -> Takeover:
        if self.update is not None and self.update.optimizer is not trainer.optimizer:
            self.update = None
            say_once("the trainer has a new optimizer, which keeps its own update")
        if self.passes is not None and self._model is not trainer.model.model:
            self._make_passes(trainer)
        step = None if self.passes is None else replayed_step(trainer, self._objective, self.passes)
        return Takeover(step, self.update)


def _why_on_any_rank(why: str | None, device: torch.device) -> str | None:
    """All the ranks must send the same collectives, so they all take our passes or none does."""
    refusals = torch.tensor(int(why is not None), device=device)
    torch.distributed.all_reduce(refusals)
    return why or ("another rank cannot use it" if refusals.item() else None)


parts_of: "weakref.WeakKeyDictionary[Any, _Parts]" = weakref.WeakKeyDictionary()


def patch_loop(kind: Any, reasons: dict[str, str]) -> None:
    """`kind` is the trainer's class. `reasons` names the parts that are already ruled out."""
    epoch, meter = kind._train_epoch, FeedMeter(_loader_advice)

    @functools.wraps(epoch)
    def train_epoch(self: Any, train_loader: Any) -> Any:
        def choose(batch: Any) -> Takeover:
            if self not in parts_of:
                parts_of[self] = _Parts(self, epoch, batch, reasons)
            return parts_of[self].takeover(self)

        with taken_over(self, choose):
            return epoch(self, MeteredLoader(train_loader, meter))

    kind._train_epoch = train_epoch
