"""What all our optimizers share: step counts that live on the device, and state dicts."""

import math
from collections.abc import Callable, Hashable
from typing import Any, ClassVar

import torch
from torch import Tensor

from ... import _torch_private as private
from .._core.checkpoints import allow_older_checkpoints
from .._nnue.column_major import take_back_state

Group = dict[str, Any]


def require_within(name: str, value: Any, low: float, high: float = math.inf) -> None:
    """The range includes `low` but not `high`. A tensor on a GPU is not read, since that would wait."""
    if isinstance(value, Tensor) and value.numel() != 1:
        raise ValueError(f"Tensor {name} must be 1-element, but its shape is {list(value.shape)}")
    if not (isinstance(value, Tensor) and value.is_cuda) and not low <= value < high:
        bounds = f"at least {low}" + (f" and below {high}" if high < math.inf else " and finite")
        raise ValueError(f"{name} must be {bounds}, not {value}")


def _misplaced(states: dict[Any, Any]) -> dict[int, dict[str, Any]]:
    """torch.distributed.checkpoint loads a value that is no tensor, such as Ranger's count, under the text of
    its parameter's number."""
    return {key: states[str(key)] for key in states if type(key) is int and str(key) in states}


class DeviceOptimizer(torch.optim.Optimizer):
    """Between steps, a state's `step` is the device's own counter, which a CUDA graph can advance.

    A state dict has the states themselves, as PyTorch's does, so that a checkpoint can be loaded into it in
    place. From then until the next step, each `step` is a copy in the form that checkpoints have.
    """

    # This function gives a step count the form that a state dict holds.
    _saved_step: ClassVar[Any] = int

    def __init__(self, params: Any, defaults: Group) -> None:
        # Each weight has its counter here, with the count that its state got in place of that.
        self._handed_out: dict[Tensor, tuple[Tensor, int]] = {}
        self._saved_states: dict[Any, Any] = {}
        super().__init__(params, defaults)

    def _update(self) -> None:
        raise NotImplementedError

    def _settings(self, group: Group) -> Any:
        """Raises ValueError for a setting that is out of its range."""
        raise NotImplementedError

    def _baked_in(self) -> Hashable:
        """Sends the settings to the device, and gives what else a captured step depends on."""
        raise NotImplementedError

    def _parameters_states(self) -> list[tuple[Tensor, dict[str, Any]]]:
        """PyTorch also lets a user keep values of their own in `state`, under other keys."""
        return [(key, state) for key, state in self.state.items() if isinstance(key, Tensor)]

    def _hand_out_counts(self) -> None:
        self._take_back_counts()
        for weight, state in self._parameters_states():
            if isinstance(counter := state.get("step"), Tensor):
                count = int(counter)
                self._handed_out[weight], state["step"] = (counter, count), type(self)._saved_step(count)

    def _take_back_counts(self) -> None:
        """A copy that has changed stays, and the next step gives its count to the device."""
        if self._saved_states:
            take_back_state(self)
            weights = [weight for group in self.param_groups for weight in group["params"]]
            for number, loaded in _misplaced(self._saved_states).items():
                self.state[weights[number]].update(loaded)
        handed_out, self._handed_out, self._saved_states = self._handed_out, {}, {}
        for weight, (counter, count) in handed_out.items():
            now = self.state.get(weight, {}).get("step")
            if isinstance(now, tuple):  # Ranger is in eval mode.
                self._handed_out[weight] = counter, count
            elif now is not None and int(now) == count:
                self.state[weight]["step"] = counter

    @private.never_traced
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._take_back_counts()
        with torch.no_grad():
            self._update()
        return loss

    def before_replay(self) -> Hashable:
        """Sends the groups' settings to the device. Call it before you replay a graph of your own.

        A graph is stale once the result differs from what it was at the capture.
        """
        self._take_back_counts()
        counts = [state.get("step") for _, state in self._parameters_states()]
        return self._baked_in(), *[
            count.data_ptr() if isinstance(count, Tensor) else id(count) for count in counts
        ]

    def state_dict(self) -> dict[str, Any]:
        allow_older_checkpoints()
        self._hand_out_counts()
        saved = super().state_dict()
        if any(isinstance(state.get("step"), int | tuple) for _, state in self._parameters_states()):
            self._saved_states = saved.get("state", {})
        return saved

    def _complete_groups(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        groups = state_dict["param_groups"]
        if len(groups) == len(self.param_groups):
            groups = [{**own, **saved} for own, saved in zip(self.param_groups, groups, strict=True)]
            for group in groups:
                self._settings(group)
        misplaced = _misplaced(state_dict["state"])
        states = {key: own for key, own in state_dict["state"].items() if key not in map(str, misplaced)}
        states |= {number: states[number] | loaded for number, loaded in misplaced.items()}
        return {**state_dict, "state": states, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A setting that the saved groups lack, as PyTorch's lack `clamp`, keeps its present value."""
        # This hook runs after the user's own, which may adapt the state dict.
        with self.register_load_state_dict_pre_hook(type(self)._complete_groups):  # type: ignore[arg-type]
            super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        self._take_back_counts()
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._handed_out, self._saved_states = {}, {}
