"""From parameters and their optimizer state to one call of the update."""

import ctypes
import functools
import itertools
import operator
import struct
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _layouts, _native
from ... import _torch_private as private
from .._core import deferral, kept_gradients, traps
from .._core.arguments import is_supported
from .._core.eager import are_plain
from .._core.launch import Launcher, is_capturing
from ._deferrer import Deferrer

_NATIVE = _native.Operation("update", passes=("forward",))

Scalar = float | Tensor
_is_sparse, _dtype_of = operator.attrgetter("is_sparse"), operator.attrgetter("dtype")
_NUMBERS = frozenset({float, int, bool})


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

    def moves_only_named(self) -> bool:
        """Whether neither decay nor a clamp can change an element that has no gradient."""
        return not isinstance(self.weight_decay, Tensor) and self.weight_decay == 0 and self.low == self.high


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
        self._summed: tuple[weakref.ref[Tensor], int] | None = None
        # The parameter's last entry, with the state and the addresses that it was checked for. State that has
        # been offloaded or dropped must be freed, so the references are weak.
        self.entry = _layouts.UpdateTensor()
        self.checked_state: list[weakref.ref[Tensor]] = []
        self.checked_for: object = None

    def follow(self, variance: Tensor | None) -> None:
        """Makes the sum that of `variance`. None stands for a step that will not keep the sum."""
        if variance is None:
            self._summed = None
        elif (
            self._summed is None
            or self._summed[0]() is not variance
            or self._summed[1] != private.version_of(variance)
        ):
            refuse_capture(variance.device)
            self.words.view(torch.float32)[2].copy_(variance.detach().sum())
            self._summed = weakref.ref(variance), private.version_of(variance)


def refuse_capture(device: torch.device) -> None:
    """For work that must happen once, and that a graph would repeat at every replay."""
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("take one step, with the same settings and state, before capturing the optimizer")


@functools.cache
def _idle_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)


def _lasting_like(weight: Tensor) -> Tensor:
    """State that was cut from a block that backward left cached would keep all of that block for good.

    PyTorch caches blocks by stream, so large state is allocated on a stream that has none.
    """
    if not weight.is_cuda or weight.nbytes <= 1 << 20:
        return torch.empty_like(weight)
    with torch.cuda.stream(_idle_stream(weight.device)):
        tensor = torch.empty_like(weight)
    tensor.record_stream(torch.cuda.current_stream(weight.device))
    return tensor


