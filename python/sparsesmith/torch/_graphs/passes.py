"""`graphed_passes`: a function's forward and backward passes as two CUDA graphs, under ordinary autograd."""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from ... import _torch_private as private
from .._collections.tables import Tables
from .._core import deferral
from .._core.kept_gradients import Keeper
from .._core.launch import Participant
from . import capture
from .replayer import Graphs, Note, Recording, Replayer, State, Variant
from .trace import Call, Obstacle, Trace

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Compiling takes many seconds, so a function whose settings change again and again is captured unfused.
_MOST_FUSED = 3


class _Node(torch.autograd.Function):
    """Autograd's view of both passes. So hooks, accumulation and DDP treat the gradients as any others."""

    @staticmethod
    def forward(ctx: Any, passes: tuple[Any, ...], *trained: Tensor) -> tuple[Tensor, ...]:
        outputs, is_differentiable, saved, ctx.differentiate = passes
        ctx.trained, ctx.has_one_output = trained, len(outputs) == 1
        ctx.save_for_backward(*saved)
        ctx.mark_non_differentiable(
            *[out for out, flag in zip(outputs, is_differentiable, strict=True) if not flag]
        )
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "replayed passes have no second derivative; leave out create_graph=True"
            )
        return None, *ctx.differentiate(ctx.saved_tensors, gradients)


_apply_node = private.bare_apply(_Node)


def _nothing() -> None:
    return None


def back_propagate(loss: Tensor) -> None:
    """Does `loss.backward()` with less of the host's time, which is what limits a small net.

    Where the loss comes straight from a replay, and autograd would only store its gradients, they are stored
    here. DDP's hooks cannot be seen from Python, so a process group rules that out.
    """
    node: Any = loss.grad_fn
    if (
        isinstance(getattr(node, "differentiate", None), functools.partial)
        and node.has_one_output
        and not (loss.retains_grad or torch.is_anomaly_enabled() or private.has_gradient_hooks(loss))
        and not (torch.distributed.is_available() and torch.distributed.is_initialized())
        and all([weight.is_leaf and weight.grad is None for weight in node.trained])
        and not private.any_has_gradient_hooks(node.trained)
    ):
        for weight, gradient in zip(node.trained, node.differentiate((), None), strict=True):
            weight.grad = gradient
    else:
        # Waking autograd's thread for the GPU takes longer than launching the graphs.
        with torch.autograd.set_multithreading_enabled(False):
            torch.autograd.backward(loss)


def _own_leaves(inputs: Sequence[Tensor]) -> list[Tensor]:
    """Gradients for the real parameters would call their hooks, and tie the work to their streams."""
    return [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in inputs]


def _trained(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.requires_grad]


