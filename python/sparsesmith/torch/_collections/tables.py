"""What a collection's module shares with autograd and with its optimizer."""

import contextlib
import itertools
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from ..._layouts import NO_POOLING, ROWS_GRADIENT
from .._core.launch import Participant
from .._core.ops import CUDAGRAPH_UNSAFE
from .binding import NO_STATE, Binding
from .ledger import Ledger

if TYPE_CHECKING:
    from .in_backward import InBackward

Members = dict[str, Any]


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


class Tables(Participant):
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
            self.bind(weights, [weight.requires_grad for weight in weights])
            if self.in_backward is not None:
                self.in_backward.follow(weights)

    def before_replay(self) -> Hashable:
        """A lookup since the capture, as in validation, may have bound other tensors or frozen the tables."""
        self.follow()
        return self.binding.bound, self.in_backward and self.in_backward.bound()

    def bind(self, weights: Sequence[Tensor], trained: Sequence[bool]) -> Binding:
        numbers = itertools.compress(itertools.count(), trained)
        self.binding.bind(self._rule, weights, dict.fromkeys(numbers, NO_STATE))
        return self.binding