def seal(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        try:
            private.seal(tensor)
        except RuntimeError:
            continue  # Shared or mapped memory takes no seal, and so counts as written at every step.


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
    return (
        tensor if _lies_like(tensor, weight) else torch.empty_like(weight).copy_(tensor.detach().to_dense())
    )


def is_one_block(weight: Tensor) -> bool:
    return weight.is_contiguous() or weight.permute(weight.dim_order()).is_contiguous()


def why_not_updatable(weight: Tensor) -> str | None:
    if weight.dtype is not torch.float32:
        return f"a parameter is {weight.dtype}, and the update takes float32"
    if not (weight.is_cpu or is_supported(weight.device)):
        return f"a parameter is on {weight.device}, and the update runs on NVIDIA GPUs and on the CPU"
    if not are_plain((weight,)):
        return f"a parameter of shape {list(weight.shape)} is sparse, of a subclass, or without memory"
    return None


def require_updatable(weight: Tensor) -> None:
    if why := why_not_updatable(weight):
        raise TypeError(f"{why}; give that one to an optimizer of torch.optim")


def _addresses(weight: Tensor, keys: StateKeys, state: Sequence[Tensor | None]) -> object:
    """It changes when a tensor's `.data` is replaced, or its storage is released."""
    places = [tensor.data_ptr() for tensor in state if tensor is not None]
    return weight.data_ptr(), weight.dtype, weight.shape, weight.stride(), keys, places


class Updater:
    """The update of parameters on one device. It owns the scalars that live there."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.totals = torch.zeros(ctypes.sizeof(_layouts.UpdateTotals) // 4, device=device)
        self.scalars = torch.zeros(0, dtype=torch.float64, device=device)
        self._uploaded: list[float] = []
        self._staged, self._bytes = self.scalars, bytearray()
        self._progress: dict[Tensor, Progress] = {}
        self._described: object = None
        self._freed: list[object] = []
        self._entries = (_layouts.UpdateTensor * 0)()
        # It has the address of each kept gradient, by its weight's id.
        self._kept: dict[int, int] = {}
        self._known_squares, self._known_places = 0, (ctypes.c_int32 * 0)()
        self._launchers: dict[tuple[Kind, int, bool, bool], Launcher] = {}
        self._deferrer = Deferrer()

    def progress(self, weight: Tensor) -> Progress:
        if weight not in self._progress:
            refuse_capture(self.device)
            self._progress[weight] = Progress(self.device)
        return self._progress[weight]

    def forget_removed(self, optimizer: Any, stepped: int, kept: Iterable[Tensor] = ()) -> None:
        """Lets go of parameters that have left the optimizer's groups, and of their state, unless they are
        `kept`.

        `stepped` parameters have just taken a step here, so only a larger count needs the search.
        """
        if len(self._progress) > stepped:
            members = {weight for group in optimizer.param_groups for weight in group["params"]}
            for weight in self._progress.keys() - members - set(kept):
                del self._progress[weight]
                self._described = None

    def upload(
        self, groups: Sequence[tuple[Any, ...]], max_grad_norm: float | None
    ) -> list[tuple[int, Tensor]]:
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
                self.scalars, self._bytes = self.scalars.new_empty(len(values)), bytearray(8 * len(values))
                self._staged = torch.frombuffer(self._bytes, dtype=torch.float64)
            struct.pack_into(f"{len(values)}d", self._bytes, 0, *values)
            # CUDA takes a small copy's bytes from pageable memory at once, and does not wait for the stream.
            self.scalars.copy_(self._staged, non_blocking=True)
            self._uploaded = values
        return on_device

    def send(self, groups: Sequence[tuple[Any, ...]], max_grad_norm: float | None) -> None:
        for place, value in self.upload(groups, max_grad_norm):
            self.scalars[place].copy_(value.detach().reshape(()))

    def drop_deferred_gradients(self) -> None:
        self._deferrer.drop_gradients()

    def rate(self, group: int) -> Tensor:
        return self.scalars[1 + group * len(Settings._fields)]

    def _describe(
        self, weight: Tensor, state: dict[Any, Any], keys: StateKeys, kind: Kind
    ) -> tuple[_layouts.UpdateTensor, Tensor]:
        """Gives a parameter's entry, and the gradient that it points to. It makes any missing state."""
        progress, present = self._progress.get(weight), [state.get(key) for key in keys if key]
        real, *real_state = self._deferrer.reals([weight, *present])
        if (
            progress is None
            or any(
                [
                    now is None or now is not then()
                    for now, then in zip(present, progress.checked_state, strict=False)
                ]
            )
            or progress.checked_for != _addresses(real, keys, real_state)
        ):
            progress = self._check(weight, state, keys)
        given = weight.grad
        assert given is not None
        gradient = _laid_out_like("gradient", given, real)
        if gradient is not given and not given.is_sparse:
            weight.grad = gradient
        progress.entry.gradient = gradient.data_ptr()
        progress.follow(state[keys.variance] if kind.stable_decay and keys.variance else None)
        return progress.entry, gradient

    def _signature(
        self, kind: Kind, weights: list[Tensor], states: list[dict[Any, Any]], keys: list[StateKeys]
    ) -> object:
        """While it stays the same, as under a graph, so do the entries. None stands for no signature."""
        gradients: list[Any] = [weight.grad for weight in weights]
        moments: list[Any] = [
            state.get(key) for state, own in zip(states, keys, strict=True) for key in own if key
        ]
        real_moments = self._deferrer.reals(moments)
        if {*map(type, gradients + real_moments)} != {Tensor} or any(map(_is_sparse, gradients)):
            return None
        real_weights = self._deferrer.reals(weights)
        moving = real_weights + gradients
        variances = (
            [state[own.variance] for state, own in zip(states, keys, strict=True)]
            if kind.stable_decay
            else []
        )
        # A tensor's identity can be reused only after it has gone. `Progress` holds the weights, and `_freed`
        # tells of the state.
        places = [
            *map(private.identity_of, real_weights + real_moments),
            *map(Tensor.data_ptr, moving + real_moments),
        ]
        layouts = [*map(Tensor.stride, moving), *map(_dtype_of, moving), *map(Tensor.is_neg, gradients)]
        return kind, keys, places, layouts, [*map(private.version_of, variances)]

    def _check(self, weight: Tensor, state: dict[Any, Any], keys: StateKeys) -> Progress:
        if self._deferrer.reals([weight])[0] is not weight:
            self._deferrer.settle()
        require_updatable(weight)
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
                    new = _lasting_like(weight)
                    tensor = new.copy_(weight.detach()) if field == "slow_weight" else new.zero_()
                state[key] = tensor = _laid_out_like(key, tensor, weight)
            setattr(entry, field, tensor.data_ptr())
        present = [state[key] for key in keys if key]
        progress.entry, progress.checked_for = entry, _addresses(weight, keys, present)
        progress.checked_state = [weakref.ref(tensor, self._freed.append) for tensor in present]
        return progress

    def step(
        self,
        kind: Kind,
        weights: list[Tensor],
        states: list[dict[Any, Any]],
        keys: list[StateKeys],
        group_numbers: list[int],
        groups: Sequence[tuple[Any, ...]],
        max_grad_norm: float | None,
    ) -> None:
        """The four lists have an item for each weight, and every weight has a gradient."""
        summed = [*zip(weights, states, keys, strict=True)] if kind.stable_decay else []
        # The device keeps the sum of each variance. A write through `.data` changes no version, but it breaks
        # the seal.
        for weight, state, own in summed if summed and not is_capturing() else ():
            if (
                own.variance in state
                and not private.is_sealed(traps.real(state[own.variance]))
                and weight in self._progress
            ):
                self._progress[weight].follow(None)
                self._described = None
        kept_gradients.Keeper.wants_squares |= kind.clips or kind.stable_decay
        with deferral.lock, kept_gradients.by_address() as kept:
            self._deferrer.before_step(self.device)
            signature = self._signature(kind, weights, states, keys)
            flags = [(address, table.touched_rows.data_ptr()) for address, table in kept.items()]
            if signature is None or self._freed or self._described != (signature, group_numbers, flags):
                found = [self._describe(*item, kind) for item in zip(weights, states, keys, strict=True)]
                self._entries = (_layouts.UpdateTensor * len(found))(*[entry for entry, _ in found])
                self._known_squares, self._known_places = 0, (ctypes.c_int32 * len(found))(*[-1] * len(found))
                self._kept = {}
                for i, (number, (_, gradient)) in enumerate(zip(group_numbers, found, strict=True)):
                    self._entries[i].group = number
                    if (table := kept.get(gradient.data_ptr())) and gradient.is_set_to(table.gradient):
                        self._add_kept(i, table)
                        self._kept[id(weights[i])] = table.address
                self._freed.clear()
                self._described = self._signature(kind, weights, states, keys), group_numbers, flags
            self.send(groups, max_grad_norm)
            all_state = ([state[key] for key in own if key] for state, own in zip(states, keys, strict=True))
            histories = self._deferrer.histories(kind, weights, all_state, self._entries)
            launcher = self._launcher(kind, len(weights), bool(self._kept), histories != 0)
            args, scalars = launcher.new_args(), self.scalars.data_ptr()
            args.tensors, args.groups, args.group_count = (
                ctypes.addressof(self._entries),
                scalars + 8,
                len(groups),
            )
            args.max_grad_norm, args.histories = scalars if kind.clips else 0, histories
            args.known_squares, args.known_places = self._known_squares, ctypes.addressof(self._known_places)
            args.postpones = histories != 0 and self._deferrer.postpone(
                {key: kept[address] for key, address in self._kept.items()}
            )
            launcher.launch(args, self.totals)
        seal([traps.real(state[own.variance]) for _, state, own in summed])

    def _add_kept(self, place: int, table: kept_gradients.Kept) -> None:
        """The step takes the sums of squares of only one layer."""
        entry, offset = self._entries[place], int(table.squares.storage_offset())
        entry.touched_rows, entry.row_elements = table.touched_rows.data_ptr(), table.gradient.shape[1]
        if self._known_squares in (0, first := table.squares.data_ptr() - 4 * offset):
            self._known_squares, self._known_places[place] = first, offset

    def _launcher(self, kind: Kind, count: int, has_flags: bool, defers: bool) -> Launcher:
        if (form := (kind, count, has_flags, defers)) not in self._launchers:
            template = _native.sized(
                _layouts.UpdateArgs,
                rule=kind.rule,
                stable_decay=kind.stable_decay,
                lookahead=kind.lookahead,
                tensor_count=count,
                totals=self.totals.data_ptr(),
            )
            selectors = (*form, self.totals.data_ptr())
            self._launchers[form] = Launcher(
                _NATIVE, _layouts.FORWARD, template, self.totals, torch.float32, selectors
            )
        return self._launchers[form]