class _PassGraphs(Graphs):
    def __init__(self, variant: "_PassesVariant", inputs: Sequence[Tensor]) -> None:
        self._variant, replayer = variant, variant.replayer
        leaves = _own_leaves(inputs)
        replayer.keeper.notice_writes()
        # The graphs write to these, even if the keeper lets them go.
        self._kept: list[object] = [replayer.keeper.tables]
        caught_up: list[deferral.DeferredTables] = []
        self._forward, outputs = replayer.pools[0].capture(lambda: variant.forward(leaves, caught_up))
        self._kept.append(replayer.keeper.workspace)
        self._caught_up = weakref.WeakSet(caught_up)
        self._is_differentiable = [out.requires_grad for out in outputs]
        self._outputs = [capture.unowned(out, self._forward) for out in outputs]
        self._seeds = [torch.empty_like(out) for out in self._outputs]
        self._is_seed_one = False
        self._backward, gradients = variant.backward_pool.capture(
            lambda: variant.backward(outputs, leaves, self._seeds)
        )
        self._kept.append(replayer.keeper.workspace)
        self._gradients = [
            g if g is None or replayer.keeper.owns(g) else capture.unowned(g, self._backward)
            for g in gradients
        ]

    def is_usable(self) -> bool:
        return self._variant.replayer.pending() is None

    def replay(self, inputs: Sequence[Tensor]) -> Any:
        replayer = self._variant.replayer
        replayer.capturer.replay(self._forward)
        for tables in deferral.process.behind:
            if tables in self._caught_up:
                tables.note_catch_up()
        self._variant.trace.row_reads.note(inputs)
        # Autograd frees this with what it saved. Until then, backward needs all that the pool holds.
        token = torch.empty(0)
        replayer.pending = pending = weakref.ref(token)
        replayer.large = [(inputs[i], private.version_of(inputs[i])) for i in self._variant.large]
        outputs = [out.clone() for out in self._outputs]
        differentiate = functools.partial(self._differentiate, pending)
        return self._variant.result(inputs, (outputs, self._is_differentiable, [token], differentiate))

    def _differentiate(self, pending: object, _: Any, seeds: Sequence[Tensor] | None) -> list[Tensor | None]:
        """Seeds of None stand for a gradient of 1 for the only output, in a call's last backward pass."""
        replayer = self._variant.replayer
        if pending is not replayer.pending:
            raise RuntimeError(
                "what this backward pass needs has been freed or overwritten; pass retain_graph=True"
            )
        if any([private.version_of(tensor) != version for tensor, version in replayer.large]):
            self._variant.may_read_in_place = False
            if self._variant.large[0] not in self.copies.places:
                raise RuntimeError("an argument was changed in place before its backward pass; pass a clone")

        def work() -> list[Tensor | None]:
            if seeds is not None:
                private.copy_each(self._seeds, list(seeds))
            elif not self._is_seed_one:
                self._seeds[0].fill_(1)
            self._is_seed_one = seeds is None
            with replayer.keeper.writing():
                self._backward.replay()
            return self._gradients

        if seeds is None:
            replayer.pending = _nothing
        return self._variant.backward_pool.lend(work)


