"""Memory that several graphs share, and the gradients that are lent out of it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from ... import _torch_private as private
from . import capture

Result = TypeVar("Result")


def _span(tensor: Tensor) -> range:
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def _overlap(first: Tensor, second: Tensor) -> bool:
    one, other = _span(first), _span(second)
    return one.start < other.stop and other.start < one.stop


class Pool:
    """A replay of any of its graphs may overwrite the gradients that another left. Gradients are too large to
    copy at each step, so they are lent, and copied only while somebody still holds one."""

    def __init__(self, capturer: capture.Capturer) -> None:
        self._capturer = capturer
        self._first: torch.cuda.CUDAGraph | None = None  # PyTorch frees a pool with its last graph.
        self._lent: list[Tensor] = []

    def capture(self, work: Callable[[], Result]) -> tuple[torch.cuda.CUDAGraph, Result]:
        graph, result = self._capturer.capture(work, self._first)
        self._first = self._first or graph
        return graph, result

    def release(self) -> None:
        """Lets the memory go with the graphs that have been captured so far."""
        self._first, self._lent = None, private.shared_among(self._lent)

    def has_lent(self, gradient: Tensor) -> bool:
        return gradient.layout is torch.strided and any(_overlap(gradient, lent) for lent in self._lent)

    def lend(
        self, work: Callable[[], Sequence[Tensor | None]], is_reused: Callable[[Tensor], bool] | None = None
    ) -> list[Tensor | None]:
        """`work` writes gradients and gives them. Those that it gave earlier keep their values.

        It writes to the same memory each time, except for gradients of which `is_reused` says otherwise.
        """
        held = private.shared_among(self._lent) if self._lent else []
        values = [tensor.clone() for tensor in held]
        given: list[Tensor | None] = []
        self._lent = list(held)
        for gradient in work():
            if gradient is None or (is_reused is not None and not is_reused(gradient)):
                given.append(gradient)
            elif gradient.is_sparse or (held and any(_overlap(gradient, tensor) for tensor in held)):
                given.append(gradient.clone())
            else:
                given.append(gradient.detach())
                self._lent.append(gradient)
        for tensor, value in zip(held, values, strict=True):
            tensor.data.copy_(value)
        return given
