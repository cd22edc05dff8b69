"""A trainer's forward and backward passes as two CUDA graphs, under a loop that reads the loss at every step.

Both graphs are launched at once, and the host then waits only for the first. So the loop's own Python, its
callbacks and the next batch all overlap with backward and the update.
"""

import contextlib
import gc
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._messages import say_once
from ..torch._core.kept_gradients import Keeper
from ..torch._graphs.capture import (
    CaptureBudget,
    CaptureError,
    Capturer,
    copy_inputs,
    global_settings,
    layout_of,
)

_REHEARSALS = 2
# Ranks add up gradients below this size in one collective.
_SMALL_ELEMENTS = 1 << 20


class _Gradients(NamedTuple):
    of_weights: list[tuple[Tensor, Tensor]]
    buffers: list[Tensor]  # These hold all the gradients.


class _Graphs(NamedTuple):
    forward: torch.cuda.CUDAGraph
    backward: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor
    host_loss: Tensor
    loss_is_read: torch.cuda.Event
    gradients: _Gradients
    held: list[Tensor]  # No other tensor can take the addresses of the weights that the graphs read.


def _handing_over(loss: Tensor, gradients: _Gradients) -> Tensor:
    """Makes the loss's `backward` give the finished gradients to their weights."""
    # A loop that keeps its losses must not keep every step's gradients with them.
    unclaimed = list(gradients.of_weights)
    own_members = vars(loss)

    def hand_over(scale: Tensor | None = None) -> None:
        own_members.pop("backward", None)
        is_scaled = scale is not None and bool(scale != 1)
        while unclaimed:
            weight, gradient = unclaimed.pop()
            gradient = gradient.mul_(scale) if is_scaled and scale is not None else gradient
            weight.grad = gradient if weight.grad is None else weight.grad + gradient

    def backward(gradient: Tensor | None = None, *options: object, **named_options: object) -> None:
        """The loss is a leaf, so autograd's engine would only spend 0.1 ms to call the hook."""
        hand_over(gradient)

    own_members["backward"] = backward
    loss.requires_grad_().register_hook(hand_over)
    return loss


