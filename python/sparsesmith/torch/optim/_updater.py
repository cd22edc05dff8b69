"""From parameters and their optimizer state to one call of the update."""

import ctypes
import itertools
import operator
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _layouts, _native
from .._core.arguments import is_supported
from .._core.eager import are_plain
from .._core.kept_gradients import KeptGradient
from .._core.launch import Launcher

_NATIVE = _native.Operation("update", passes=("forward",))

Scalar = float | Tensor
_NUMBERS = frozenset({float, int, bool})
_version = operator.attrgetter("_version")


class Settings(NamedTuple):
    """The fields of sparsesmith_update_group, in its order. A tensor on the device is read at each step."""

    lr: Scalar
    beta1: Scalar = 0.0
    beta2: Scalar = 0.0
    eps: float = 0.0
    weight_decay: Scalar = 0.0
    pnm_momentum: float = 0.0
    without_bias_correction: float = 0.0
    lookahead_alpha: float = 0.0
    lookahead_period: float = 0.0
    lookahead_phase: float = 0.0
    low: float = 0.0
    high: float = 0.0


class Kind(NamedTuple):
    """What selects the update's kernels, apart from the tensors' sizes."""

    rule: int
    clips: bool
    stable_decay: bool = False
    lookahead: bool = False


class StateKeys(NamedTuple):
    """The key in a parameter's state for each tensor of sparsesmith_update_tensor that it has."""

    moment: str | None = None
    other_moment: str | None = None
    variance: str | None = None
    slow_weight: str | None = None


class Progress:
    """One parameter's sparsesmith_update_progress."""

    def __init__(self, device: torch.device) -> None:
        self.words = torch.zeros(2, dtype=torch.int64, device=device)
        self.step = self.words[0]
        # The variance whose sum the device holds, and its version when that sum was taken.
        self._summed: tuple[Tensor, int] | None = None
        # The parameter's last entry, with the state and the addresses that it was checked for.
        self.entry = _layouts.UpdateTensor()
        self.checked_state: list[Any] = []
        self.checked_for: object = None

    def follow(self, variance: Tensor | None) -> None:
        """Makes the sum that of `variance`. None stands for a step that will not keep the sum."""
        if variance is None:
            self._summed = None
        elif self._summed is None or self._summed[0] is not variance or self._summed[1] != variance._version:
            refuse_capture(variance.device)
            self.words.view(torch.float32)[2].copy_(variance.sum())
            self._summed = variance, variance._version


def refuse_capture(device: torch.device) -> None:
    """For work that must happen once, and that a graph would repeat at every replay."""
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("take one step, with the same settings and state, before capturing the optimizer")


def _lies_like(tensor: Tensor, weight: Tensor) -> bool:
    return (
        tensor.dtype is torch.float32
        and tensor.device == weight.device
        and tensor.layout is torch.strided
        and (tensor.stride() == weight.stride() or (tensor.is_contiguous() and weight.is_contiguous()))
        and are_plain((tensor,))
    )


def _laid_out_like(name: str, tensor: Tensor, weight: Tensor) -> Tensor:
    if tensor.shape != weight.shape:
        raise ValueError(f"a parameter of shape {list(weight.shape)} has a {name} of {list(tensor.shape)}")
    return tensor if _lies_like(tensor, weight) else torch.empty_like(weight).copy_(tensor.to_dense())


def why_not_updatable(weight: Tensor) -> str | None:
    if weight.dtype is not torch.float32:
        return f"a parameter is {weight.dtype}, and the update takes float32"
    if not is_supported(weight.device):
        return f"a parameter is on {weight.device}, and the update runs on NVIDIA GPUs and on the CPU"
    if not are_plain((weight,)) or not (
        weight.is_contiguous() or weight.permute(weight.dim_order()).is_contiguous()
    ):
        return f"a parameter of shape {list(weight.shape)} is not one dense block of memory"
    return None


