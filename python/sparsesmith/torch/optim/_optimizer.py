"""What SGD, AdamW and Ranger share: groups, clipping and clamping."""

import collections
import math
import sys
import traceback
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from ... import _torch_private as private
from .._core import kept_gradients, traps
from .._core.eager import are_same
from .._core.launch import is_capturing
from .._core.ranks import has_other_ranks
from ._base import DeviceOptimizer, Group, require_within
from ._updater import Kind, Settings, StateKeys, Updater, is_one_block, refuse_capture, require_updatable

# PyTorch's groups may hold these, and our rules have only their defaults.
UNSUPPORTED = ("amsgrad", "maximize", "nesterov", "dampening", "differentiable")

# These modules give each rank's optimizer a shard of the parameters.
_SHARDERS = (
    "torch.distributed.optim.zero_redundancy_optimizer",
    "deepspeed.runtime.zero",
    "fairscale.optim.oss",
)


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


def _refuse_shards(weights: list[Tensor]) -> None:
    if not has_other_ranks():
        return
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    if any(map(private.is_fsdp_shard, weights)) or any(name.startswith(_SHARDERS) for name in callers):
        raise ValueError(
            "max_grad_norm and Ranger's weight_decay need all the parameters, but under ZeRO or FSDP this "
            "rank has only a shard. Clip with clip_grad_norm_, or FSDP's own, before the step, and decay "
            "with AdamW"
        )


class _Item(NamedTuple):
    """`block` is what the kernel updates: the weight itself, or a dense copy of its elements at `places`."""

    weight: Tensor
    block: Tensor
    places: Any
    state: dict[str, Any]
    keys: StateKeys
    group: int


