"""A collection's tables as the C interface takes them, and its two launches."""

import contextlib
import ctypes
import itertools
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from ... import _layouts, _native
from ..._layouts import BACKWARD, FORWARD, NO_POOLING, ROWS_FROZEN, ROWS_GRADIENT
from .._core import arguments
from .._core.eager import require_memory
from .._core.launch import Launcher, bucket_of, gradient_rows, participants, recordings

_NATIVE = _native.Operation("embedding_collection")
_MOST_LAUNCHERS = 256

# autograd.py explains anchors. One on the CPU ties no stream to a graph, so it never disturbs a capture.
with torch.inference_mode(False):
    HOST_ANCHOR = torch.zeros((), device="cpu", requires_grad=True)

Members = dict[str, Any]


@dataclass(frozen=True)
class Layout:
    """What stays the same throughout a collection's life."""

    shapes: tuple[tuple[int, int], ...]
    features: tuple[int, ...]
    pooling: int
    rule: int
    float_output: bool

    def state_shapes(self, rows: int, width: int) -> dict[str, tuple[int, ...]]:
        by_rule: dict[int, dict[str, tuple[int, ...]]] = {
            _layouts.ROWS_ADAGRAD: {"variance": (rows, width)},
            _layouts.ROWS_ROWWISE_ADAGRAD: {"variance": (rows,)},
            _layouts.ROWS_ADAM: {"moment": (rows, width), "variance": (rows, width)},
        }
        return by_rule.get(self.rule, {})


class Batch(NamedTuple):
    """Its tensors are flat and contiguous."""

    indices: Tensor
    offsets: Tensor
    values: Tensor | None
    values_gradient: bool