class _PassesVariant(Variant):
    def __init__(
        self, replayer: "PassesReplayer", call: Call, used: Sequence[Participant], fuses: bool
    ) -> None:
        if any(isinstance(each, Tables) and each.records for each in used):
            raise Obstacle(
                "it looks up a collection that has an optimizer, whose backward pass runs in Python"
            )
        super().__init__(Trace(replayer.function, call, fuses), call, used)
        self.replayer, self.backward_pool = replayer, replayer.pools[1]
        marks = [torch.empty(0) for _ in range(self.trace.outputs)]
        positions = {id(mark): position for position, mark in enumerate(marks)}
        leaves, self._form = private.tree_flatten(self.trace.result(call, marks))
        self._leaves = [(positions.get(id(leaf)), leaf) for leaf in leaves]
        if any(position is None and isinstance(leaf, Tensor) for position, leaf in self._leaves):
            raise Obstacle("it returns a tensor that it did not compute")

    def inputs(self, call: Call) -> Sequence[Tensor] | None:
        return self.trace.row_reads.inputs(lambda: self.trace.inputs(call))

    def state(self, inputs: Sequence[Tensor]) -> State:
        keeper = self.replayer.keeper
        return {
            **super().state(inputs),
            "the use of a table": (keeper.is_sound, keeper.wants_squares),
        }

    def run_dry(self, call: Call) -> None:
        self.replayer.function(*call[0], **call[1])

    def forward(self, leaves: Sequence[Tensor], caught_up: list[deferral.DeferredTables]) -> Sequence[Tensor]:
        before = deferral.caught_up.set(caught_up)
        try:
            with self.replayer.keeper.in_use():
                return self.trace.run(*leaves)
        finally:
            deferral.caught_up.reset(before)

    def backward(
        self, outputs: Sequence[Tensor], leaves: Sequence[Tensor], seeds: Sequence[Tensor]
    ) -> list[Tensor | None]:
        keeper, trained = self.replayer.keeper, _trained(leaves)
        seeds = [seed for seed, out in zip(seeds, outputs, strict=True) if out.requires_grad]
        with keeper.in_use(), torch.autocast(trained[0].device.type, enabled=False):
            found = torch.autograd.grad(
                _trained(outputs), trained, seeds, retain_graph=True, allow_unused=True
            )
        gradients: list[Tensor | None] = keeper.claim(found)
        # Autograd takes a gradient over as it is, so none may share memory, or lie unlike its weight.
        storages = set()
        for i, (weight, gradient) in enumerate(zip(trained, gradients, strict=True)):
            if gradient is not None and not gradient.is_sparse and not keeper.owns(gradient):
                if (
                    address := gradient.untyped_storage().data_ptr()
                ) in storages or gradient.stride() != weight.stride():
                    gradients[i] = torch.empty_like(weight).copy_(gradient)
                storages.add(address)
        return gradients

    def result(self, inputs: Sequence[Tensor], passes: tuple[Any, ...]) -> Any:
        outputs = _apply_node(passes, *_trained(inputs))
        leaves = [leaf if position is None else outputs[position] for position, leaf in self._leaves]
        return private.tree_unflatten(leaves, self._form)

    def rehearse(self, recording: Recording, call: Call, inputs: Sequence[Tensor], note: Note) -> Any:
        capturer, keeper, leaves = self.replayer.capturer, self.replayer.keeper, _own_leaves(inputs)
        with capturer.on_own_stream():
            outputs = self.forward(leaves, [])
        if not _trained(outputs):
            note("it gives nothing that has a gradient")

        def differentiate(saved: Sequence[Tensor], seeds: Sequence[Tensor]) -> list[Tensor | None]:
            def work() -> list[Tensor | None]:
                keeper.notice_writes()
                with capturer.on_own_stream():
                    return self.backward(saved, leaves, [seed.contiguous() for seed in seeds])

            recording.rehearsals += 1
            return self.backward_pool.lend(work, keeper.owns)

        detached = [out.detach().clone() for out in outputs]
        return self.result(inputs, (detached, [out.requires_grad for out in outputs], outputs, differentiate))

    def capture(self, call: Call, inputs: Sequence[Tensor]) -> Graphs:
        return _PassGraphs(self, inputs)


class PassesReplayer(Replayer):
    def __init__(self, function: Callable[..., Any], fuse: bool) -> None:
        super().__init__(function)
        self._fusions_left = _MOST_FUSED * fuse
        self.pending: Callable[[], Tensor | None] = _nothing
        # The last replay's backward pass may read these large arguments in place. Each has its version.
        self.large: list[tuple[Tensor, int]] = []

    def start(self, device: torch.device) -> None:
        super().start(device)
        self.keeper = Keeper()

    def generation(self) -> Hashable:
        has_layers = any([variant.trace.row_reads for variant in self._variants])
        return super().generation(), has_layers and deferral.process.generation

    def is_bypassed(self) -> bool:
        return not torch.is_grad_enabled() or super().is_bypassed()

    def run_plainly(self, call: Call) -> tuple[Any, Callable[[Call, Sequence[Participant]], Variant]]:
        def make_variant(aliases: Call, used: Sequence[Participant]) -> Variant:
            variant = _PassesVariant(self, aliases, used, self._fusions_left > 0)
            self._fusions_left -= 1
            return variant

        return self.function(*call[0], **call[1]), make_variant


def graphed_passes(function: Callable[Arguments, Result], fuse: bool = False) -> Callable[Arguments, Result]:
    """Gives a function that does what `function` does, and replays its forward and backward passes as graphs.

    It suits a loop that `graphed` cannot hold, such as Lightning's or one with DDP. With `fuse`, the passes
    are first compiled with torch.compile's inductor. docs/step.md has the rules.
    """
    run: Callable[Arguments, Result] = PassesReplayer(function, fuse).wrapper()
    return run