class FusedOptimizer(DeviceOptimizer):
    """A subclass gives its kind of update, and each group's settings and state keys."""

    _checked: tuple[list[Any], list[Settings]] = ([], [])

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        self._updaters: dict[torch.device, Updater] = {}
        self._blocks: dict[Tensor, Tensor] = {}
        self._is_whole = False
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

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not torch.compiler.is_compiling() and kept_gradients.postponed and set_to_none:
            for updater in self._updaters.values():
                updater.drop_deferred_gradients()
        super().zero_grad(set_to_none)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        try:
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

    def _all_settings(self) -> list[Settings]:
        """Checking them takes a third of a graphed step's Python, so those of unchanged groups are kept."""
        values = [value for group in self.param_groups for name, value in group.items() if name != "params"]
        if not are_same(values, self._checked[0]):
            settings = list(map(self._settings, self.param_groups))
            # A list or a tensor may change in place.
            self._checked = (
                [] if any([isinstance(value, list | Tensor) for value in values]) else values,
                settings,
            )
        return self._checked[1]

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

    def _updater(self, device: torch.device) -> Updater:
        if device not in self._updaters:
            self._updaters[device] = Updater(device)
        return self._updaters[device]

    def _rounds(self, kind: Kind) -> dict[tuple[int, torch.device], list[tuple[Tensor, int]]]:
        """Gives the weights that have a gradient, with their groups' numbers, by launch.

        Memory that stands several times in the groups takes a step for each, in turn, as in PyTorch.
        """
        rounds: dict[tuple[int, torch.device], list[tuple[Tensor, int]]] = {}
        turns: collections.defaultdict[int, int] = collections.defaultdict(int)
        for number, group in enumerate(self.param_groups):
            for weight in [weight for weight in group["params"] if weight.grad is not None]:
                require_updatable(real := traps.real(weight))
                turns[memory := real.data_ptr() or id(weight)] += 1
                rounds.setdefault((turns[memory], weight.device), []).append((weight, number))
        if rounds and (kind.clips or kind.stable_decay):
            if len(rounds) > 1:
                raise ValueError(
                    "clipping and stable weight decay need all parameters on one device, and each of them "
                    "once"
                )
            if not self._is_whole:
                _refuse_shards([weight for weight, _ in next(iter(rounds.values()))])
                self._is_whole = True
        return rounds

    def _update(self) -> None:
        kind, settings = self._kind(), self._all_settings()
        keys, limit = list(map(self._state_keys, self.param_groups)), self._max_grad_norm()
        stepped: collections.Counter[torch.device] = collections.Counter()
        rounds = self._rounds(kind)
        # In its first step, PyTorch's SGD starts the momentum anew at each repeat of a parameter.
        restarts = {
            w for (turn, _), own in rounds.items() if turn > 1 for w, _ in own if not self.state.get(w)
        }
        for (_, device), members in rounds.items():
            updater, items = self._updater(device), []
            for weight, number in members:
                # Plain SGD leaves alone the elements that a sparse gradient does not name.
                is_local = (
                    not any(keys[number])
                    and settings[number].moves_only_named()
                    and _gradient_of(weight).is_sparse
                )
                if is_local and not kind.clips:
                    gradient = _gradient_of(weight)
                    updater.send(settings, limit)
                    rate = updater.rate(number) if is_capturing() else settings[number].lr
                    if isinstance(rate, Tensor):
                        weight.add_(gradient * -rate.reshape(()))
                    else:
                        weight.add_(gradient, alpha=-rate)
                    continue
                block, places = _named_elements(weight) if is_local else self._block_of(weight)
                state = self.state[weight] if any(keys[number]) else {}
                if keys[number].variance:
                    _adopt_step(updater, block, state)
                elif restarts and weight in restarts:
                    state.clear()
                items.append(_Item(weight, block, places, state, keys[number], number))
            if items:
                weights, blocks, _, states, all_keys, numbers = map(list, zip(*items, strict=True))
                updater.step(kind, blocks, states, all_keys, numbers, settings, limit)
                for item in items:
                    if item.block is not item.weight:
                        _write_back(item, kind.clips)
                torch.autograd.graph.increment_version(weights)
                stepped[device] += len(items)
        if self._blocks:
            members_now = {weight for group in self.param_groups for weight in group["params"]}
            self._blocks = {weight: block for weight, block in self._blocks.items() if weight in members_now}
        for device, updater in self._updaters.items():
            updater.forget_removed(self, stepped[device], self._blocks.values())

    def _block_of(self, weight: Tensor) -> tuple[Tensor, Any]:
        """A parameter with gaps, such as some columns of a matrix, is updated in a dense copy."""
        if is_one_block(weight):
            return weight, None
        block = self._blocks.get(weight)
        if block is None or block.shape != weight.shape or block.device != weight.device:
            block = self._blocks[weight] = torch.empty_like(weight)
        block.copy_(weight).grad = weight.grad
        return block, ...

    def _baked_in(self) -> Hashable:
        settings, limit = self._all_settings(), self._max_grad_norm()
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
        return self._kind(), *keys, *places, *versions, *[own.moves_only_named() for own in settings]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        vars(self).update({"_updaters": {}, "_blocks": {}, "_is_whole": False} | vars(self))


def _gradient_of(weight: Tensor) -> Tensor:
    assert weight.grad is not None
    return weight.grad


def _named_elements(weight: Tensor) -> tuple[Tensor, Any]:
    """Gives a dense copy of the elements that the weight's sparse gradient names, and their places."""
    weight.grad = gradient = _gradient_of(weight).coalesce()
    places = tuple(gradient.indices())
    block = weight[places].contiguous()
    block.grad = gradient.values()
    return block, places


def _write_back(item: _Item, has_clipped: bool) -> None:
    item.weight[item.places] = item.block
    gradient: Any = item.weight.grad
    if has_clipped and (item.places is not ... or not gradient.is_sparse):
        (gradient.values() if gradient.is_sparse else gradient).copy_(item.block.grad)
    item.block.grad = None


def _adopt_step(updater: Updater, block: Tensor, state: dict[str, Any]) -> None:
    """The state's `step` becomes the device's own counter, which starts from the count that it held."""
    progress, count = updater.progress(block), state.get("step", 0)
    if not (isinstance(count, Tensor) and count.data_ptr() == progress.words.data_ptr()):
        refuse_capture(block.device)
        # The state gets a view of its own, since offloading may point that at other memory.
        state["step"] = progress.step.fill_(int(count)).detach()