class Tables:
    """It reads the modules' own dictionaries at each launch, so it follows moved or replaced tensors.

    `trained` has a flag for each table. A custom op names a collection by its `handle`.
    """

    _handles = itertools.count()
    by_handle: ClassVar["weakref.WeakValueDictionary[int, Tables]"] = weakref.WeakValueDictionary()

    def __init__(
        self, layout: Layout, parameters: list[Members], states: list[Members], counters: Members
    ) -> None:
        self.layout, self._parameters, self._counters = layout, parameters, counters
        self._states = [state for state in states if state]
        self.handle = next(self._handles)
        self.by_handle[self.handle] = self
        self.features, self.is_fused = sum(layout.features), layout.rule != ROWS_GRADIENT
        self.pools, self.float_output = layout.pooling != NO_POOLING, layout.float_output
        widths = [width * count for (_, width), count in zip(layout.shapes, layout.features, strict=True)]
        self.columns = sum(widths) if self.pools else layout.shapes[0][1]
        self._described = (_layouts.CollectionTable * len(layout.shapes))()
        self._launchers: dict[Hashable, Launcher] = {}
        self._setting_values: list[float | Tensor] = []
        self._directory = self._settings = torch.empty(0, device="meta")
        self.anchor = HOST_ANCHOR
        self.release()

    def release(self) -> None:
        """Lets go of the tensors that the last launch used."""
        self._bound: Hashable = None
        self._held: list[Tensor] = []

    def follow(self) -> None:
        """Binds the modules' tensors ahead of a launch, which a graph capture or a tracer could not.

        Tensors that the kernels cannot take, as on the meta device, are left for a launch to refuse.
        """
        weights = self.weights()
        with contextlib.suppress(TypeError, ValueError):
            self.bind(weights, [weight.requires_grad for weight in weights])

    def before_replay(self) -> Hashable:
        """A lookup since the capture, as in validation, may have bound other tensors or frozen the tables."""
        self.follow()
        return self._bound

    def weights(self) -> list[Tensor]:
        return [parameters["weight"] for parameters in self._parameters]

    def set_settings(self, values: Sequence[float | Tensor]) -> None:
        """The values are those of sparsesmith_row_settings. Each that has changed costs one small launch."""
        before, self._setting_values = self._setting_values, list(values)
        for position, (old, new) in enumerate(itertools.zip_longest(before, values)):
            if not self._settings.is_meta and (
                isinstance(old, Tensor) or isinstance(new, Tensor) or old != new
            ):
                self._settings[position].fill_(new)

    def _place_on(self, device: torch.device) -> None:
        # A captured graph reads the directory and the settings, so both keep their addresses while they can.
        if self._directory.device == device:
            return
        self._directory = torch.empty(
            self.features * _layouts.DIRECTORY_BYTES_PER_FEATURE, dtype=torch.uint8, device=device
        )
        self._settings = torch.tensor(
            [float(value) for value in self._setting_values], dtype=torch.float64, device=device
        )
        self.anchor = torch.zeros((), device=device, requires_grad=True)

    def _check(self, weights: Sequence[Tensor]) -> None:
        device = arguments.require_table(weights[0], "the weight of table 0")
        expected: list[tuple[str, Tensor, torch.dtype, tuple[int, ...]]] = [
            (name, counter, torch.int64, ()) for name, counter in self._counters.items()
        ]
        for number, (weight, shape) in enumerate(zip(weights, self.layout.shapes, strict=True)):
            expected.append((f"the weight of table {number}", weight, weights[0].dtype, shape))
            for name, state_shape in self.layout.state_shapes(*shape).items():
                expected.append(
                    (f"the {name} of table {number}", self._states[number][name], torch.float32, state_shape)
                )
        for name, tensor, dtype, wanted in expected:
            arguments.require_shape(name, tensor, (dtype,), device, wanted)
            require_memory(name, tensor)
            if not tensor.is_contiguous():
                raise ValueError(f"{name} must be contiguous, but its strides are {list(tensor.stride())}")
        addresses = [weight.data_ptr() for weight in weights if weight.numel() > 0]
        if self.is_fused and len(set(addresses)) < len(addresses):
            raise ValueError(
                "two tables have one weight, and their updates would race; give one table several features"
            )

    def bind(self, weights: Sequence[Tensor], trained: Sequence[bool]) -> None:
        """Describes these tensors to the kernels, unless it already has."""
        tensors = [*weights, *self._counters.values()]
        for state in self._states:
            tensors += state.values()
        bound = (*map(Tensor.data_ptr, tensors), *trained)
        if bound == self._bound:
            return
        self.release()
        self._check(weights)
        if weights[0].is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "a collection's tables have moved or been frozen; call it once before capturing a CUDA graph"
            )
        for number, (table, weight) in enumerate(zip(self._described, weights, strict=True)):
            (table.rows, table.width), table.features = weight.shape, self.layout.features[number]
            table.is_frozen, table.weight = not trained[number], weight.data_ptr()
            for name, state in self._states[number].items() if self._states else ():
                setattr(table, name, state.data_ptr())
        with torch.inference_mode(False):
            self._place_on(weights[0].device)
            self._directory.copy_(
                torch.frombuffer(
                    _native.collection_directory(self._described, self.features), dtype=torch.uint8
                )
            )
        self._launchers.clear()
        self._dtype = weights[0].dtype
        self._out_dtype = torch.float32 if self.float_output else self._dtype
        self._rule = self.layout.rule if any(trained) else ROWS_FROZEN
        self._gradient_sizes = [weight.numel() * flag for weight, flag in zip(weights, trained, strict=True)]
        # While these are held, no other tensor can come to have their addresses.
        self._held, self._bound = [tensor.detach() for tensor in tensors], bound

    def _new_launcher(self, direction: int, batch: Batch, key: Hashable) -> Launcher:
        indices, offsets, values, values_gradient = batch
        device = self._directory.device
        arguments.require_like("indices", indices, arguments.INDICES, device)
        arguments.require_like("offsets", offsets, (indices.dtype,), device)
        arguments.require_shape("per_sample_weights", values, arguments.FLOATS, device, indices.shape)
        template = _native.sized(
            _layouts.EmbeddingCollectionArgs,
            tables=ctypes.addressof(self._described),
            table_count=len(self._described),
            directory=self._directory.data_ptr(),
            pooling=self.layout.pooling,
            optimizer=self._rule,
            weights_gradient=values_gradient,
            float_output=self.float_output,
            settings=self._settings.data_ptr(),
            **{name: counter.data_ptr() for name, counter in self._counters.items()},
        )
        if len(self._launchers) >= _MOST_LAUNCHERS:
            self._launchers.clear()
        launcher = self._launchers[key] = Launcher(
            _NATIVE, direction, template, indices, self._dtype, (self.layout, self._rule, key)
        )
        return launcher

    def _args_for(self, direction: int, batch: Batch) -> tuple[Launcher, Any]:
        indices, offsets, values, values_gradient = batch
        entries, samples = indices.numel(), (offsets.numel() - 1) // self.features
        kinds = (
            indices.dtype,
            indices.device,
            offsets.dtype,
            offsets.device,
            values is None or (values.dtype, values.device),
        )
        key = (direction, bucket_of(entries), bucket_of(samples), values_gradient, kinds)
        launcher = self._launchers.get(key) or self._new_launcher(direction, batch, key)
        args = launcher.new_args()
        args.entries, args.samples = entries, samples
        args.indices, args.offsets = indices.data_ptr(), offsets.data_ptr()
        if values is not None:
            args.per_sample_weights = values.data_ptr()
        return launcher, args

    def look_up(self, weights: Sequence[Tensor], trained: Sequence[bool], batch: Batch) -> Tensor:
        self.bind(weights, trained)
        if (used := participants.get()) is not None:
            used[self] = None
        launcher, args = self._args_for(FORWARD, batch)
        out = batch.indices.new_empty(
            (args.samples if self.pools else args.entries, self.columns), dtype=self._out_dtype
        )
        args.out = out.data_ptr()
        launcher.launch(args, out)
        if recordings.get() and (self._rule != ROWS_FROZEN or batch.values_gradient):
            launcher.prepare_backward(args, "grad_out")
        return out

    def differentiate(
        self, weights: Sequence[Tensor], trained: Sequence[bool], batch: Batch, grad_out: Tensor
    ) -> tuple[Tensor | None, Tensor | None]:
        """Gives the trained tables' gradients, end to end, unless it updates them, and the values'."""
        self.bind(weights, trained)
        launcher, args = self._args_for(BACKWARD, batch)
        if grad_out.dtype is not self._out_dtype or grad_out.device != batch.indices.device:
            arguments.require_like(
                "the output's gradient", grad_out, (self._out_dtype,), batch.indices.device
            )
        grad_out, args.grad_out_stride = gradient_rows(grad_out)
        args.grad_out, of_tables, of_values = grad_out.data_ptr(), None, None
        if self._rule == ROWS_GRADIENT:
            of_tables = grad_out.new_empty(sum(self._gradient_sizes), dtype=self._dtype)
            args.grad_weight = of_tables.data_ptr()
        if batch.values_gradient:
            allocate = grad_out.new_empty if args.samples else grad_out.new_zeros
            of_values = allocate(args.entries, dtype=torch.float32)
            args.grad_per_sample_weights = of_values.data_ptr()
        launcher.launch(args, grad_out)
        return of_tables, of_values
