"""One step of a row optimizer on some of a collection's tables, from their `.grad`."""

import collections
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _torch_private as private
from ..._layouts import BACKWARD, NO_POOLING
from .._core.launch import Launcher, address, gradient_rows, is_capturing
from .binding import Batch, Binding, State, require_block
from .ledger import Ledger
from .recorded_gradient import RecordedGradient, Sum
from .records import Record, merged, refuse_outside_graph
from .tables import Layout

Scalar = float | Tensor


class RowSettings:
    """The fields of sparsesmith_row_settings, on the host and on a device. A captured graph reads the copy on
    the device, so that keeps its address while it can."""

    def __init__(self, values: Sequence[Scalar]) -> None:
        self._values = list(values)
        self._place_on(torch.device("cpu"))

    def _place_on(self, device: torch.device) -> None:
        with torch.inference_mode(False):
            self._placed = torch.tensor([*map(float, self._values)], dtype=torch.float64, device=device)
        self._version = private.version_of(self._placed)

    def values(self) -> list[Scalar]:
        """A checkpoint may have been loaded into the device's copy."""
        if self._version != private.version_of(self._placed):
            self._values, self._version = self._placed.tolist(), private.version_of(self._placed)
        return self._values

    def on(self, device: torch.device) -> Tensor:
        if self._placed.device != device and device.type != "meta":
            self.values()
            self._place_on(device)
        return self._placed

    def set(self, values: Sequence[Scalar]) -> None:
        """Each number that has changed, and each tensor, costs one small launch."""
        for position, (old, new) in enumerate(zip(self.values(), values, strict=True)):
            if isinstance(new, Tensor):
                self._placed[position].copy_(new.detach().reshape(()))
            elif isinstance(old, Tensor) or old != new:
                if self._placed.is_cuda and is_capturing():
                    raise RuntimeError("a CUDA graph would repeat this setting; change it outside the graph")
                self._placed[position].fill_(new)
        self._values, self._version = list(values), private.version_of(self._placed)


def _named_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """A dense gradient names the rows that are not zero."""
    if isinstance(gradient, RecordedGradient):
        gradient = gradient.plain()
    if gradient.is_sparse and gradient.sparse_dim() == 1:
        gradient = gradient.detach().coalesce()
        return gradient.indices()[0], gradient.values().float()
    dense = gradient.detach().to_dense()
    rows = dense.any(1).nonzero().flatten()
    return rows, dense[rows].float()


class RowUpdater:
    """The tables that it updates share one step count."""

    def __init__(self, ledger: Ledger, rule: int, settings: RowSettings) -> None:
        self._ledger, self.rule, self.settings = ledger, rule, settings
        self.binding = Binding(ledger.layout)

    def step(self, weights: Sequence[Tensor], states: dict[int, State], count: Tensor, seed: Tensor) -> None:
        """`states` has an item for each table that takes the step, and each of those has a gradient."""
        ledger = self._ledger
        if shared := ledger.shared_records([weights[number] for number in states]):
            return self.apply(weights, states, shared, None, count, seed)
        # Tables that have the same records take one launch.
        alike: collections.defaultdict[tuple[Record, ...], list[Sum]] = collections.defaultdict(list)
        others: list[int] = []
        for number in states:
            summed: Any = getattr(weights[number].grad, "summed", None)
            if summed and summed.records and summed.ledger is ledger and summed.number == number:
                alike[tuple(summed.records)].append(summed)
            else:
                others.append(number)
        # Each launch counts the step, so all but one get a copy of the count.
        counts = [count, *[count.clone() for _ in range(len(alike) + len(others) - 1)]]
        for records, sums in alike.items():
            own = states if len(sums) == len(states) else {each.number: states[each.number] for each in sums}
            self.apply(weights, own, records, self._scales(sums), counts.pop(), seed)
        for number in others:
            self._apply_rows(weights[number], states[number], counts.pop(), seed)

    def _scales(self, sums: list[Sum]) -> Tensor | None:
        scales = {summed.number: summed.scale for summed in sums if summed.scale is not None}
        if not scales:
            return None
        one, runs = torch.ones_like(next(iter(scales.values()))), enumerate(self._ledger.layout.features)
        return torch.stack([scales.get(number, one) for number, count in runs for _ in range(count)])

    def apply(
        self,
        weights: Sequence[Tensor],
        states: dict[int, State],
        records: Sequence[Record],
        scales: Tensor | None,
        count: Tensor,
        seed: Tensor,
    ) -> None:
        """The tables in `states` all have these records as their gradient, with a scale for each feature."""
        self.binding.bind(self.rule, weights, states)
        for record in records:
            self.binding.require_gradient(record.gradient)
            if record.replay is not None:
                refuse_outside_graph([record], "add")
                record.replay = None if is_capturing() else record.replay
        if len(records) > 1:
            records = [r for r in records if len(r.batch.indices) and len(r.batch.offsets) > 1] or records[:1]
        batch, rows = merged(self._ledger.layout, records) if len(records) > 1 else (records[0].batch, None)
        launcher, args = self.binding.args_for(BACKWARD, self.rule, batch, False)
        args.grad_out, args.grad_out_stride = records[0].gradient.data_ptr(), records[0].stride
        args.grad_out_rows, args.gradient_scales = address(rows), address(scales)
        self._launch(launcher, args, [weights[number] for number in states], count, seed)

    def _apply_rows(self, weight: Tensor, state: State, count: Tensor, seed: Tensor) -> None:
        """An ordinary gradient is that of a lookup of its own rows, in a collection of this one table."""
        assert weight.grad is not None
        rows, values = _named_rows(weight.grad)
        binding = Binding(Layout(((weight.shape[0], weight.shape[1]),), (1,), NO_POOLING, self.rule, True))
        binding.bind(self.rule, [weight], {0: state})
        batch = Batch(rows.contiguous(), rows.new_tensor([0, len(rows)]), None)
        launcher, args = binding.args_for(BACKWARD, self.rule, batch, False)
        values, args.grad_out_stride = gradient_rows(values)
        args.grad_out = values.data_ptr()
        self._launch(launcher, args, [weight], count, seed)

    def _launch(
        self, launcher: Launcher, args: Any, written: list[Tensor], count: Tensor, seed: Tensor
    ) -> None:
        device = written[0].device
        for name, counter in (("the step count", count), ("the seed", seed)):
            if counter.dtype is not torch.int64 or counter.device != device or not counter.data_ptr():
                require_block(name, counter, torch.int64, device, ())
        args.settings = self.settings.on(device).data_ptr()
        args.step, args.seed = count.data_ptr(), seed.data_ptr()
        torch.autograd.graph.increment_version(written)
        launcher.launch(args, count)
