"""The optimizer of collections. docs/collections.md is its manual."""

from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ... import _torch_private as private
from .._collection_modules import Collection
from .._collections import options
from .._collections.binding import NO_STATE, State, state_shapes
from .._collections.row_update import RowSettings, RowUpdater, Scalar
from .._collections.tables import Tables
from ._base import DeviceOptimizer, Group, require_within
from ._updater import refuse_capture

_NUMBERS = frozenset({float, int})


def _parameters_of(given: Any) -> Any:
    """A module stands for the weights of all the collections in it."""
    if not isinstance(given, nn.Module):
        return given
    collections = [module for module in given.modules() if isinstance(module, Collection)]
    if not collections:
        raise TypeError(f"TableOptimizer trains collections, and this {type(given).__name__} has none")
    return [weight for collection in collections for weight in collection.weights]


def _state_shapes(group: Group, weight: Tensor) -> dict[str, tuple[int, ...]]:
    """Gives the shapes of a table's states, under the keys that state dicts have for them."""
    shapes = state_shapes(options.rule_of(group["optimizer"]), *weight.shape)
    return dict(zip(options.STATE_KEYS[tuple(shapes)], shapes.values(), strict=True))


class _Cohort:
    """Tables of one collection and one group that have taken as many steps, and so share a launch."""

    def __init__(self, group: int, tables: Tables, updater: RowUpdater, count: Tensor) -> None:
        self.group, self.tables, self.updater, self.count = group, tables, updater, count
        # The seed is the same in every run and on every rank, so that replicas round alike.
        self.seed = torch.zeros_like(count)
        self.members: dict[int, Tensor] = {}
        self.sent: object = None
        fields = tuple(state_shapes(updater.rule, 0, 0))
        self.keys = [*zip(fields, options.STATE_KEYS[fields], strict=True)]


