"""The gradients that a CUDA graph leaves, as the plain tensors that its replays write."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .binding import Batch
from .recorded_gradient import Ledger, RecordedGradient
from .records import Record


class _Recorded(NamedTuple):
    """Its last two fields are positions among the tensors. A record is four tensors in a row."""

    ledger: Ledger
    number: int
    records: tuple[int, ...]
    scale: int


class ReplayedGradients:
    """`alias` gives the form in which a tensor of the graph's is kept."""

    def __init__(self, gradients: Sequence[Tensor | None], alias: Callable[[Tensor], Tensor]) -> None:
        self.tensors: list[Tensor | None] = []
        self._forms: list[int | _Recorded] = []
        starts: dict[Record, int] = {}

        def keep(*tensors: Tensor | None) -> int:
            self.tensors += [None if tensor is None else alias(tensor) for tensor in tensors]
            return len(self.tensors) - len(tensors)

        for gradient in gradients:
            if not isinstance(gradient, RecordedGradient) or gradient.summed.dense is not None:
                self._forms.append(
                    keep(gradient.plain() if isinstance(gradient, RecordedGradient) else gradient)
                )
                continue
            summed = gradient.summed
            starts |= {r: keep(*r.batch, r.gradient) for r in summed.records if r not in starts}
            records = tuple([starts[record] for record in summed.records])
            self._forms.append(_Recorded(summed.ledger, summed.number, records, keep(summed.scale)))
        self._starts = list(starts.values())
        self._ledgers = {form.ledger for form in self._forms if isinstance(form, _Recorded)}

    def release(self) -> None:
        """The last replay's records would otherwise count as held, and be copied."""
        for ledger in self._ledgers:
            ledger.release()

    def give(self, weights: Sequence[Tensor], lent: Sequence[Any]) -> None:
        """`lent` stands for `tensors` after a replay."""
        records = {at: Record(Batch(*lent[at : at + 3]), lent[at + 3]) for at in self._starts}
        for weight, form in zip(weights, self._forms, strict=True):
            if isinstance(form, _Recorded):
                gradient = form.ledger.gradient(
                    form.number, weight, tuple([records[at] for at in form.records])
                )
                gradient.summed.scale, weight.grad = lent[form.scale], gradient
            else:
                weight.grad = lent[form]