class ReplayedPasses:
    def __init__(
        self, loss_of: Callable[..., Tensor], ranks: int, device: torch.device, captures: bool
    ) -> None:
        """With several ranks, it averages the gradients itself, whether or not a step is replayed."""
        self._loss_of, self._ranks = loss_of, ranks
        self._capturer = Capturer(device) if captures else None
        self._may_capture = captures
        self.keeps_gradients = False
        self._keeper: Keeper | None = None
        self._budget = CaptureBudget()
        self._graphs: _Graphs | None = None
        self._form: Hashable = None
        self._rehearsals = 0
        self.replays = 0

    def run(
        self,
        weights: Sequence[Tensor],
        inputs: Sequence[Tensor],
        settings: Hashable,
        note_loss: Callable[[Tensor], None],
    ) -> Tensor:
        """Gives the loss on the CPU. Its `backward` hands the finished gradients to the weights.

        `settings` is all that the loss reads from Python. `note_loss` gets the loss on the CPU too.
        """
        for weight in weights:
            weight.grad = None
        self._refresh(weights, inputs, settings)
        if self._keeper is not None:
            self._keeper.notice_writes()
        if self._graphs is not None:
            loss, gradients = self._replay(self._graphs, inputs)
        else:
            with contextlib.nullcontext() if self._capturer is None else self._capturer.on_own_stream():
                loss, gradients = self._compute(weights, inputs)
            self._add_across_ranks(gradients)
            loss = loss.to("cpu", copy=True)
        note_loss(loss)
        return _handing_over(loss, gradients)

    def run_with_hooks(self, weights: Sequence[Tensor], own_loss: Callable[[], Tensor]) -> Tensor:
        """Does what `run` does with the trainer's own forward and backward, which call every hook.

        It sends the same collectives as `run`, so one rank may have hooks that the others lack.
        """
        for weight in weights:
            weight.grad = None
        loss = own_loss()
        torch.autograd.backward(loss)
        gradients = self._gather(weights, [weight.grad for weight in weights])
        for weight in weights:
            weight.grad = None
        for buffer in gradients.buffers:
            buffer.div_(self._ranks)
        self._add_across_ranks(gradients)
        return _handing_over(loss.detach().to("cpu", copy=True), gradients)

    def _refresh(self, weights: Sequence[Tensor], inputs: Sequence[Tensor], settings: Hashable) -> None:
        self._budget.count_step()
        addresses = [(weight.data_ptr(), weight.shape, weight.requires_grad) for weight in weights]
        form = (settings, global_settings(), *addresses, *map(layout_of, inputs))
        # A graph has the kept gradients' addresses baked in, so it goes when they are given up.
        is_given_up = self._keeper is not None and not self._keeper.is_sound
        if form != self._form or is_given_up:
            self.keeps_gradients &= not is_given_up
            has_spare_memory = self._graphs is not None or self._form is None
            self._form, self._graphs, self._rehearsals = form, None, 0
            self._keeper = (self._keeper or Keeper()) if self.keeps_gradients else None
            if has_spare_memory and self._capturer is not None:
                # Rehearsals have their own stream, and so cannot reuse what a graph or a check has freed.
                gc.collect()
                torch.cuda.empty_cache()
        self._rehearsals += 1
        if self._capturer is None or not self._may_capture:
            return
        if self._graphs is not None or self._rehearsals <= _REHEARSALS:
            return
        if not self._budget.spend():
            say_once("the step's shapes or settings change too often to capture it as a CUDA graph each time")
            return
        try:
            self._graphs = self._capture(self._capturer, weights, inputs)
        except CaptureError as error:
            self._may_capture = False
            say_once(f"the step runs without a CUDA graph, because its capture failed: {error}")

    def _compute(self, weights: Sequence[Tensor], inputs: Sequence[Tensor]) -> tuple[Tensor, _Gradients]:
        with self._keeping():
            loss = self._loss_of(*inputs)
            gradients = self._differentiate(loss, weights)
        if self._keeper is not None and self._rehearsals <= _REHEARSALS:
            self._keeper.verify(gradients.buffers)
        return loss.detach(), self._lent(gradients)

    def _keeping(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._keeper is None else self._keeper.in_use()

    def _lent(self, gradients: _Gradients) -> _Gradients:
        if self._keeper is None:
            return gradients
        lent = self._keeper.lend([gradient for _, gradient in gradients.of_weights])
        pairs = [(weight, kept) for (weight, _), kept in zip(gradients.of_weights, lent, strict=True)]
        return gradients._replace(of_weights=pairs)

    def _differentiate(self, loss: Tensor, weights: Sequence[Tensor]) -> _Gradients:
        trained = [weight for weight in weights if weight.requires_grad]
        found = torch.autograd.grad(loss, trained, torch.full_like(loss, 1 / self._ranks), allow_unused=True)
        return self._gather(trained, found)

    def _gather(self, weights: Sequence[Tensor], found: Sequence[Tensor | None]) -> _Gradients:
        pairs, addresses = [], set()
        for weight, gradient in zip(weights, found, strict=True):
            if gradient is None:
                continue
            # Clipping scales each gradient in place, so no two may share memory.
            address = gradient.untyped_storage().data_ptr()
            is_own = address not in addresses and gradient.stride() == weight.stride()
            addresses.add(address)
            pairs.append((weight, gradient if is_own else torch.empty_like(weight).copy_(gradient)))
        is_small = [self._ranks > 1 and g.numel() < _SMALL_ELEMENTS and g.is_contiguous() for _, g in pairs]
        small = [pair for pair, chosen in zip(pairs, is_small, strict=True) if chosen]
        large = [pair for pair, chosen in zip(pairs, is_small, strict=True) if not chosen]
        buffers = [gradient for _, gradient in large]
        if small:
            buffers.append(torch.cat([gradient.flatten() for _, gradient in small]))
            parts = buffers[-1].split([weight.numel() for weight, _ in small])
            small = [(weight, part.view_as(weight)) for (weight, _), part in zip(small, parts, strict=True)]
        return _Gradients(large + small, buffers)

    def _add_across_ranks(self, gradients: _Gradients) -> None:
        if self._ranks > 1:
            for work in [dist.all_reduce(buffer, async_op=True) for buffer in gradients.buffers]:
                work.wait()

    def _capture(self, capturer: Capturer, weights: Sequence[Tensor], inputs: Sequence[Tensor]) -> _Graphs:
        places = [tensor.clone() for tensor in inputs]
        with self._keeping():
            forward, loss = capturer.capture(lambda: self._loss_of(*places))
            backward, gradients = capturer.capture(lambda: self._differentiate(loss, weights), forward.pool())
        host_loss = torch.empty_like(loss, device="cpu", pin_memory=True)
        held = [weight.detach() for weight in weights]
        return _Graphs(
            forward,
            backward,
            places,
            loss.detach(),
            host_loss,
            torch.cuda.Event(),
            self._lent(gradients),
            held,
        )

    def _replay(self, graphs: _Graphs, inputs: Sequence[Tensor]) -> tuple[Tensor, _Gradients]:
        assert self._capturer is not None
        self.replays += 1
        copy_inputs(graphs.inputs, inputs)
        self._capturer.replay(graphs.forward)
        graphs.host_loss.copy_(graphs.loss, non_blocking=True)
        graphs.loss_is_read.record(torch.cuda.current_stream(self._capturer.device))
        graphs.backward.replay()
        self._add_across_ranks(graphs.gradients)
        graphs.loss_is_read.synchronize()
        return graphs.host_loss.clone(), graphs.gradients