def _addresses(weight: Tensor, keys: StateKeys, state: Sequence[Tensor | None]) -> object:
    """It changes when a tensor's `.data` is replaced, or its storage is released."""
    places = [tensor.data_ptr() for tensor in state if tensor is not None]
    return weight.data_ptr(), weight.dtype, weight.shape, weight.stride(), keys, places


class _Described(NamedTuple):
    """The entries of the last step, and the tensors that they stand for."""

    ids: Sequence[int] = ()
    signature: object = None
    entries: Sequence[_layouts.UpdateTensor] = ()
    gradients: Sequence[weakref.ref[Tensor]] = ()

    def are_alive(self) -> bool:
        return all([gradient() is not None for gradient in self.gradients])


class Updater:
    """The update of parameters on one device. It owns the scalars that live there."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.totals = torch.zeros(ctypes.sizeof(_layouts.UpdateTotals) // 4, device=device)
        self.scalars = torch.zeros(0, dtype=torch.float64, device=device)
        self._uploaded: list[float] = []
        self._progress: dict[Tensor, Progress] = {}
        self._described = _Described()
        self._launchers: dict[tuple[Kind, int, bool], Launcher] = {}

    def progress(self, weight: Tensor) -> Progress:
        if weight not in self._progress:
            refuse_capture(self.device)
            self._progress[weight] = Progress(self.device)
        return self._progress[weight]

    def upload(self, groups: Sequence[Settings], max_grad_norm: float | None) -> list[tuple[int, Tensor]]:
        """Sends the host's numbers if any has changed, without waiting. Gives the places of the others."""
        values: list[Any] = [max_grad_norm or 0.0, *itertools.chain.from_iterable(groups)]
        on_device = []
        if not _NUMBERS.issuperset(map(type, values)):
            on_device = [(i, v) for i, v in enumerate(values) if isinstance(v, Tensor) and v.is_cuda]
            for i, _ in on_device:
                values[i] = 0.0
            values = list(map(float, values))
        if values != self._uploaded:
            refuse_capture(self.device)
            if len(values) != len(self._uploaded):
                self.scalars = self.scalars.new_empty(len(values))
            staged = torch.tensor(values, dtype=torch.float64, device="cpu", pin_memory=self.scalars.is_cuda)
            self.scalars.copy_(staged, non_blocking=True)
            self._uploaded = values
        return on_device

    def describe(
        self, weight: Tensor, state: dict[Any, Any], keys: StateKeys, group: int, kind: Kind
    ) -> tuple[_layouts.UpdateTensor, Tensor]:
        """Gives a parameter's entry, and the gradient that it points to. It makes any missing state."""
        progress = self._progress.get(weight)
        if (
            progress is None
            or not all(map(operator.is_, map(state.get, keys), progress.checked_state))
            or progress.checked_for != _addresses(weight, keys, progress.checked_state)
        ):
            progress = self._check(weight, state, keys)
        entry, gradient = progress.entry, weight.grad
        assert gradient is not None
        if type(gradient) is KeptGradient and gradient.keeper.is_sound:
            gradient.keeper.notice_writes()
            entry.touched_rows, entry.row_elements = gradient.touched_rows.data_ptr(), gradient.shape[1]
        else:
            entry.touched_rows, given = None, gradient
            gradient = _laid_out_like("gradient", given, weight)
            if gradient is not given and not given.is_sparse:
                weight.grad = gradient
        entry.gradient, entry.group = gradient.data_ptr(), group
        progress.follow(state[keys.variance] if kind.stable_decay and keys.variance else None)
        return entry, gradient

    def describe_all(
        self,
        weights: list[Tensor],
        states: list[dict[Any, Any]],
        keys: StateKeys,
        groups: list[int],
        kind: Kind,
    ) -> list[tuple[_layouts.UpdateTensor, Tensor]]:
        """`describe` for each weight. It is quick while all the tensors stay, as under a graph."""
        gradients: list[Any] = [weight.grad for weight in weights]
        moments: list[Any] = [state.get(key) for state in states for key in keys if key]
        tensors = weights + gradients + moments
        moving = weights + gradients
        variances = [state.get(keys.variance) for state in states] if kind.stable_decay else []

        def signature() -> object:
            places = [*map(Tensor.data_ptr, tensors)], [*map(Tensor.stride, moving)]
            return kind, keys, groups, places, [*map(_version, variances)]

        # An id can be reused only after its tensor has gone, and `Progress` holds all but the gradients.
        known = self._described
        if known.ids == [*map(id, tensors)] and known.are_alive() and known.signature == signature():
            for gradient in gradients:
                if type(gradient) is KeptGradient:
                    gradient.keeper.notice_writes()
            return [*zip(known.entries, gradients, strict=True)]
        found = [self.describe(w, s, keys, g, kind) for w, s, g in zip(weights, states, groups, strict=True)]
        used = [*weights, *[g for _, g in found], *[state[key] for state in states for key in keys if key]]
        self._described = _Described()
        if all(map(operator.is_, used, tensors)):
            references = [*map(weakref.ref, gradients)]
            self._described = _Described([*map(id, tensors)], signature(), [e for e, _ in found], references)
        return found

    def _check(self, weight: Tensor, state: dict[Any, Any], keys: StateKeys) -> Progress:
        if why := why_not_updatable(weight):
            raise TypeError(f"{why}; give that one to an optimizer of torch.optim")
        progress = self.progress(weight)
        entry = _layouts.UpdateTensor(
            count=weight.numel(), weight=weight.data_ptr(), progress=progress.words.data_ptr()
        )
        for field, key in zip(keys._fields, keys, strict=True):
            if key is None:
                continue
            tensor = state.get(key)
            if tensor is None or tensor.shape != weight.shape or not _lies_like(tensor, weight):
                refuse_capture(self.device)
                if tensor is None:
                    tensor = weight.detach().clone() if field == "slow_weight" else torch.zeros_like(weight)
                state[key] = tensor = _laid_out_like(key, tensor, weight)
            setattr(entry, field, tensor.data_ptr())
        progress.entry, progress.checked_state = entry, [*map(state.get, keys)]
        progress.checked_for = _addresses(weight, keys, progress.checked_state)
        return progress

    def step(
        self,
        kind: Kind,
        entries: Sequence[tuple[_layouts.UpdateTensor, Tensor]],
        groups: Sequence[Settings],
        max_grad_norm: float | None,
    ) -> None:
        for place, value in self.upload(groups, max_grad_norm):
            self.scalars[place].copy_(value.reshape(()))
        launcher = self._launcher(kind, len(entries), any([entry.touched_rows for entry, _ in entries]))
        args = launcher.new_args()
        tensors = (_layouts.UpdateTensor * len(entries))(*[entry for entry, _ in entries])
        scalars = self.scalars.data_ptr()
        args.tensors, args.groups, args.group_count = ctypes.addressof(tensors), scalars + 8, len(groups)
        args.max_grad_norm = scalars if kind.clips else 0
        launcher.launch(args, self.totals)

    def _launcher(self, kind: Kind, count: int, has_flags: bool) -> Launcher:
        if (kind, count, has_flags) not in self._launchers:
            template = _native.sized(
                _layouts.UpdateArgs,
                rule=kind.rule,
                stable_decay=kind.stable_decay,
                lookahead=kind.lookahead,
                tensor_count=count,
                totals=self.totals.data_ptr(),
            )
            selectors = (kind, count, has_flags, self.totals.data_ptr())
            self._launchers[kind, count, has_flags] = Launcher(
                _NATIVE, _layouts.FORWARD, template, self.totals, torch.float32, selectors
            )
        return self._launchers[kind, count, has_flags]
