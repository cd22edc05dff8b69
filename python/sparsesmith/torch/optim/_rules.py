"""SGD, AdamW and Ranger. docs/operations.md gives their rules."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from ... import _layouts
from ._base import Group, require_within
from ._optimizer import FusedOptimizer
from ._updater import Kind, Settings, StateKeys

Bounds = tuple[float | None, float | None]


def _adam_settings(group: Group) -> Settings:
    beta1, beta2 = group["betas"]
    require_within("betas[0]", beta1, 0, 1)
    require_within("betas[1]", beta2, 0, 1)
    require_within("eps", group["eps"], 0)
    return Settings(group["lr"], beta1, beta2, group["eps"])


def ranger_state_keys(pnm_active: bool, lookahead: bool) -> StateKeys:
    """The keys are those of nnue-pytorch's checkpoints."""
    return StateKeys(
        "grad_ma",
        "neg_grad_ma" if pnm_active else None,
        "variance_ma",
        "lookahead_params" if lookahead else None,
    )


class SGD(FusedOptimizer):
    """`torch.optim.SGD`, after clipping the gradients' global norm and before clamping the weights."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        weight_decay: float = 0,
        *,
        max_grad_norm: float | None = None,
        clamp: Bounds | None = None,
    ) -> None:
        # PyTorch's SGD needs `dampening` in the groups that it loads.
        settings = dict(lr=lr, momentum=momentum, weight_decay=weight_decay, dampening=0)
        super().__init__(params, dict(settings, max_grad_norm=max_grad_norm, clamp=clamp))

    def _kind(self) -> Kind:
        return Kind(_layouts.SGD, self._max_grad_norm() is not None)

    def _rule_settings(self, group: Group) -> Settings:
        require_within("momentum", group["momentum"], 0)
        return Settings(group["lr"], group["momentum"])

    def _state_keys(self, group: Group) -> StateKeys:
        return StateKeys("momentum_buffer" if group["momentum"] != 0 else None)


class AdamW(FusedOptimizer):
    """`torch.optim.AdamW`, after clipping the gradients' global norm and before clamping the weights."""

    _saved_step = staticmethod(lambda count: torch.tensor(count, dtype=torch.float32, device="cpu"))

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        bias_correction: bool = True,
        max_grad_norm: float | None = None,
        clamp: Bounds | None = None,
    ) -> None:
        settings = dict(
            lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, bias_correction=bias_correction
        )
        super().__init__(params, dict(settings, max_grad_norm=max_grad_norm, clamp=clamp))

    def _kind(self) -> Kind:
        return Kind(_layouts.ADAMW, self._max_grad_norm() is not None)

    def _rule_settings(self, group: Group) -> Settings:
        if not group.get("decoupled_weight_decay", True) and group["weight_decay"] != 0:
            raise ValueError(
                "these groups add their weight decay to the gradient, as Adam does and AdamW does not"
            )
        return _adam_settings(group)._replace(without_bias_correction=not group["bias_correction"])

    def _state_keys(self, group: Group) -> StateKeys:
        return StateKeys(moment="exp_avg", variance="exp_avg_sq")


class Ranger(FusedOptimizer):
    """Adam with positive-negative momentum, stable weight decay and lookahead.

    `pnm_active=False` gives Adam's momentum, and `lookahead_steps=0` turns lookahead off.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-7,
        weight_decay: float = 0,
        *,
        pnm_active: bool = True,
        pnm_momentum: float = 1.0,
        lookahead_steps: int = 5,
        lookahead_alpha: float = 0.5,
        max_grad_norm: float | None = None,
        clamp: Bounds | None = None,
    ) -> None:
        settings = dict(
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            pnm_active=pnm_active,
            pnm_momentum=pnm_momentum,
            lookahead_steps=lookahead_steps,
            lookahead_alpha=lookahead_alpha,
        )
        super().__init__(params, dict(settings, max_grad_norm=max_grad_norm, clamp=clamp))

    @torch.no_grad()
    def eval(self) -> None:
        """Puts the slow weights, clamped, into the parameters. A second call does nothing.

        Until `train()`, a state has the fast weights in place of the slow ones. Its `step` is then a pair of
        the count and, under a clamp, the exact slow weights. torch.distributed.checkpoint would drop a key
        that the resumed optimizer lacks, so these cannot have their own.
        """
        self._hand_out_counts()
        for weight, state, clamp in self._with_slow_weights(is_swapped=False):
            slow = state["lookahead_params"].to(weight.device, copy=True)
            state["lookahead_params"].copy_(weight)
            weight.copy_(slow if clamp is None else slow.clamp(*clamp))
            state["step"] = (state["step"], None if clamp is None else slow)

    @torch.no_grad()
    def train(self) -> None:
        """Puts the fast weights back. A second call does nothing."""
        self._take_back_counts()
        for weight, state, clamp in self._with_slow_weights(is_swapped=True):
            (state["step"], exact), slow = state["step"], weight.clone()
            if exact is not None and clamp is not None:
                exact = exact.to(weight.device)
                slow = torch.where(slow == exact.clamp(*clamp), exact, slow)
            weight.copy_(state["lookahead_params"])
            state["lookahead_params"].copy_(slow)

    def _with_slow_weights(self, is_swapped: bool) -> Iterator[tuple[Tensor, dict[str, Any], Any]]:
        for group in self.param_groups:
            clamp = (
                None if group["clamp"] is None or tuple(group["clamp"]) == (None, None) else group["clamp"]
            )
            for weight in group["params"]:
                state = self.state.get(weight, {})
                if "lookahead_params" in state and isinstance(state["step"], tuple) == is_swapped:
                    yield weight, state, clamp

    def _update(self) -> None:
        if any(isinstance(state.get("step"), tuple) for _, state in self._parameters_states()):
            raise RuntimeError("the parameters hold the slow weights; call the optimizer's train() first")
        super()._update()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for _, own in self._parameters_states():
            if own.pop("is_swapped", False):  # Checkpoints of 0.2 mark eval mode with this key.
                own["step"] = (int(own["step"]), None)

    def _kind(self) -> Kind:
        return Kind(
            _layouts.RANGER if self._shared("pnm_active") else _layouts.ADAMW,
            self._max_grad_norm() is not None,
            stable_decay=any(group["weight_decay"] != 0 for group in self.param_groups),
            lookahead=self._shared("lookahead_steps") > 0,
        )

    def _rule_settings(self, group: Group) -> Settings:
        steps = group["lookahead_steps"]
        if steps < 0 or steps % 1 != 0:
            raise ValueError(f"lookahead_steps must be a whole number of 0 or more, not {steps}")
        if not 0 <= group["lookahead_alpha"] <= 1:
            raise ValueError(f"lookahead_alpha must be from 0 to 1, not {group['lookahead_alpha']}")
        require_within("pnm_momentum", group["pnm_momentum"], -1)
        return _adam_settings(group)._replace(
            pnm_momentum=group["pnm_momentum"],
            lookahead_alpha=group["lookahead_alpha"],
            lookahead_period=steps,
        )

    def _state_keys(self, group: Group) -> StateKeys:
        return ranger_state_keys(group["pnm_active"], group["lookahead_steps"] > 0)
