"""What our optimizers share: groups, state dicts, clipping and clamping."""

import math
from collections.abc import Callable, Hashable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from ... import _torch_private as private
from ._updater import Kind, Settings, StateKeys, Updater, refuse_capture

Group = dict[str, Any]

# PyTorch's groups may hold these, and our rules have only their defaults.
UNSUPPORTED = ("amsgrad", "maximize", "nesterov", "dampening", "differentiable")


def require_within(name: str, value: Any, low: float, high: float = math.inf) -> None:
    """The range includes `low` but not `high`. A tensor on a GPU is not read, since that would wait."""
    if not (isinstance(value, Tensor) and value.is_cuda) and not low <= value < high:
        bounds = f"at least {low}" + (f" and below {high}" if high < math.inf else " and finite")
        raise ValueError(f"{name} must be {bounds}, not {value}")


def _bounds(clamp: Any) -> tuple[float, float]:
    """A bound of None is no bound."""
    if clamp is None:
        return 0.0, 0.0
    if isinstance(clamp, tuple | list) and len(clamp) == 2:
        low, high = (
            far if bound is None else float(bound)
            for bound, far in zip(clamp, (-math.inf, math.inf), strict=True)
        )
        if low < high:
            return low, high
    raise ValueError(f"clamp must be a pair (low, high) with low below high, not {clamp}")


class FusedOptimizer(torch.optim.Optimizer):
    """A subclass gives its kind of update, and each group's settings and state keys."""

    # This function gives a step count the form that a state dict holds. A rule with no count has None.
    _saved_step: ClassVar[Any] = None

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        self._updaters: dict[torch.device, Updater] = {}
        super().__init__(params, defaults)

    def _kind(self) -> Kind:
        raise NotImplementedError

    def _rule_settings(self, group: Group) -> Settings:
        """Raises ValueError for a setting that is out of its range."""
        raise NotImplementedError

    def _state_keys(self, group: Group) -> StateKeys:
        raise NotImplementedError

    @property
    def grad_norm(self) -> Tensor | None:
        """The norm that the last step found before clipping, on the device. It is None without clipping."""
        if self._max_grad_norm() is None or not self._updaters:
            return None
        return next(iter(self._updaters.values())).totals[0].clone()

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        try:
            if len(set(param_group["params"])) != len(param_group["params"]):
                raise ValueError("a parameter stands twice in one group")
            self._settings(param_group)
            self._max_grad_norm()
        except ValueError:
            self.param_groups.pop()
            raise

    def _settings(self, group: Group) -> Settings:
        for name in UNSUPPORTED:
            if group.get(name):
                raise ValueError(f"{name} is {group[name]}, which sparsesmith's optimizers do not have")
        require_within("lr", group["lr"], 0)
        require_within("weight_decay", group["weight_decay"], 0)
        low, high = _bounds(group["clamp"])
        return self._rule_settings(group)._replace(weight_decay=group["weight_decay"], low=low, high=high)

    def _parameters_states(self) -> list[tuple[Tensor, dict[str, Any]]]:
        """PyTorch also lets a user keep values of their own in `state`, under other keys."""
        return [(key, state) for key, state in self.state.items() if isinstance(key, Tensor)]

    def _shared(self, name: str) -> Any:
        values = {group[name] for group in self.param_groups}
        if len(values) > 1:
            raise ValueError(f"{name} holds for all the groups together, but they have {values}")
        return values.pop()

    def _max_grad_norm(self) -> float | None:
        limit: float | None = self._shared("max_grad_norm")
        if limit is not None and not limit > 0:
            raise ValueError(f"max_grad_norm must be positive or None, not {limit}")
        return limit

    @private.never_traced
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Clips, updates and clamps every parameter that has a gradient. It never waits for the GPU."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            self._update()
        return loss

    def _update(self) -> None:
        kind, settings = self._kind(), list(map(self._settings, self.param_groups))
        items: dict[torch.device, list[tuple[Tensor, dict[str, Any], StateKeys, int]]] = {}
        for number, group in enumerate(self.param_groups):
            keys = self._state_keys(group)
            for weight in group["params"]:
                if weight.grad is not None:
                    state = self.state[weight] if any(keys) else {}
                    items.setdefault(weight.device, []).append((weight, state, keys, number))
        if len(items) > 1 and (kind.clips or kind.stable_decay):
            devices = " and ".join(map(str, items))
            raise ValueError(
                f"clipping and stable weight decay need all parameters on one device, not {devices}"
            )
        for device, own in items.items():
            if device not in self._updaters:
                self._updaters[device] = Updater(device)
            updater = self._updaters[device]
            weights, states, all_keys, numbers = map(list, zip(*own, strict=True))
            for weight, state in zip(weights, states, strict=True):
                self._adopt_step(updater, weight, state)
            updater.step(kind, weights, states, all_keys, numbers, settings, self._max_grad_norm())
            torch.autograd.graph.increment_version(weights)
        for device, updater in self._updaters.items():
            updater.forget_removed(self, len(items.get(device, ())))

    def _adopt_step(self, updater: Updater, weight: Tensor, state: dict[str, Any]) -> None:
        """The state's `step` becomes the device's own counter, which starts from the count that it held."""
        progress, count = updater.progress(weight), state.get("step", 0)
        if type(self)._saved_step is not None and not (
            isinstance(count, Tensor) and count.data_ptr() == progress.words.data_ptr()
        ):
            refuse_capture(weight.device)
            # The state gets a view of its own, since offloading may point that at other memory.
            state["step"] = progress.step.fill_(count).detach()

    def before_replay(self) -> Hashable:
        """Sends the groups' settings to the device. Call it before you replay a graph of your own.

        A graph is stale once the result differs from what it was at the capture.
        """
        settings, limit = list(map(self._settings, self.param_groups)), self._max_grad_norm()
        places = [
            (
                *[(place, value.data_ptr()) for place, value in updater.upload(settings, limit)],
                updater.scalars.data_ptr(),
            )
            for updater in self._updaters.values()
        ]
        keys = list(map(self._state_keys, self.param_groups))
        versions = [
            private.version_of(state[keys[0].variance])
            for _, state in self._parameters_states()
            if keys[0].variance in state
        ]
        return self._kind(), *keys, *places, *versions

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        if (form := type(self)._saved_step) is not None:
            saved["state"] = {
                key: {**state, "step": form(int(state["step"]))}
                if isinstance(state, dict) and "step" in state
                else state
                for key, state in saved["state"].items()
            }
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A setting that the saved groups lack, as PyTorch's lack `clamp`, keeps its present value."""
        groups = state_dict["param_groups"]
        if len(groups) == len(self.param_groups):
            groups = [{**own, **saved} for own, saved in zip(self.param_groups, groups, strict=True)]
            for group in groups:
                self._settings(group)
        super().load_state_dict({**state_dict, "param_groups": groups})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.setdefault("_updaters", {})
