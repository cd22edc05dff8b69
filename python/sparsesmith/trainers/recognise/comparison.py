"""Compares a trainer's sparse layer with ours on one batch, forward and backward.

Both run on detached tensors with random numbers of their own, so the training is as it would have been.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _native
from ..known import apart_from_training, first_line
from .layer_kinds import Kind, Reading

# Atomic float32 sums over the largest batches are good to about a tenth of this.
_FLOAT32_TOLERANCE = 5e-4
# Sums of multiples of this are exact, so no rounding decides on which side of a clamp's bound one lies.
_GRID = 2.0**-14


class Differs(Exception):
    """The message says how the trainer's layer differs from ours, or why that is not known."""


class CannotRun(Differs):
    """The trainer's layer fails on this batch, as a CUDA kernel does on the CPU."""


@contextlib.contextmanager
def _on_default_stream(device: torch.device) -> Iterator[None]:
    """Kernels that a trainer launches through CuPy run there, whichever stream PyTorch is using."""
    with torch.cuda.device(device):
        torch.cuda.synchronize()
        try:
            yield
        finally:
            torch.cuda.synchronize()


def _detached(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.clone() if value.is_inference() else value.detach()


def _outputs(result: Any) -> list[Any]:
    return list(result) if type(result) in (tuple, list) else [result]


@torch.no_grad()
def _agree(theirs: Any, ours: Tensor, tolerance: float) -> bool:
    """Each column is judged by its own size, since a PSQT column may be far larger than the others. This
    overwrites `ours`, which may be as large as the table."""
    traits = ("shape", "dtype", "device", "layout")
    if not isinstance(theirs, Tensor) or any(getattr(theirs, t) != getattr(ours, t) for t in traits):
        return False
    if ours.numel() == 0:
        return True
    sizes = torch.maximum(ours.amax(0), -ours.amin(0))
    return bool((ours.sub_(theirs).abs_().amax(0) <= tolerance * (sizes + sizes.max() / 100)).all())


def _agreeing(
    kind: Kind,
    theirs: Callable[..., Any],
    ours: Callable[..., Any],
    given: list[Any],
    readings: list[Reading],
) -> list[Reading]:
    at = kind.table_at
    for i in (at, at + 1) if kind.is_clamped else ():
        given[i] = None if given[i] is None else given[i].detach().div(_GRID).round_().mul_(_GRID)
    trained = [t.requires_grad_() for t in given[at : at + 2] if t is not None]
    tolerance = max(_FLOAT32_TOLERANCE, 8 * torch.finfo(trained[0].dtype).eps)
    agreeing: list[Reading] = []
    expected, their_gradients, what = _outputs(theirs(*given)), None, "outputs"
    for reading in readings:
        if reading.is_unfused and any(not earlier.is_unfused for earlier in agreeing):
            break
        found = _outputs(ours(reading, given))
        if len(expected) != len(found) or not all(
            _agree(their, our.detach().clone(), tolerance) for their, our in zip(expected, found, strict=True)
        ):
            continue
        if their_gradients is None:
            upstream = [torch.randn_like(output) for output in found]
            their_gradients = torch.autograd.grad(expected, trained, upstream, allow_unused=True)
        pairs, what = (
            zip(their_gradients, torch.autograd.grad(found, trained, upstream), strict=True),
            "gradients",
        )
        if all(_agree(*pair, tolerance) for pair in pairs):
            agreeing.append(reading)
    if not agreeing:
        raise Differs(f"its {what} differ from sparsesmith's")
    return agreeing


def _harder(kind: Kind, arguments: list[Any]) -> list[Any]:
    """The first weights are small and would hide a clamp. A loader's rows have no holes, and their values are
    ones, but the trainer's own code may change either later on."""
    given, at = list(arguments), kind.table_at
    # A layer with a clamp of its own needs sums that often lie between its bounds, and often on one.
    sizes = torch.logspace(
        -4 if kind.is_clamped else -2, 0 if kind.is_clamped else 2, 5, device=given[at].device
    )
    sizes = sizes[torch.arange(given[at].shape[1]) % 5]
    given[at : at + 2] = [None if t is None else torch.randn_like(t).mul_(sizes) for t in given[at : at + 2]]
    for indices_at, values_at in kind.views:
        indices = given[indices_at]
        # A layer whose batches are not padded with -1 might take that as an address.
        is_hole = (torch.rand(indices.shape, device=indices.device) < 0.2) & (indices == -1).any()
        given[indices_at] = indices.masked_fill(is_hole, -1)
        if values_at is not None and (values := given[values_at]) is not None:
            given[values_at] = (values * (1 + torch.rand_like(values))).masked_fill(is_hole, 0)
    return given


def agreeing_reading(
    kind: Kind,
    theirs: Callable[..., Any],
    ours: Callable[[Reading, Sequence[Any]], Any],
    arguments: Sequence[Any],
    readings: list[Reading],
    is_first: bool,
) -> Reading:
    """Gives the first of the readings under which ours is the trainer's layer, or raises Differs."""
    device = arguments[kind.table_at].device
    autocast = torch.get_autocast_dtype(device.type), torch.is_autocast_enabled(device.type)

    def compare() -> Reading:
        torch.default_generator.manual_seed(0)
        with (
            _on_default_stream(device) if device.type == "cuda" else contextlib.nullcontext(),
            torch.autocast(device.type, *autocast),
            # A saved output that was not detached would keep its own graph, and so the table, alive for ever.
            torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved),
        ):
            given = [*map(_detached, arguments)]
            try:
                left = _agreeing(kind, theirs, ours, _harder(kind, given), readings) if is_first else readings
                return _agreeing(kind, theirs, ours, given, left)[0]
            except Differs:
                raise
            except _native.BadIndexError:
                raise Differs("the batch has an index past the table") from None
            except Exception as error:
                failure = Differs(f"its comparison with sparsesmith's failed with {first_line(error)}")
            try:
                with torch.no_grad():
                    theirs(*arguments)
            except Exception as error:
                raise CannotRun(f"it cannot be compared, since it fails here ({first_line(error)})") from None
            raise failure

    return apart_from_training(compare)
