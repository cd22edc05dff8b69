"""What a collection's module shares with autograd and with its optimizer, and the launches of a lookup."""

import contextlib
import itertools
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from ..._layouts import BACKWARD, FORWARD, NO_POOLING, ROWS_FROZEN, ROWS_GRADIENT
from .._core.launch import address, gradient_rows, participants, recordings
from .binding import NO_STATE, Batch, Binding
from .ledger import Ledger

if TYPE_CHECKING:
    from .in_backward import InBackward

Members = dict[str, Any]
# It has the tag that keeps an op out of inductor's CUDA graphs, if this version of PyTorch has one.
CUDAGRAPH_UNSAFE = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []


@dataclass(frozen=True)
class Layout:
    """What stays the same throughout a collection's life. Pickled models name this class.

    `rule` is that of the constructor's `optimizer`.
    """

    shapes: tuple[tuple[int, int], ...]
    features: tuple[int, ...]
    pooling: int
    rule: int
    float_output: bool


class Request(NamedTuple):
    """A backward pass that names its inputs. Its fields know a leaf by its id."""

    leaves: set[int]
    accumulates: bool
    returned: dict[int, Tensor]


class Tables:
    """It reads the modules' own dictionaries at each launch, so it follows moved or replaced tensors.

    `trained` has a flag for each table. A custom op names a collection by its `handle`.
    """

    _count = itertools.count()
    by_handle: ClassVar["weakref.WeakValueDictionary[int, Tables]"] = weakref.WeakValueDictionary()

    def __init__(self, layout: Layout, parameters: list[Members]) -> None:
        self.layout, self._parameters = layout, parameters
        # An exported program must not find a collection of another layout in another process. A random handle
        # would also miss torch.compile's cache in every run.
        self.handle = hash((layout, next(self._count))) % (1 << 62)
        self.by_handle[self.handle] = self
        self.features = sum(layout.features)
        self.pools, self.float_output = layout.pooling != NO_POOLING, layout.float_output
        widths = [width * count for (_, width), count in zip(layout.shapes, layout.features, strict=True)]
        self.columns = sum(widths) if self.pools else layout.shapes[0][1]
        self.binding, self.ledger = Binding(layout), Ledger(layout)
        self.in_backward: InBackward | None = None
        # links.py explains these two.
        self.request: Request | None = None
        self.own_anchors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.anchor = torch.empty(0, device="meta")
        self.train_with(layout.rule)

    def train_with(self, rule: int) -> None:
        """Under an optimizer's rule, backward only records. Lookups name the rule too, since one tune covers
        a lookup and its update."""
        self._rule, self.records = rule, rule != ROWS_GRADIENT
        self.own_ids = [*map(id, self.weights())]

    def weights(self) -> list[Tensor]:
        return [parameters["weight"] for parameters in self._parameters]

    def follow(self) -> None:
        """Binds the modules' tensors ahead of a launch, which a graph capture or a tracer could not.

        Tensors that the kernels cannot take, as on the meta device, are left for a launch to refuse.
        """
        weights = self.weights()
        self.own_ids = [*map(id, weights)]
        # autograd.py explains this anchor, which a traced lookup has as an input.
        device = weights[0].device if CUDAGRAPH_UNSAFE else torch.device("cpu")
        if self.anchor.device != device or not self.anchor.requires_grad:
            with torch.inference_mode(False):
                self.anchor = torch.zeros((), dtype=torch.float32, device=device, requires_grad=True)
        with contextlib.suppress(TypeError, ValueError):
            self._bind(weights, [weight.requires_grad for weight in weights])
            if self.in_backward is not None:
                self.in_backward.follow(weights)

    def before_replay(self) -> Hashable:
        """A lookup since the capture, as in validation, may have bound other tensors or frozen the tables."""
        self.follow()
        return self.binding.bound, self.in_backward and self.in_backward.bound()

    def _bind(self, weights: Sequence[Tensor], trained: Sequence[bool]) -> Binding:
        numbers = itertools.compress(itertools.count(), trained)
        self.binding.bind(self._rule, weights, dict.fromkeys(numbers, NO_STATE))
        return self.binding

    def look_up(
        self,
        weights: Sequence[Tensor],
        trained: Sequence[bool],
        batch: Batch,
        of_values: bool,
        copy: Tensor | None = None,
    ) -> Tensor:
        """`copy` gets the indices and then the offsets, if there is an output."""
        binding = self._bind(weights, trained)
        if (used := participants.get()) is not None:
            used[self] = None
        if self.in_backward is not None:
            self.in_backward.join_pass()
        self.ledger.release_if_dropped(weights)
        # An update comes after the backward pass, so the values' gradient has a launch of its own.
        is_apart = of_values and self.records
        launcher, args = binding.args_for(FORWARD, binding.rule, batch, of_values and not is_apart)
        out = batch.indices.new_empty(
            (args.samples if self.pools else args.entries, self.columns), dtype=binding.out_dtype
        )
        args.out, args.batch_copy = out.data_ptr(), address(copy)
        launcher.launch(args, out)
        if recordings.get():
            if binding.rule != ROWS_FROZEN or args.weights_gradient:
                launcher.prepare_backward(args, "grad_out")
            if is_apart:
                launcher, args = binding.args_for(FORWARD, ROWS_FROZEN, batch, True)
                launcher.prepare_backward(args, "grad_out")
        return out

    def differentiate(
        self,
        weights: Sequence[Tensor],
        trained: Sequence[bool],
        batch: Batch,
        of_values: bool,
        grad_out: Tensor,
    ) -> tuple[Tensor | None, Tensor | None]:
        """Gives the trained tables' gradients end to end, unless backward records those, and the values'."""
        binding = self._bind(weights, trained)
        rule = ROWS_FROZEN if self.records else binding.rule
        launcher, args = binding.args_for(BACKWARD, rule, batch, of_values)
        binding.require_gradient(grad_out)
        grad_out, args.grad_out_stride = gradient_rows(grad_out)
        args.grad_out, for_tables, for_values = grad_out.data_ptr(), None, None
        if rule == ROWS_GRADIENT:
            elements = sum(map(Tensor.numel, itertools.compress(weights, trained)))
            for_tables = grad_out.new_empty(elements, dtype=binding.dtype)
            args.grad_weight = for_tables.data_ptr()
        if of_values:
            allocate = grad_out.new_empty if args.samples else grad_out.new_zeros
            for_values = allocate(args.entries, dtype=torch.float32)
            args.grad_per_sample_weights = for_values.data_ptr()
        launcher.launch(args, grad_out)
        return for_tables, for_values