class TableOptimizer(DeviceOptimizer):
    """Trains collections with "sgd", "adagrad", "rowwise_adagrad" or "adam". A step moves only the rows that
    the lookups since `zero_grad()` have named.

    `tables` is a collection, a model with collections in it, or a list of those or of their weights. It may
    also be a list of groups, with any of these as "params".
    """

    _saved_step = staticmethod(lambda count: torch.tensor(count, dtype=torch.int64, device="cpu"))

    def __init__(
        self,
        tables: nn.Module | Iterable[nn.Module | Tensor | Group],
        optimizer: str = "sgd",
        lr: float | Tensor = 0.01,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        self._owners: dict[Tensor, tuple[Collection, int]] = {}
        self._forget_plan()
        given: list[Any] = [tables] if isinstance(tables, nn.Module) else list(tables)
        groups = given if not given or isinstance(given[0], dict) else [{"params": given}]
        defaults = dict(
            optimizer=options.name_of(optimizer), lr=lr, betas=betas, eps=eps, weight_decay=weight_decay
        )
        super().__init__(groups, defaults)

    def _forget_plan(self) -> None:
        self._cohorts: list[_Cohort] = []
        self._planned_for: object = None

    def add_param_group(self, param_group: Group) -> None:
        given = param_group["params"]
        items = map(_parameters_of, [given] if isinstance(given, nn.Module | Tensor) else given)
        weights = [weight for item in items for weight in (item if isinstance(item, list) else [item])]
        super().add_param_group({**param_group, "params": weights})
        group = self.param_groups.pop()
        group["optimizer"], group["params"] = (
            options.name_of(group["optimizer"]),
            [*dict.fromkeys(group["params"])],
        )
        self._settings(group)
        live = {w: (own, n) for own in Collection.live() for n, w in enumerate(own._tables.weights())}
        for weight in group["params"]:
            if weight not in live or type(weight) is not nn.Parameter:
                raise ValueError(
                    f"a parameter of shape {list(weight.shape)} is not a collection's own weight. "
                    "TableOptimizer trains only those, and not FSDP's shards of them; give the rest to "
                    "another optimizer"
                )
            if live[weight][0].optimizer is not None:
                raise ValueError("a collection that was made with optimizer= trains itself; leave that out")
        self._owners.update({weight: live[weight] for weight in group["params"]})
        self.param_groups.append(group)
        self._take_over(group)

    def _take_over(self, group: Group) -> None:
        """The state is made at once, since torch.distributed.checkpoint would otherwise make it with a step
        on dense gradients."""
        for weight in group["params"]:
            self._owners[weight][0]._tables.train_with(options.rule_of(group["optimizer"]))
            if weight.requires_grad:
                self._state_of(weight, group)

    def _state_of(self, weight: Tensor, group: Group) -> dict[str, Any]:
        """Makes what is missing, and moves what is not on the weight's device."""
        state: dict[str, Any] = self.state[weight]
        state.setdefault("step", self._saved_step(0))
        for key, shape in _state_shapes(group, weight).items():
            tensor = state[key] if key in state else weight.new_zeros(shape, dtype=torch.float32)
            state[key] = tensor.to(weight.device, torch.float32).contiguous()
        return state

    def _settings(self, group: Group) -> list[Scalar]:
        beta1, beta2 = group["betas"]
        values = [group["lr"], beta1, beta2, group["eps"], group["weight_decay"]]
        for name, value, bounds in zip(options.SETTINGS, values, options.SETTINGS.values(), strict=True):
            require_within(name, value, *bounds)
        return [value if isinstance(value, Tensor) and value.is_cuda else float(value) for value in values]

    def _signature(self) -> object:
        """It changes when a table gains or loses its gradient, or when it or anything in its state is
        replaced."""
        weights = [weight for group in self.param_groups for weight in group["params"]]
        values = [value for state in self.state.values() if type(state) is dict for value in state.values()]
        present = [weight for cohort in self._cohorts for weight in cohort.tables.weights()]
        return (
            [(len(group["params"]), group["optimizer"]) for group in self.param_groups],
            [*map(id, weights + values + present)],
            [weight.grad is None for weight in weights],
            [(cohort.count.device, next(iter(cohort.members.values())).device) for cohort in self._cohorts],
        )

    def _plan(self) -> None:
        members = {weight for group in self.param_groups for weight in group["params"]}
        self._owners = {weight: owner for weight, owner in self._owners.items() if weight in members}
        for weight, (collection, number) in self._owners.items():
            refuse_capture(weight.device)
            if collection._tables.weights()[number] is not weight:
                raise RuntimeError(
                    f"the weight of table {number} was replaced after its TableOptimizer was made, as FSDP "
                    "and load_state_dict(assign=True) do; make the optimizer afterwards"
                )
        # A table that leaves a cohort must not share its count any more.
        for _, state in self._parameters_states():
            state["step"] = self._saved_step(int(state.get("step", 0)))
        cohorts: dict[Hashable, _Cohort] = {}
        for position, group in enumerate(self.param_groups):
            for weight in [weight for weight in group["params"] if weight.grad is not None]:
                (collection, number), state = self._owners[weight], self._state_of(weight, group)
                tables, count = collection._tables, int(state["step"])
                if (key := (position, tables, count)) not in cohorts:
                    rule, settings = options.rule_of(group["optimizer"]), RowSettings(self._settings(group))
                    counter = weight.new_full((), count, dtype=torch.int64)
                    cohorts[key] = _Cohort(
                        position, tables, RowUpdater(tables.ledger, rule, settings), counter
                    )
                cohorts[key].members[number], state["step"] = weight, cohorts[key].count
        self._cohorts = list(cohorts.values())
        self._planned_for = self._signature()

    def _update(self) -> None:
        if self._signature() != self._planned_for:
            self._plan()
        for cohort in self._cohorts:
            self._send_settings(cohort)
            # The cohort keeps no state tensor between steps, so that offloading one frees its memory.
            states: dict[int, State] = dict.fromkeys(cohort.members, NO_STATE)
            for number, weight in cohort.members.items() if cohort.keys else ():
                state = self.state[weight]
                states[number] = {field: state[key] for field, key in cohort.keys}
            cohort.updater.step(cohort.tables.weights(), states, cohort.count, cohort.seed)

    def _send_settings(self, cohort: _Cohort) -> None:
        group = self.param_groups[cohort.group]
        given = (group["lr"], *group["betas"], group["eps"], group["weight_decay"])
        # Numbers that the device already has need no check.
        if not _NUMBERS.issuperset(map(type, given)) or given != cohort.sent:
            cohort.updater.settings.set(self._settings(group))
            cohort.sent = given if _NUMBERS.issuperset(map(type, given)) else None

    step = private.with_range_on_demand(DeviceOptimizer.step)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Also frees the records at once. PyTorch's own method takes longer than a small step's kernels."""
        if not set_to_none or torch.compiler.is_compiling():
            return super().zero_grad(set_to_none)
        for group in self.param_groups:
            for weight in group["params"]:
                weight.grad = None
        for cohort in self._cohorts:
            cohort.tables.ledger.release()
        return None

    def _baked_in(self) -> Hashable:
        for cohort in self._cohorts:
            self._send_settings(cohort)
        given = [value for group in self.param_groups for value in self._settings(group)]
        return (
            *[(cohort, cohort.updater.binding.bound) for cohort in self._cohorts],
            *[group["optimizer"] for group in self.param_groups],
            *[value.data_ptr() if isinstance(value, Tensor) else None for value in given],
        )

    def _complete_groups(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        """PyTorch would cast the state to a 16-bit table's type, so each one goes past it unseen."""
        completed = super()._complete_groups(state_dict)
        states = dict(completed["state"])
        for own, saved in zip(self.param_groups, completed["param_groups"], strict=False):
            if saved.get("optimizer") != own["optimizer"]:
                raise ValueError(f"the state dict is of {saved.get('optimizer')}, not of {own['optimizer']}")
            for weight, key in zip(own["params"], saved["params"], strict=False):
                for name, shape in _state_shapes(own, weight).items():
                    if key in states and getattr(states[key].get(name), "shape", None) != shape:
                        raise ValueError(
                            f"the state dict has no {name} of shape {list(shape)} for table {key}"
                        )
                if key in states:
                    states[key] = _Unseen(states[key])
        return {**completed, "state": states}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_owners": self._owners}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._forget_plan()
        for weight, own in self._parameters_states():
            self.state[weight] = dict(own.state if isinstance(own, _Unseen) else own)
            # The tables of a cohort come out of a copy with one tensor for their counts.
            self.state[weight]["step"] = self._saved_step(int(self.state[weight].get("step", 0)))
        for group in self.param_groups:
            self._take_over(group)


class _Unseen:
    def __init__(self, state: dict[str, Any]) -> None:
        self.state = state
