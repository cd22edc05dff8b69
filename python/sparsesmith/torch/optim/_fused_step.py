"""Takes the steps of an optimizer that is not ours with the fused update.

The optimizer keeps its own groups and state, so its schedules and checkpoints work as they did, and its own
`step` can take over at any time. The device keeps a copy of its step counts.
"""

import operator
from typing import Any

import torch
from torch import Tensor

from ... import _layouts
from ... import _torch_private as private
from .._core import deferral, traps
from .._core.eager import are_same
from ._base import Group
from ._optimizer import UNSUPPORTED
from ._rules import ranger_state_keys
from ._updater import Kind, Settings, StateKeys, Updater, is_one_block, seal, why_not_updatable

_ranger_settings = operator.itemgetter("lr", "betas", "eps", "weight_decay", "pnm_momentum")


def _is_ranger_lite(optimizer: Any) -> bool:
    return hasattr(optimizer, "lookahead_mergetime")


def _why_not_ranger(optimizer: Any, weights: list[Tensor]) -> str | None:
    if optimizer.normloss_active or optimizer.use_legacy_scoping_bug:
        return "ranger21 has another rule"
    decayed = [group for group in optimizer.param_groups if group["weight_decay"] != 0]
    if decayed and optimizer.param_size not in (0, sum([weight.numel() for weight in weights])):
        return "its weight decay was scaled for other parameters than now have gradients"
    if any(group["eps"] != optimizer.eps for group in decayed):
        return "a group with weight decay has an eps of its own"
    return None


def _why_not_pytorchs(optimizer: Any) -> str | None:
    if type(optimizer) not in (torch.optim.AdamW, torch.optim.SGD):
        return f"{type(optimizer).__name__} has another rule"
    if hasattr(optimizer, "found_inf"):
        return "GradScaler leaves the unscaling to it"
    for group in optimizer.param_groups:
        if any(map(group.get, UNSUPPORTED)):
            return f"it has {next(filter(group.get, UNSUPPORTED))}"
    return None


