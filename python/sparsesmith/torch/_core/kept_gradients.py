"""Table gradients that keep their memory from step to step, with a flag for each row that may not be zero.

Backward then clears only the rows of the last batch, and the update measures only those of this one. That is
right only while nobody else writes to the gradients, so any write that PyTorch counts raises all the flags.
"""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

# A smaller table's gradient stays in the L2 cache, where clearing it costs less than keeping the flags.
LEAST_BYTES = 32 << 20

keeper: ContextVar["Keeper | None"] = ContextVar("keeper", default=None)


class KeptGradient(Tensor):
    """It acts as a plain tensor, except that taking its `.data` counts as a write."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    keeper: "Keeper"
    touched_rows: Tensor
    counted_writes: int

    @property
    def data(self) -> Tensor:
        torch.autograd.graph.increment_version(self)
        return self.detach()

    @data.setter
    def data(self, other: Tensor) -> None:
        self.keeper.give_up()
        Tensor.data.__set__(self, other)  # type: ignore[attr-defined]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()


class Keeper:
    """Keeps the gradients of one composed transformer, for passes that run inside `in_use`."""

    def __init__(self) -> None:
        self.is_sound = True
        self._shape: tuple[tuple[int, ...], int] | None = None
        self._flags = torch.empty(0)
        self._tables: list[tuple[Tensor, Tensor]] = []
        self._lent: list[KeptGradient] = []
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
            self._shape, self._flags = (rows, width), like.new_ones(sum(rows), dtype=torch.uint8)
            self._tables = [(like.new_empty(len(part), width), part) for part in self._flags.split(rows)]
        return self._flags.data_ptr() if self._shape == (rows, width) and not self._is_taken else 0

    def take(self) -> list[Tensor]:
        """Gives the tables' gradients to one backward pass."""
        self._is_taken = True
        return [table.detach() for table, _ in self._tables]

    def verify(self, gradients: Sequence[Tensor]) -> None:
        """Gives up unless the flags describe `gradients`. Compiled code may have added to them. It waits."""
        addresses = {gradient.data_ptr() for gradient in gradients}
        if not all(
            table.data_ptr() in addresses and not (table.any(1) & (flags == 0)).any()
            for table, flags in self._tables
        ):
            self.give_up()

    def lend(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """Gives `gradients`, with a KeptGradient in the place of each that is kept here."""
        flags = {table.data_ptr(): flags for table, flags in self._tables if self.is_sound}
        given, self._lent = list(gradients), []
        for i, gradient in enumerate(gradients):
            if gradient.data_ptr() in flags:
                given[i] = kept = gradient.as_subclass(KeptGradient)
                kept.keeper, kept.touched_rows = self, flags[gradient.data_ptr()]
                kept.counted_writes = kept._version
                self._lent.append(kept)
        return given

    def notice_writes(self) -> None:
        """It must precede each launch that reads the flags."""
        for gradient in self._lent:
            if gradient._version != gradient.counted_writes:
                gradient.counted_writes = gradient._version
                gradient.touched_rows.fill_(1)

    def give_up(self) -> None:
        self.is_sound, self._tables, self._lent = False, [], []
        self._flags.fill_(1)
