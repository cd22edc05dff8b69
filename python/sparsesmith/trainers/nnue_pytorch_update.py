"""Takes the steps of nnue-pytorch's RangerLite with the update.

The trainer's optimizer object stays, with its own groups and state, so schedules, checkpoints and its
swapping of slow weights work as they did. The device keeps a copy of its step counts.
"""

from typing import Any

import torch

from .. import _layouts
from ..torch.optim._rules import ranger_state_keys
from ..torch.optim._updater import Kind, Settings, Updater, why_not_updatable


def why_not_ranger(optimizer: Any) -> str | None:
    if not all(hasattr(optimizer, name) for name in ("pnm_active", "lookahead_step", "lookahead_alpha")):
        return f"{type(optimizer).__name__} has another rule"
    if getattr(optimizer, "normloss_active", False) or getattr(optimizer, "use_legacy_scoping_bug", False):
        return "ranger21 has another rule"
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    if len({weight.device for weight in weights}) != 1:
        return "the parameters are on several devices"
    return next(filter(None, map(why_not_updatable, weights)), None)


class RangerUpdate:
    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer
        self._updater: Updater | None = None
        self._counted: tuple[int, ...] = ()  # The weights' ids, and then the counts that the device has.

    @torch.no_grad()
    def step(self, max_grad_norm: float | None) -> None:
        """Does what `clip_grad_norm_` and then the optimizer's `step` would."""
        optimizer = self.optimizer
        trained = [
            (w, group) for group in optimizer.param_groups for w in group["params"] if w.grad is not None
        ]
        if not trained:
            return
        if self._updater is None or self._updater.device != trained[0][0].device:
            self._updater, self._counted = Updater(trained[0][0].device), ()
        kind = Kind(
            _layouts.RANGER if optimizer.pnm_active else _layouts.ADAMW,
            clips=max_grad_norm is not None,
            stable_decay=any(group["weight_decay"] != 0 for _, group in trained),
            lookahead=bool(optimizer.lookahead_active),
        )
        keys = ranger_state_keys(optimizer.pnm_active, kind.lookahead)
        period = max(1, optimizer.lookahead_mergetime)
        since_merge = min(optimizer.lookahead_step, period - 1)
        weights = [weight for weight, _ in trained]
        states = [*map(optimizer.state.__getitem__, weights)]
        counts = [state.setdefault("step", 0) for state in states]
        # Neighbours of one group that have taken as many steps share their settings.
        settings: list[Settings] = []
        numbers, last = [], None
        for (_, group), count in zip(trained, counts, strict=True):
            if last != (last := (id(group), count)):
                # The trainer counts the steps to a merge apart from the others, and anew after a resume.
                settings.append(self._settings(group, period, (since_merge - count) % period))
            numbers.append(len(settings) - 1)
        entries = self._updater.describe_all(weights, states, keys, numbers, kind)
        if self._counted != (expected := (*map(id, weights), *counts)):
            for weight, count in zip(weights, counts, strict=True):
                self._updater.progress(weight).step.fill_(count)
        self._updater.step(kind, entries, settings, max_grad_norm)
        for state in states:
            state["step"] += 1
        self._counted = (*expected[: len(weights)], *[count + 1 for count in counts])
        if kind.lookahead:
            optimizer.lookahead_step = (since_merge + 1) % period
        torch.autograd.graph.increment_version(weights)

    def _settings(self, group: dict[str, Any], period: int, phase: int) -> Settings:
        return Settings(
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            eps=group["eps"],
            weight_decay=group["weight_decay"],
            pnm_momentum=group["pnm_momentum"],
            lookahead_alpha=self.optimizer.lookahead_alpha,
            lookahead_period=period,
            lookahead_phase=phase,
        )
