"""Adds records to the `.grad` of a collection's weights."""

import itertools
import operator
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ... import _torch_private as private
from .._core.launch import is_capturing
from .recorded_gradient import RecordedGradient, Sum, has_records
from .records import Record

if TYPE_CHECKING:
    from .tables import Layout

_grad_of = operator.attrgetter("grad")


class Ledger:
    """Usually all the trained tables have the same records. Their gradients then share one list, and once
    nobody holds them they serve the next step, since making them takes longer than a small step's kernels."""

    def __init__(self, layout: "Layout") -> None:
        self.layout = layout
        self.forget()

    def forget(self) -> None:
        self._records: list[Record] = []
        self._gradients: list[RecordedGradient] = []
        self._sums: list[Sum] = []
        self._made_for: object = None
        self._unheld: list[int] = []

    def stop_sharing(self, records: Sequence[Record]) -> None:
        if records is self._records:
            self.forget()

    def _references(self) -> list[int]:
        return [*map(sys.getrefcount, self._gradients + self._sums), *map(private.users, self._gradients)]

    def shared_records(self, members: Sequence[Tensor]) -> list[Record] | None:
        """Gives the records if exactly these weights have them, and nothing else, as their gradients."""
        is_shared = len(members) == len(self._gradients) and all(
            map(operator.is_, map(_grad_of, members), self._gradients)
        )
        return self._records if is_shared else None

    def release(self) -> None:
        """Frees the shared records unless a gradient is still held. It follows `zero_grad`."""
        if self._records and self._references() != self._unheld:
            self.forget()
        self._records.clear()

    def release_if_dropped(self, weights: Sequence[Tensor]) -> None:
        if self._records and weights[self._sums[0].number].grad is None:
            self.release()

    def add(self, weights: Sequence[Any], flags: Sequence[bool], record: Record) -> None:
        """Adds the record to the `.grad` of each weight that has a flag."""
        members = [*itertools.compress(weights, flags)]
        if members and members[0].is_cuda and is_capturing():
            first: Any = members[0].grad
            is_own = first is None or (
                has_records(first) and any(r.replay == "assign" for r in first.summed.records)
            )
            record.replay = "assign" if is_own else "add"
        if shared := self.shared_records(members):
            return shared.append(record)
        numbers = itertools.compress(itertools.count(), flags)
        if not members or any([weight.grad is not None for weight in members]):
            for number, weight in zip(numbers, members, strict=True):
                self._add_to(weight, number, record)
            return None
        self.release()
        if self._made_for != (form := (tuple(flags), members[0].dtype, members[0].device)):
            self._sums, self._made_for = [Sum(self, number, self._records) for number in numbers], form
            self._gradients = [*map(RecordedGradient, self._sums, members)]
            self._unheld = self._references()
        for weight, gradient in zip(members, self._gradients, strict=True):
            weight.grad = gradient
        return self._records.append(record)

    def _add_to(self, weight: Tensor, number: int, record: Record) -> None:
        before: Any = weight.grad
        if before is None:
            weight.grad = self.alone(number, weight, record)
        elif not has_records(before):
            before.add_(self.alone(number, weight, record).plain())
        elif before.summed.ledger is self and before.summed.number == number and before.summed.scale is None:
            before.summed.change([*before.summed.records, record])
        else:
            before.elements("adding to a gradient", keeps=True).add_(
                self.alone(number, weight, record).plain()
            )

    def alone(self, number: int, weight: Tensor, record: Record) -> RecordedGradient:
        """Gives one record's gradient for a table."""
        return RecordedGradient(Sum(self, number, [record]), weight)