class FusedStep:
    """Called with an optimizer, it does what the `step()` of torch.optim.AdamW, torch.optim.SGD or
    nnue-pytorch's RangerLite does, without the hooks. Keep one for each optimizer, and ask `why_not` before
    each step."""

    def __init__(self) -> None:
        self._updater: Updater | None = None
        self._checked: object = None
        self._counted: object = None
        self._weights: list[Tensor] = []

    def why_not(self, optimizer: Any) -> str | None:
        """Says why the fused update would differ from the optimizer's own next step, if it would."""
        members = [weight for group in optimizer.param_groups for weight in group["params"]]
        gradients = [weight.grad for weight in members]
        weights = [weight for weight, own in zip(members, gradients, strict=True) if own is not None]
        why = (
            _why_not_ranger(optimizer, weights)
            if _is_ranger_lite(optimizer)
            else _why_not_pytorchs(optimizer)
        )
        if why is None and any([g is not None and (type(g) is not Tensor or g.is_sparse) for g in gradients]):
            why = "a gradient is sparse, or of a subclass"
        weights = traps.reals(weights)
        if why is None and self._checked != (addresses := [*map(Tensor.data_ptr, weights)]):
            why = next(filter(None, map(why_not_updatable, weights)), None)
            if why is None and not all(map(is_one_block, weights)):
                why = "a parameter is not one dense block of memory"
            if len({weight.device for weight in weights}) > 1 or len(set(addresses)) < len(addresses):
                why = "its parameters are on several devices, or share memory"
            self._checked = None if why else addresses
        if why:
            # The optimizer's own step may write to its state in ways that PyTorch does not count.
            self._updater = None
            deferral.settle()
        return why

    def __call__(self, optimizer: Any, max_grad_norm: float | None = None) -> None:
        """With `max_grad_norm`, it first does what `clip_grad_norm_` does for the optimizer's parameters."""
        trained = [(w, g) for g in optimizer.param_groups for w in g["params"] if w.grad is not None]
        if not trained:
            return
        weights = [weight for weight, _ in trained]
        if self._updater is None or self._updater.device != weights[0].device:
            self._updater, self._counted = Updater(weights[0].device), None
        if _is_ranger_lite(optimizer):
            self._step_ranger(self._updater, optimizer, trained, max_grad_norm)
        elif isinstance(optimizer, torch.optim.SGD):
            self._step_sgd(self._updater, optimizer, trained, max_grad_norm)
        else:
            self._step_adamw(self._updater, optimizer, trained, max_grad_norm)
        torch.autograd.graph.increment_version(weights)
        self._updater.forget_removed(optimizer, len(weights))

    def _step_sgd(
        self, updater: Updater, optimizer: Any, trained: list[tuple[Tensor, Group]], limit: float | None
    ) -> None:
        settings = [Settings(g["lr"], g["momentum"], weight_decay=g["weight_decay"]) for _, g in trained]
        keys = [StateKeys("momentum_buffer" if g["momentum"] != 0 else None) for _, g in trained]
        states: list[Any] = [optimizer.state[w] if g["momentum"] != 0 else {} for w, g in trained]
        kind = Kind(_layouts.SGD, limit is not None)
        updater.step(kind, [w for w, _ in trained], states, keys, [*range(len(trained))], settings, limit)

    def _step_adamw(
        self, updater: Updater, optimizer: Any, trained: list[tuple[Tensor, Group]], limit: float | None
    ) -> None:
        weights = [weight for weight, _ in trained]
        states = [optimizer.state[weight] for weight in weights]
        for (weight, group), state in zip(trained, states, strict=True):
            if "step" not in state:
                device = weight.device if group["capturable"] or group["fused"] else "cpu"
                state["step"] = torch.zeros((), dtype=torch.float32, device=device)
        counts = [state["step"] for state in states]
        # A write through `.data` changes no version, but it breaks the seal.
        torch.autograd.graph.increment_version([count for count in counts if not private.is_sealed(count)])
        if self._counted != [*map(id, weights + counts), *map(private.version_of, counts)]:
            for weight, count in zip(weights, counts, strict=True):
                updater.progress(weight).step.copy_(count)
        settings = [
            Settings(g["lr"], g["betas"][0], g["betas"][1], g["eps"], g["weight_decay"]) for _, g in trained
        ]
        keys = [StateKeys(moment="exp_avg", variance="exp_avg_sq")] * len(trained)
        kind = Kind(_layouts.ADAMW, limit is not None)
        updater.step(kind, weights, states, keys, [*range(len(trained))], settings, limit)
        private.add_to_each(counts, 1)
        seal(counts)
        self._counted = [*map(id, weights + counts), *map(private.version_of, counts)]
        self._counts = counts  # While these live, no other tensor has their ids.

    def _step_ranger(
        self, updater: Updater, optimizer: Any, trained: list[tuple[Tensor, Group]], limit: float | None
    ) -> None:
        kind = Kind(
            _layouts.RANGER if optimizer.pnm_active else _layouts.ADAMW,
            clips=limit is not None,
            stable_decay=any([group["weight_decay"] != 0 for _, group in trained]),
            lookahead=bool(optimizer.lookahead_active),
        )
        alpha, period = optimizer.lookahead_alpha, max(1, optimizer.lookahead_mergetime)
        since_merge = min(optimizer.lookahead_step, period - 1)
        weights = [weight for weight, _ in trained]
        states = [*map(optimizer.state.__getitem__, weights)]
        counts = [state.setdefault("step", 0) for state in states]
        # Neighbours of one group that have taken as many steps share their settings.
        settings: list[tuple[Any, ...]] = []
        numbers, last = [], None
        for (_, group), count in zip(trained, counts, strict=True):
            if last is None or last[0] is not group or last[1] != count:
                last = group, count
                # RangerLite counts the steps to a merge apart from the others, and anew after a resume.
                lr, (beta1, beta2), eps, decay, momentum = _ranger_settings(group)
                phase = (since_merge - count) % period
                # These are the fields of Settings, which takes five times as long to make.
                settings.append((lr, beta1, beta2, eps, decay, momentum, 0, alpha, period, phase, 0, 0))
            numbers.append(len(settings) - 1)
        if self._counted != counts or not are_same(self._weights, weights):
            for weight, count in zip(weights, counts, strict=True):
                updater.progress(weight).step.fill_(count)
        keys = [ranger_state_keys(optimizer.pnm_active, kind.lookahead)] * len(trained)
        updater.step(kind, weights, states, keys, numbers, settings, limit)
        for state in states:
            state["step"] += 1
        self._counted, self._weights = [count + 1 for count in counts], weights
        optimizer.param_size = optimizer.param_size or sum([weight.numel() for weight in weights])
        if kind.lookahead:
            optimizer.lookahead_step = (since_merge + 1) % period
