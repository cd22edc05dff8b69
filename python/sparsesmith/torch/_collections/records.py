"""What backward keeps of a lookup, and the sums of several such records."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from ... import _torch_private as private
from ..._layouts import MEAN, NO_POOLING
from .._core.launch import gradient_rows, is_capturing
from .binding import Batch

if TYPE_CHECKING:
    from .tables import Layout


class Record:
    """A batch and the gradient of its output. The gradient is too large to copy, so its version is kept."""

    __slots__ = ("_gradient", "_version", "batch", "replay", "stride")

    def __init__(self, batch: Batch, gradient: Tensor) -> None:
        self.batch = batch
        # If a CUDA graph has captured the backward pass but no step, this says whether its replays would
        # "assign" the gradient or "add" to it.
        self.replay: str | None = None
        self._gradient, self.stride = gradient_rows(gradient)
        # Autograd may make a neighbouring slice of the same buffer a parameter's `.grad`, and add to that.
        if self.stride == 0 and self._gradient.nbytes < self._gradient.untyped_storage().nbytes():
            self._gradient = self._gradient.clone()
        self._version = private.version_of(self._gradient)

    @property
    def gradient(self) -> Tensor:
        if private.version_of(self._gradient) != self._version:
            raise RuntimeError(
                "the gradient of a collection's output was changed in place after backward, but the tables' "
                "step still needs it; give backward a tensor that you do not reuse"
            )
        return self._gradient


def refuse_outside_graph(records: Sequence[Record], *replays: str) -> None:
    """A replay only rewrites its own record, so it can neither add to a gradient nor undo its zeroing."""
    if any(record.replay in replays for record in records) and not is_capturing():
        raise RuntimeError(
            "a CUDA graph of your own has captured a collection's backward pass without its step. Its "
            "replays can only overwrite the gradient, so set that to None before the capture, and do not "
            "zero it afterwards"
        )


def copy_of(batch: Batch, joined: Tensor | None = None) -> Batch:
    """`joined` is a copy of the indices and then the offsets, if there is one already."""
    indices, offsets, values = batch
    joined = torch.cat((indices, offsets)) if joined is None else joined
    indices, offsets = joined.split_with_sizes((indices.numel(), offsets.numel()))
    return Batch(indices, offsets, None if values is None else values.detach().clone())


def _row_addresses(record: Record) -> Tensor:
    gradient = record.gradient
    pitch = (record.stride or gradient.shape[1]) * gradient.element_size()
    return torch.arange(len(gradient), device=gradient.device) * pitch + gradient.data_ptr()


def merged(layout: "Layout", records: Sequence[Record]) -> tuple[Batch, Tensor]:
    """Gives one batch with all the records' bags, and the address of each of its output gradient's rows.

    Each record has a sample or more. Nothing here waits for the GPU, or trusts the offsets.
    """
    features, pools = sum(layout.features), layout.pooling != NO_POOLING
    batches = [record.batch for record in records]
    starts = [batch.offsets[:: len(batch.offsets[1:]) // features].long() for batch in batches]
    cuts = [batch.offsets.long() for batch in batches] if pools else starts
    lengths = [own.diff().view(features, -1) for own in cuts]
    offsets = functional.pad(torch.cat(lengths, 1).flatten().cumsum(0), (1, 0))
    first_places = offsets[:-1].view(features, -1).split([own.shape[1] for own in lengths], 1)
    total = sum(len(batch.indices) for batch in batches)
    # The padding past a batch's last offset goes to a spare slot at the end.
    indices = batches[0].indices.new_zeros(total + 1)
    has_values = any(batch.values is not None for batch in batches)
    values = indices.new_ones(total + 1, dtype=torch.float32) if has_values else None
    own_rows = [*map(_row_addresses, records)]
    rows = torch.cat(own_rows) if pools else offsets.new_full((total + 1,), records[0].gradient.data_ptr())
    for batch, own_starts, firsts, addresses in zip(batches, starts, first_places, own_rows, strict=True):
        entries = torch.arange(len(batch.indices), device=indices.device)
        shifts = functional.pad(firsts[:, 0] - own_starts[:-1], (0, 1), value=total)
        owners = torch.searchsorted(own_starts[1:].contiguous(), entries, right=True)
        places = entries.add_(shifts[owners]).clamp_(0, total)
        indices[places] = batch.indices.to(indices.dtype)
        if values is not None and batch.values is not None:
            values[places] = batch.values
        if not pools:
            rows[places] = addresses
    return Batch(indices[:-1], offsets.to(indices.dtype), None if values is None else values[:-1]), rows


def _summed(rows: Tensor, sources: Tensor, factors: Tensor | None, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Entry i adds factors[i] x matrix[sources[i]] to rows[i]. Gives the distinct rows and their sums."""
    rows, order = rows.sort(stable=True)
    distinct, counts = rows.unique_consecutive(return_counts=True)
    if len(distinct) == 0:
        return distinct, matrix[:0]
    weights = None if factors is None else factors[order]
    return distinct, functional.embedding_bag(
        sources[order], matrix, counts.cumsum(0) - counts, mode="sum", per_sample_weights=weights
    )


def _feature_sums(layout: "Layout", record: Record, number: int, run: int) -> tuple[Tensor, Tensor]:
    """The sums for one of a table's features. The forward pass has reported any bad index or offset."""
    (indices, offsets, values), (rows, width) = record.batch, layout.shapes[number]
    samples, feature = len(offsets[1:]) // sum(layout.features), sum(layout.features[:number]) + run
    own = offsets[feature * samples : (feature + 1) * samples + 1].long().clamp(0, len(indices))
    entries = torch.arange(int(own[0]), max(int(own[0]), int(own[-1])), device=indices.device)
    entries = entries[(indices[entries] >= 0) & (indices[entries] < rows)]
    if layout.pooling == NO_POOLING:
        matrix = record.gradient[entries].float()
        return _summed(indices[entries].long(), torch.arange(len(entries), device=own.device), None, matrix)
    bags = torch.searchsorted(own[1:], entries, right=True).clamp_(max=samples - 1)
    factors = entries.new_ones(len(entries), dtype=torch.float32) if values is None else values[entries]
    if layout.pooling == MEAN:
        factors = factors / own.diff()[bags]
    earlier = zip(layout.shapes[:number], layout.features, strict=False)
    column = sum(shape[1] * count for shape, count in earlier) + run * width
    return _summed(
        indices[entries].long(), bags, factors, record.gradient[:, column : column + width].float()
    )


@torch.no_grad()
def row_sums(layout: "Layout", records: Sequence[Record], number: int) -> tuple[Tensor, Tensor]:
    """Gives the rows of a table that the records name, and their gradients in float32. It waits for the
    GPU."""
    runs = range(layout.features[number])
    parts = [_feature_sums(layout, record, number, run) for record in records for run in runs]
    rows, sums = (torch.cat(halves) for halves in zip(*parts, strict=True))
    return _summed(rows, torch.arange(len(rows), device=rows.device), None, sums)
