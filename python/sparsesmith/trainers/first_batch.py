"""Compares a trainer's sparse layer with ours on one batch, forward and backward.

Both run on detached tensors with random numbers of their own, so the training is as it would have been.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from .. import _native
from .layer_kinds import Kind

# Atomic float32 sums over the largest batches are good to about a tenth of this.
_FLOAT32_TOLERANCE = 5e-4


class CannotRunError(Exception):
    """The trainer's layer fails on this batch, as a CUDA kernel does on the CPU."""


def _summary_of(error: Exception) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


@contextlib.contextmanager
def _on_default_stream(device: torch.device) -> Iterator[None]:
    """Kernels that a trainer launches through CuPy run there, whichever stream PyTorch is using."""
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.default_stream(device)):
        yield
    torch.cuda.synchronize(device)


@contextlib.contextmanager
def _apart_from_training(device: torch.device) -> Iterator[None]:
    """The first batch may be one of validation, or of a step that is being watched or compiled."""
    with (
        _disable_current_modes(),
        torch.inference_mode(False),
        torch.enable_grad(),
        # A saved output that was not detached would keep its own graph, and so the table, alive for ever.
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved),
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        _on_default_stream(device) if device.type == "cuda" else contextlib.nullcontext(),
        _native.without_cache(),
    ):
        yield


def _detached(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.clone() if value.is_inference() else value.detach()


def _random_like(tensor: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(tensor.shape, dtype=tensor.dtype, device=tensor.device, generator=generator)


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


def _difference(
    kind: Kind, theirs: Callable[..., Any], arguments: list[Any], generator: torch.Generator
) -> str | None:
    trained = [t.requires_grad_() for t in arguments[kind.table_at : kind.table_at + 2] if t is not None]
    tolerance = max(_FLOAT32_TOLERANCE, 8 * torch.finfo(trained[0].dtype).eps)
    expected, found = _outputs(theirs(*arguments)), _outputs(kind.run(*arguments))
    if len(expected) != len(found) or not all(
        _agree(their, our.detach().clone(), tolerance) for their, our in zip(expected, found, strict=True)
    ):
        return "its outputs differ from sparsesmith's"
    upstream = [_random_like(output, generator) for output in found]
    if kind.smooth is not None:
        with torch.no_grad():
            upstream[0] *= kind.smooth(arguments, tolerance)
    our_gradients = torch.autograd.grad(found, trained, upstream)
    their_gradients = torch.autograd.grad(expected, trained, upstream, allow_unused=True)
    if not all(_agree(*pair, tolerance) for pair in zip(their_gradients, our_gradients, strict=True)):
        return "its gradients differ from sparsesmith's"
    return None


def _with_grown_table(kind: Kind, arguments: list[Any], generator: torch.Generator) -> list[Any]:
    """The first weights are small, or zero, and would hide a clamp that only later ones meet."""
    at = kind.table_at
    table, bias = arguments[at : at + 2]
    # A layer with a clamp of its own needs sums that often lie between its bounds.
    largest = 2 if kind.smooth is None else 0
    sizes = torch.logspace(-2, largest, 5, device=table.device)[torch.arange(table.shape[1]) % 5]
    grown = [None if t is None else _random_like(t, generator).mul_(sizes) for t in (table, bias)]
    return [*arguments[:at], *grown, *arguments[at + 2 :]]


def difference(kind: Kind, theirs: Callable[..., Any], arguments: Sequence[Any]) -> str | None:
    """Says how the trainer's layer differs from ours, if it does. Both take the same arguments."""
    device = arguments[kind.table_at].device
    with _apart_from_training(device):
        given, generator = [_detached(value) for value in arguments], torch.Generator(device).manual_seed(0)
        try:
            return _difference(kind, theirs, given, generator) or _difference(
                kind, theirs, _with_grown_table(kind, given, generator), generator
            )
        except _native.BadIndexError:
            return "the batch has an index past the table"
        except Exception as error:
            failure = f"its comparison with sparsesmith's failed with {_summary_of(error)}"
        try:
            with torch.no_grad():
                theirs(*arguments)
        except Exception as error:
            raise CannotRunError(_summary_of(error)) from error
        return failure
