"""`graphed`: a whole training step as one CUDA graph."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from ... import _torch_private as private
from .._collections.replayed_gradients import ReplayedGradients
from .._core.launch import Participant
from .._nnue.column_major import take_back_state
from ..optim._base import DeviceOptimizer
from . import capture
from .outline import Outline, Survey, has_users_hooks
from .pool import Pool
from .replayer import Graphs, Note, Recording, Replayer, State, Variant
from .trace import Call, Trace

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _summary(value: Any) -> Hashable:
    if not isinstance(value, Tensor):
        return repr(value)
    return value.data_ptr() if capture.is_on_gpu(value) else repr(value.tolist())


def _optimizer_state(optimizer: torch.optim.Optimizer) -> State:
    take_back_state(optimizer)
    kind, groups = type(optimizer).__name__, optimizer.param_groups
    weights = [weight for group in groups for weight in group["params"]]
    state: State = {f"a parameter of {kind}": tuple([*map(Tensor.data_ptr, weights), *map(len, groups)])}
    states = [own for own in optimizer.state.values() if isinstance(own, dict)]
    if isinstance(optimizer, DeviceOptimizer):
        baked_in = optimizer.before_replay()
        return {
            **state,
            f"{kind}'s state": (baked_in, *[_summary(v) for own in states for v in own.values()]),
        }
    values: dict[str, list[Hashable]] = {}
    for holder in (*groups, *states):
        for key, value in holder.items():
            if key != "params":
                values.setdefault(key, []).append(_summary(value))
    return state | {f"{kind}'s {key} (sst.optim keeps it on the GPU)": tuple(v) for key, v in values.items()}


class _StepGraph(Graphs):
    def __init__(self, step: "_StepVariant", call: Call, inputs: Sequence[Tensor]) -> None:
        replayer, weights = step.replayer, step.outline.weights
        self._capturer, self._pool = replayer.capturer, replayer.pools[0]
        before = [weight.grad for weight in weights]
        read = [weight.grad for weight in step.adds_to if weight.grad is not None]
        # A gradient that the shared pool has lent lies where this graph's temporaries might go.
        if any(map(self._pool.has_lent, [*read, *inputs])):
            self._pool = Pool(self._capturer)
        tensors = [*weights, *inputs]
        versions = [*map(private.version_of, tensors)]
        try:
            self._graph, result = self._pool.capture(lambda: replayer.function(*call[0], **call[1]))
            after = [weight.grad for weight in weights]
        finally:
            for weight, gradient in zip(weights, before, strict=True):
                weight.grad = gradient
        self._written = [
            t for t, version in zip(tensors, versions, strict=True) if private.version_of(t) != version
        ]
        replaced = [(w, new) for w, old, new in zip(weights, before, after, strict=True) if new is not old]
        self._gradients = ReplayedGradients(replaced, lambda t: capture.unowned(t, self._graph))
        outputs, self._form = private.tree_flatten(result)
        self._outputs = [
            capture.unowned(out, self._graph) if isinstance(out, Tensor) else out for out in outputs
        ]
        self._read = [weight for weight, _ in replaced if weight in step.adds_to]
        self._unread = [weight for weight, _ in replaced if weight not in step.adds_to]

    def replay(self, inputs: Sequence[Tensor]) -> Any:
        outputs: list[Any] = []

        def work() -> list[Tensor | None]:
            self._capturer.replay(self._graph)
            outputs.extend([out.clone() if isinstance(out, Tensor) else out for out in self._outputs])
            return self._gradients.tensors

        for weight in self._unread:
            weight.grad = None
        self._gradients.release()
        lent = self._pool.lend(work)
        for weight in self._read:
            weight.grad = None
        self._gradients.give(lent)
        torch.autograd.graph.increment_version(self._written)
        return private.tree_unflatten(outputs, self._form)


class _StepVariant(Variant):
    def __init__(
        self, replayer: "_StepReplayer", survey: Survey, call: Call, used: Sequence[Participant]
    ) -> None:
        self.replayer, self.outline = replayer, Outline(replayer.function, survey)
        with self.outline:
            trace = Trace(self.outline.run, call)
        super().__init__(trace, call, used)
        # These weights' gradients come from an earlier call, if there was one.
        self.adds_to = survey.adds_to

    def inputs(self, call: Call) -> Sequence[Tensor] | None:
        if not self.outline.optimizers:
            return self.trace.inputs(call)
        with self.outline:
            return self.trace.inputs(call)

    def change(self, call: Call) -> str:
        with self.outline:
            return super().change(call)

    def state(self, inputs: Sequence[Tensor]) -> State:
        outline, state = self.outline, super().state(inputs)
        if not (outline.weights or outline.optimizers):
            return state
        for optimizer in outline.optimizers:
            for name, value in _optimizer_state(optimizer).items():
                state[name] = (state.get(name), value)
        state["a hook"] = has_users_hooks(outline.weights, outline.optimizers)
        state["which weights have gradients"] = tuple([weight.grad is None for weight in outline.weights])
        read = [weight.grad for weight in self.adds_to]
        state["a gradient that it adds to"] = tuple(
            [
                None if g is None else object() if g.is_sparse or type(g) is not Tensor else g.data_ptr()
                for g in read
            ]
        )
        return state

    def run_dry(self, call: Call) -> None:
        self.outline.run_dry(call)

    def rehearse(self, recording: Recording, call: Call, inputs: Sequence[Tensor], note: Note) -> Any:
        result, survey = self.replayer.survey(call)
        if has_users_hooks(self.outline.weights, self.outline.optimizers):
            note("a parameter or an optimizer has a hook, which a replay would skip")
        recording.rehearsals += survey.adds_to <= self.adds_to
        self.adds_to |= survey.adds_to
        return result

    def capture(self, call: Call, inputs: Sequence[Tensor]) -> Graphs:
        return _StepGraph(self, call, inputs)


class _StepReplayer(Replayer):
    def why_not_argument(self, tensor: Tensor) -> str | None:
        if tensor.requires_grad:
            return "it is given a tensor that requires a gradient"
        return super().why_not_argument(tensor)

    def survey(self, call: Call) -> tuple[Any, Survey]:
        with self.capturer.on_own_stream(), Survey() as survey:
            result = self.function(*call[0], **call[1])
        # A loss that kept its autograd graph would tie the parameters to this stream in the next step.
        return private.tree_map(lambda out: out.detach() if isinstance(out, Tensor) else out, result), survey

    def run_plainly(self, call: Call) -> tuple[Any, Callable[[Call, Sequence[Participant]], Variant]]:
        result, survey = self.survey(call)
        return result, lambda aliases, used: _StepVariant(self, survey, aliases, used)


def graphed(step: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Gives a function that does what `step` does, and after a few calls replays it as one CUDA graph.

    `step` takes the batch, and runs forward, backward and the update. Where a graph would not do the same,
    the step runs as it is, and the reason is said once. docs/step.md has the rules.
    """
    run: Callable[Arguments, Result] = _StepReplayer(step).wrapper()
    return run
