"""A collection's tables as the C interface takes them, and the arguments of a launch on them."""

import ctypes
import weakref
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from ... import _layouts, _native
from .._core import arguments
from .._core.eager import require_memory
from .._core.launch import Launcher, bucket_of, is_capturing

if TYPE_CHECKING:
    from .tables import Layout

_NATIVE = _native.Operation("embedding_collection")
_MOST_LAUNCHERS = 256

# Its keys are the fields of sparsesmith_collection_table.
State = dict[str, Tensor]
NO_STATE: State = {}


class Batch(NamedTuple):
    """Its tensors are flat and contiguous."""

    indices: Tensor
    offsets: Tensor
    values: Tensor | None


def state_shapes(rule: int, rows: int, width: int) -> dict[str, tuple[int, ...]]:
    by_rule: dict[int, dict[str, tuple[int, ...]]] = {
        _layouts.ROWS_ADAGRAD: {"variance": (rows, width)},
        _layouts.ROWS_ROWWISE_ADAGRAD: {"variance": (rows,)},
        _layouts.ROWS_ADAM: {"moment": (rows, width), "variance": (rows, width)},
    }
    return by_rule.get(rule, {})


def require_block(
    name: str, tensor: Tensor, dtype: torch.dtype, device: torch.device, shape: Sequence[int]
) -> None:
    arguments.require_shape(name, tensor, (dtype,), device, shape)
    require_memory(name, tensor)
    if not tensor.is_contiguous():
        raise ValueError(f"{name} must be contiguous, but its strides are {list(tensor.stride())}")


class Binding:
    """A directory of the tables on their device, which is written again whenever a tensor has moved."""

    def __init__(self, layout: "Layout") -> None:
        self._layout, self._features = layout, sum(layout.features)
        self._described = (_layouts.CollectionTable * len(layout.shapes))()
        self._launchers: dict[Hashable, Launcher] = {}
        self._directory = torch.empty(0, device="meta")
        self.bound: Hashable = None
        self._watched: list[object] = []
        self._freed: list[object] = []

    def _check(self, rule: int, weights: Sequence[Tensor], states: dict[int, State]) -> None:
        device = arguments.require_table(weights[0], "the weight of table 0")
        for number, (weight, shape) in enumerate(zip(weights, self._layout.shapes, strict=True)):
            require_block(f"the weight of table {number}", weight, weights[0].dtype, device, shape)
            for name, wanted in state_shapes(rule, *shape).items() if states.get(number) else ():
                described = f"the {name} of table {number}"
                require_block(described, states[number][name], torch.float32, device, wanted)
        addresses = [weight.data_ptr() for weight in weights if weight.numel() > 0]
        if rule not in (_layouts.ROWS_GRADIENT, _layouts.ROWS_FROZEN) and len(set(addresses)) < len(
            addresses
        ):
            raise ValueError(
                "two tables have one weight, and their updates would race; give one table several features"
            )

    def bind(self, rule: int, weights: Sequence[Tensor], states: dict[int, State]) -> None:
        """`states` has an item for each table that is not frozen. Only an update needs the tensors in it."""
        tensors = list(weights)
        for state in filter(None, states.values()):
            tensors += state.values()
        bound = (rule, *states, *map(Tensor.data_ptr, tensors))
        if bound == self.bound and not self._freed:
            return
        self.bound = None
        self._check(rule, weights, states)
        if weights[0].is_cuda and is_capturing():
            raise RuntimeError(
                "a collection's tables have moved or been frozen; take a step before capturing a CUDA graph"
            )
        for number, (table, weight) in enumerate(zip(self._described, weights, strict=True)):
            (table.rows, table.width), table.features = weight.shape, self._layout.features[number]
            table.is_frozen, table.weight = number not in states, weight.data_ptr()
            table.moment = table.variance = None
            for name, tensor in states.get(number, {}).items():
                setattr(table, name, tensor.data_ptr())
        written = torch.frombuffer(
            _native.collection_directory(self._described, self._features), dtype=torch.uint8
        )
        with torch.inference_mode(False):
            # A captured graph reads the directory, so that keeps its address while it can.
            if self._directory.device != weights[0].device:
                self._directory = torch.empty_like(written, device=weights[0].device)
            self._directory.copy_(written)
        self._launchers.clear()
        self.rule, self.dtype = rule if states else _layouts.ROWS_FROZEN, weights[0].dtype
        self.out_dtype = torch.float32 if self._layout.float_output else self.dtype
        # Once memory has been freed, a tensor of another shape may come to have its address.
        self._freed, self.bound = [], bound
        self._watched = [weakref.ref(tensor.untyped_storage(), self._freed.append) for tensor in tensors]

    def _new_launcher(
        self, direction: int, rule: int, batch: Batch, of_values: bool, key: Hashable
    ) -> Launcher:
        indices, offsets, values = batch
        device = self._directory.device
        arguments.require_like("indices", indices, arguments.INDICES, device)
        arguments.require_like("offsets", offsets, (indices.dtype,), device)
        arguments.require_shape("per_sample_weights", values, arguments.FLOATS, device, indices.shape)
        template = _native.sized(
            _layouts.EmbeddingCollectionArgs,
            tables=ctypes.addressof(self._described),
            table_count=len(self._described),
            directory=self._directory.data_ptr(),
            pooling=self._layout.pooling,
            optimizer=rule,
            weights_gradient=of_values,
            float_output=self._layout.float_output,
        )
        if len(self._launchers) >= _MOST_LAUNCHERS:
            self._launchers.clear()
        launcher = self._launchers[key] = Launcher(
            _NATIVE, direction, template, indices, self.dtype, (self._layout, key)
        )
        return launcher

    def args_for(self, direction: int, rule: int, batch: Batch, of_values: bool) -> tuple[Launcher, Any]:
        """`of_values` says whether the backward pass gives the gradient of the per-sample weights."""
        indices, offsets, values = batch
        entries, samples = indices.numel(), (offsets.numel() - 1) // self._features
        kinds = (
            indices.dtype,
            indices.device,
            offsets.dtype,
            offsets.device,
            values is None or (values.dtype, values.device),
        )
        key = (direction, rule, bucket_of(entries), bucket_of(samples), of_values, kinds)
        launcher = self._launchers.get(key) or self._new_launcher(direction, rule, batch, of_values, key)
        args = launcher.new_args()
        args.entries, args.samples = entries, samples
        args.indices, args.offsets = indices.data_ptr(), offsets.data_ptr()
        if values is not None:
            args.per_sample_weights = values.data_ptr()
        return launcher, args

    def require_gradient(self, gradient: Tensor) -> None:
        """The tables may have been cast or moved since the forward pass."""
        arguments.require_like("the output's gradient", gradient, (self.out_dtype,), self._directory.device)
