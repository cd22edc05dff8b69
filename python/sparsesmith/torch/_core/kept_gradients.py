"""Table gradients that keep their memory from step to step, with a flag for each row that may not be zero.

Backward then clears only the rows of the last batch, and the update measures only those of this one. That is
right only while nobody else writes to the gradients. So each is sealed after our launches, and a broken seal
raises all of its flags, and voids the sum of squares that backward may have left for the norm.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _torch_private as private
from .launch import is_capturing

# A smaller table's gradient stays in the L2 cache, where clearing it costs less than keeping the flags.
LEAST_BYTES = 32 << 20

keeper: ContextVar["Keeper | None"] = ContextVar("keeper", default=None)
_keepers: "weakref.WeakSet[Keeper]" = weakref.WeakSet()
# A postponed step has yet to read its gradients and to clip them. Each function here makes one do that.
postponed: list[Callable[[], None]] = []


def finish_steps() -> None:
    """It must precede any use of a kept gradient or of its flags."""
    for finish in list(postponed):
        finish()


class Kept(NamedTuple):
    gradient: Tensor
    address: int
    touched_rows: Tensor
    squares: Tensor

    def is_only_grad_of(self, weight: Tensor) -> bool:
        """Whether nobody can reach this gradient but through `weight.grad`, which is an alias of it."""
        # Whoever still holds the old alias then counts as one more user of the memory.
        weight.grad = self.gradient.detach()
        return not private.shared_among([self.gradient], 1)


class Keeper:
    """Keeps the gradients of one composed transformer, for passes that run inside `in_use`."""

    # Backward measures the gradients only once some update has needed a norm.
    wants_squares = False

    def __init__(self) -> None:
        self.is_sound = True
        self.tables: list[Kept] = []
        self._shape: tuple[tuple[int, ...], int] | None = None
        self._flags = self.squares = self.workspace = torch.empty(0)
        self._is_taken = False

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Backward must run on this thread, which alone sees the context variable."""
        self._is_taken = False
        before = keeper.set(self if self.is_sound else None)
        try:
            with torch.autograd.set_multithreading_enabled(False):
                yield
        finally:
            keeper.reset(before)

    def flags_for(self, rows: tuple[int, ...], width: int, like: Tensor) -> int:
        """The flags' address, or 0 if tables with these rows are not kept. The first large ones are."""
        if self._shape is None and 4 * sum(rows) * width >= LEAST_BYTES:
            torch.cuda.empty_cache()  # A gradient that was cut from a cached block would keep all of it.
            self._shape, self._flags = (rows, width), like.new_ones(sum(rows), dtype=torch.uint8)
            self.squares = like.new_full((len(rows),), -1)
            for flags, squares in zip(self._flags.split(rows), self.squares.split(1), strict=True):
                gradient = like.new_empty(len(flags), width)
                self.tables.append(Kept(gradient, gradient.data_ptr(), flags, squares))
            _keepers.add(self)
        return self._flags.data_ptr() if self._shape == (rows, width) and not self._is_taken else 0

    def lend_workspace(self, size: int) -> Tensor:
        """Forward and backward share it, since their graphs cannot share a pool."""
        if len(self.workspace) < size:
            self.workspace = self._flags.new_empty(size)
        return self.workspace

    def take(self) -> list[Tensor]:
        """Gives the tables' gradients to one backward pass, which calls `seal` after its launch."""
        self._is_taken = True
        return [kept.gradient.detach() for kept in self.tables]

    def seal(self) -> None:
        for kept in self.tables:
            private.seal(kept.gradient)

    def claim(self, gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Gives a backward pass's gradients, with our own tensor for each that is kept here.

        Compiled code may have added to one, or used its memory again. Then no more are kept.
        """
        claimed, count = list(gradients), 0
        for kept in self.tables:
            for i, gradient in enumerate(gradients):
                if gradient is not None and not gradient.is_sparse and gradient.is_set_to(kept.gradient):
                    claimed[i], count = kept.gradient, count + private.is_sealed(kept.gradient)
                    break
        if self._is_taken and count < len(self.tables):
            self.is_sound, self.tables = False, []
        return claimed

    def owns(self, gradient: Tensor) -> bool:
        return any(gradient is kept.gradient for kept in self.tables)

    def notice_writes(self) -> None:
        """It must precede each launch that reads the flags."""
        finish_steps()
        for kept in self.tables:
            if not private.is_sealed(kept.gradient):
                kept.touched_rows.fill_(1)
                kept.squares.fill_(-1)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Encloses launches of ours that keep the flags true."""
        self.notice_writes()
        yield
        self.seal()


@contextlib.contextmanager
def by_address() -> Iterator[dict[int, Kept]]:
    """For the update, which may take the gradients' addresses inside.

    A captured update gets none, since its replays could not notice a write.
    """
    keepers = list(_keepers) if _keepers and not is_capturing() else []
    for each in keepers:
        each.notice_writes()
    yield {kept.address: kept for each in keepers for kept in each.tables}
    for each in keepers:
        each.seal()
