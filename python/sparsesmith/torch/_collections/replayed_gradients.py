"""The gradients that a CUDA graph leaves, as the plain tensors that its replays write."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .binding import Batch
from .ledger import Ledger
from .recorded_gradient import RecordedGradient, has_records
from .records import Record


class _KeptRecord(NamedTuple):
    """The record is four tensors in a row from `start`. `weights` has None for a table that it is not for."""

    ledger: Ledger
    start: int
    weights: list[Tensor | None]


class ReplayedGradients:
    """`alias` gives the form in which a tensor of the graph's is kept."""

    def __init__(self, gradients: Sequence[tuple[Tensor, Any]], alias: Callable[[Tensor], Tensor]) -> None:
        self.tensors: list[Tensor | None] = []
        # These have each weight with the position of its gradient, or of its records' scale.
        self._plain: list[tuple[Tensor, int]] = []
        self._scaled: list[tuple[Any, int]] = []
        records: dict[Record, _KeptRecord] = {}

        def keep(*tensors: Tensor | None) -> int:
            self.tensors += [None if tensor is None else alias(tensor) for tensor in tensors]
            return len(self.tensors) - len(tensors)

        for weight, gradient in gradients:
            if not has_records(gradient):
                plain = gradient.plain() if isinstance(gradient, RecordedGradient) else gradient
                self._plain.append((weight, keep(plain)))
                continue
            summed = gradient.summed
            self._scaled += [] if summed.scale is None else [(weight, keep(summed.scale))]
            for record in summed.records:
                if record not in records:
                    start, tables = keep(*record.batch, record.gradient), len(summed.ledger.layout.shapes)
                    records[record] = _KeptRecord(summed.ledger, start, [None] * tables)
                records[record].weights[summed.number] = weight
        self._records = [(*kept, [w is not None for w in kept.weights]) for kept in records.values()]

    def release(self) -> None:
        """The last replay's records would otherwise count as held, and be copied."""
        for ledger, *_ in self._records:
            ledger.release()

    def give(self, lent: Sequence[Any]) -> None:
        """`lent` stands for `tensors` after a replay. The weights have no gradients yet."""
        for weight, position in self._plain:
            weight.grad = lent[position]
        for ledger, start, weights, flags in self._records:
            ledger.add(weights, flags, Record(Batch(*lent[start : start + 3]), lent[start + 3]))
        for weight, position in self._scaled:
            weight.grad.mul_(lent[position])
