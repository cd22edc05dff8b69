"""Tensors whose values are out of date, and that call back before PyTorch lets anyone use them.

A trapped tensor stays the same object, with a subclass that meets every use. Its memory is also swapped for a
decoy, so that the few functions which ignore subclasses raise an error instead of reading old values.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _torch_private as private
from . import kept_gradients

# These tell nothing of the values, so they spring no trap.
_ATTRIBUTES = (
    *("shape", "dtype", "device", "layout", "ndim", "is_cuda", "is_cpu", "is_sparse", "is_meta"),
    *("requires_grad", "is_leaf", "grad_fn", *private.BOOKKEEPING),
)
_METHODS = (
    *("size", "numel", "nelement", "dim", "stride", "element_size", "get_device"),
    *("is_contiguous", "is_floating_point", "is_complex", "__len__"),
)
_BYPASSED = (
    "sparsesmith has deferred the update of this tensor's rows, and this function of PyTorch's gives it no "
    "chance to catch up. Pass it the tensor's detach(), or do not defer (`--without deferral`)"
)

_REAL = "_sparsesmith_real"
_read_gradient = Tensor.grad.__get__  # type: ignore[union-attr]
_serials = itertools.count()
# Each set of traps that is set has what it calls here.
_springs: dict["Traps", Callable[[], None]] = {}


def real(tensor: Tensor) -> Tensor:
    """The tensor itself or, if it is trapped, a plain alias of its outdated values."""
    return getattr(tensor, _REAL, tensor)


def reals(tensors: Sequence[Any], name: str = _REAL) -> list[Any]:
    """With the name of one set of traps, it gets past only those."""
    return [*map(getattr, tensors, itertools.repeat(name), tensors)]


def _unwatched(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with private.without_subclasses():
            return function(*args, **kwargs)

    return call


@private.never_traced
def _on_use(kind: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    # A trapped tensor may lie in a container that cannot be searched, so every trap is sprung.
    for spring in list(_springs.values()):
        spring()
    return function(*args, **(kwargs or {}))


def _gradient_of(tensor: Tensor) -> Tensor | None:
    with private.without_subclasses():
        gradient: Tensor | None = _read_gradient(tensor)
    if gradient is not None and kept_gradients.postponed:
        kept_gradients.finish_steps()
    return gradient


@functools.cache
def _trap_for(plain: Any) -> type:
    members: dict[str, Any] = {name: _unwatched(getattr(plain, name)) for name in _METHODS}
    for name in _ATTRIBUTES:
        attribute = getattr(plain, name)
        members[name] = property(_unwatched(attribute.__get__), attribute.__set__)
    members["grad"] = property(_gradient_of, _unwatched(plain.grad.__set__))
    # A deep copy calls the tensor's own class.
    members["__new__"] = lambda _, *args, **kwargs: plain(*args, **kwargs)
    return type(f"Deferred{plain.__name__}", (plain,), members | {"__torch_function__": classmethod(_on_use)})


def are_exclusive(tensors: Sequence[Tensor]) -> bool:
    """Whether PyTorch can reach their memory only through these objects, and not through a view, an export or
    a reference from C++ such as DDP's."""
    if private.shared_among(tensors) or any([t.is_cpu and t.is_shared() for t in tensors]):
        return False
    # A parameter's gradient accumulator is one more user, so each is kept alive while the users are counted.
    with torch.enable_grad():
        nodes = [t.view_as(t).grad_fn for t in tensors]
    return all([private.users(t) == 1 + (node is not None) for t, node in zip(tensors, nodes, strict=True)])


class Traps:
    """Each trapped tensor has a class of its own, which holds its real memory under `name`."""

    def __init__(self) -> None:
        self.name = f"{_REAL}_{next(_serials)}"
        self._trapped: list[tuple[Tensor, type, Any]] = []
        self._parameters: list[tuple[Tensor, type, Any]] = []

    def set(self, tensors: Iterable[Tensor], spring: Callable[[], None]) -> None:
        """The tensors are plain. The first use of any calls `spring`, which must call `release`."""
        _springs[self] = spring
        for tensor in tensors:
            base = _trap_for(type(tensor))
            trap = type(base.__name__, (base,), dict.fromkeys((_REAL, self.name), tensor.data))
            self._trapped.append((tensor, type(tensor), trap))
            self._parameters += self._trapped[-1:] * tensor.requires_grad
            tensor.__class__ = trap
            with private.without_subclasses():
                tensor.data = private.decoy_for(tensor, _BYPASSED)

    def release(self) -> None:
        self._parameters = []
        while self._trapped:
            tensor, plain, trap = self._trapped[-1]
            with private.without_subclasses():
                tensor.data = getattr(trap, _REAL)
            tensor.__class__ = plain
            self._trapped.pop()
            # Only the garbage collector frees a class, and until then its alias would count as a view.
            for name in (_REAL, self.name):
                delattr(trap, name)
        _springs.pop(self, None)

    def show_plain_classes(self, shows: bool) -> None:
        """For torch.compile's guards, which ask for a tensor's class. The parameters keep their decoys."""
        for tensor, plain, trap in self._parameters:
            tensor.__class__ = plain if shows else trap
