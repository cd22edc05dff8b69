"""`graphed`: a whole training step as one CUDA graph."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from ..._messages import say_once
from .._core.eager import are_plain
from .._core.launch import recordings
from ..optim._optimizer import FusedOptimizer
from . import rehearsal
from .capture import CaptureBudget, CaptureError, Capturer, copy_inputs, global_settings, layout_of
from .watch import CONSTANTS, Watch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MOST_VARIANTS = 8
# A first call may make optimizer state, compile or tune, so an obstacle counts only once it has come back.
_MOST_OBSTACLES = 4
_MOST_CALLS_WITHOUT_REPLAY = 64


class _Variant:
    """The step for one form of its arguments: first rehearsed, and then captured."""

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.rehearsals = 0
        self.is_ready = False
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: list[Tensor] = []
        self.outputs: tuple[list[Any], TreeSpec] = tree_flatten(None)
        self.optimizers: list[tuple[FusedOptimizer, Hashable]] = []
        self.updated: list[Tensor] = []
        # The graph reads the first of these gradients from the call before, and leaves the second.
        self.gradients_read: dict[Tensor, Tensor] = {}
        self.gradients_left: dict[Tensor, Tensor | None] = {}

    def change(self) -> str | None:
        """It also sends our optimizers' settings to the device."""
        if name := self.watch.change():
            return name
        if any(optimizer.before_replay() != then for optimizer, then in self.optimizers):
            return "the optimizer's state"
        if any(weight.grad is not gradient for weight, gradient in self.gradients_read.items()):
            return "a gradient that it adds to"
        return None


def _why_not_arguments(leaves: list[Any]) -> str | None:
    for leaf in leaves:
        if not isinstance(leaf, (Tensor, nn.Module, torch.optim.Optimizer, *CONSTANTS)):
            return f"it is given a {type(leaf).__name__}; pass tensors, or lists, tuples or dicts of them"
        if isinstance(leaf, Tensor) and not leaf.is_cuda:
            return f"it is given a tensor on {leaf.device}, not on a GPU"
        if isinstance(leaf, Tensor) and (leaf.requires_grad or not are_plain((leaf,))):
            return "it is given a tensor that is sparse, of a subclass, or requires a gradient"
    return None


class _GraphedStep:
    def __init__(self, step: Callable[..., Any]) -> None:
        self._step = step
        self._variants: dict[Hashable, _Variant] = {}
        self._optimizers: list[torch.optim.Optimizer] = []
        self._parameters: list[Tensor] = []
        self._capturer: Capturer | None = None
        self._budget = CaptureBudget()
        self._has_given_up = False
        self._obstacles = self._calls_without_replay = 0
        self._last_change = "the form of its arguments, or a Python number among them,"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_nested = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        if self._has_given_up or is_nested or recordings.get():
            return self._step(*args, **kwargs)
        leaves, spec = tree_flatten((args, kwargs))
        if why := _why_not_arguments(leaves):
            self._say(why)
            return self._step(*args, **kwargs)
        self._budget.count_step()
        forms: list[Any] = [
            layout_of(leaf) if isinstance(leaf, Tensor) else (type(leaf), leaf) for leaf in leaves
        ]
        key: Any = (spec, global_settings(), *forms, *[weight.grad is None for weight in self._parameters])
        variant = self._variants.pop(key, None)
        if variant is not None and (change := variant.change()):
            self._last_change, variant = change, None
        if variant is not None and variant.is_ready and variant.graph is None:
            self._capture(variant, leaves, spec)
        if self._has_given_up:
            return self._step(*args, **kwargs)
        if variant is not None and variant.graph is not None:
            result = self._replay(variant, leaves)
        else:
            variant, result = self._rehearse(variant, leaves, spec)
        if not self._has_given_up:
            self._variants[key] = variant
            if len(self._variants) > _MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
        return result

    def _say(self, why: str) -> None:
        say_once(f"{getattr(self._step, '__name__', 'the step')} runs without a CUDA graph, because {why}")

    def _give_up(self, why: str) -> None:
        self._say(why)
        self._has_given_up = True
        self._variants.clear()

    def _watch(self, leaves: list[Any]) -> Watch:
        held = [leaf for leaf in leaves if not isinstance(leaf, Tensor)]
        return Watch([self._step, *held, *self._optimizers])

    def _note_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        if optimizer not in self._optimizers:
            self._optimizers.append(optimizer)

    def _rehearse(self, earlier: _Variant | None, leaves: list[Any], spec: TreeSpec) -> tuple[_Variant, Any]:
        """A rehearsal is an ordinary step of the training, so warming up has nothing to undo."""
        args, kwargs = tree_unflatten(leaves, spec)
        before = self._watch(leaves)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        device = tensors[0].device if tensors else before.device
        if device is None or before.obstacle:
            self._give_up(before.obstacle or "it has no tensor on a GPU")
            return _Variant(before), self._step(*args, **kwargs)
        if self._capturer is None or self._capturer.device != device:
            self._capturer = Capturer(device)
        obstacles: list[str] = []
        versions = [tensor._version for tensor in tensors]
        self._optimizers = []
        with (
            self._capturer.on_own_stream(),
            rehearsal.on_optimizer_step(self._note_optimizer),
            rehearsal.noting_schedules(before.optimizers, obstacles),
            rehearsal.noting_host_randomness(obstacles),
            rehearsal.noting_waits(obstacles),
        ):
            result = self._step(*args, **kwargs)
        if name := before.change():
            obstacles.append(f"it changes {name} in Python, which a replay would not do")
        if versions != [tensor._version for tensor in tensors]:
            obstacles.append("it changes its arguments in place")
        if not all(
            isinstance(leaf, CONSTANTS) or (isinstance(leaf, Tensor) and leaf.is_cuda)
            for leaf in tree_flatten(result)[0]
        ):
            obstacles.append("it returns something other than tensors on the GPU")

        variant = _Variant(self._watch(leaves))
        self._parameters = list(variant.watch.parameters)
        variant.rehearsals = 1 + (earlier.rehearsals if earlier else 0)
        variant.is_ready = variant.rehearsals >= 2 and not obstacles
        self._obstacles = self._obstacles + 1 if obstacles else 0
        self._calls_without_replay += 1
        if self._obstacles >= _MOST_OBSTACLES:
            self._give_up(obstacles[0])
        elif self._calls_without_replay >= _MOST_CALLS_WITHOUT_REPLAY:
            self._give_up(f"{self._last_change} keeps changing")
        return variant, result

    def _capture(self, variant: _Variant, leaves: list[Any], spec: TreeSpec) -> None:
        assert self._capturer is not None
        if not self._budget.spend():
            self._say(f"{self._last_change} changes too often to capture it each time")
            return
        ours = [optimizer for optimizer in variant.watch.optimizers if isinstance(optimizer, FusedOptimizer)]
        variant.optimizers = [(optimizer, optimizer.before_replay()) for optimizer in ours]
        places = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        args, kwargs = tree_unflatten(places, spec)
        before = {weight: weight.grad for weight in variant.watch.parameters}
        consumed: set[Tensor] = set()

        def note_update(optimizer: torch.optim.Optimizer) -> None:
            weights = [w for group in optimizer.param_groups for w in group["params"] if w.grad is not None]
            variant.updated += weights
            consumed.update(weight for weight in weights if weight.grad is before.get(weight))

        try:
            with rehearsal.on_optimizer_step(note_update):
                variant.graph, result = self._capturer.capture(lambda: self._step(*args, **kwargs))
        except CaptureError as error:
            for weight, gradient in before.items():
                weight.grad = gradient
            self._give_up(f"its capture failed: {error}")
            return
        variant.inputs = [place for place in places if isinstance(place, Tensor)]
        outputs, form = tree_flatten(result)
        variant.outputs = [out.detach() if isinstance(out, Tensor) else out for out in outputs], form
        variant.gradients_left = {weight: weight.grad for weight in before}
        variant.gradients_read = {
            weight: gradient
            for weight, gradient in before.items()
            if gradient is not None and (weight in consumed or weight.grad is None or weight.grad is gradient)
        }

    def _replay(self, variant: _Variant, leaves: list[Any]) -> Any:
        assert self._capturer is not None and variant.graph is not None
        self._calls_without_replay = 0
        copy_inputs(variant.inputs, [leaf for leaf in leaves if isinstance(leaf, Tensor)])
        self._capturer.replay(variant.graph)
        for weight, gradient in variant.gradients_left.items():
            weight.grad = gradient
        torch.autograd.graph.increment_version(variant.updated)
        outputs, form = variant.outputs
        return tree_unflatten([out.clone() if isinstance(out, Tensor) else out for out in outputs], form)


def graphed(step: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Gives a function that does what `step` does, and after a few calls replays it as one CUDA graph.

    `step` takes the batch, and runs forward, backward and the update. Where a graph would not do the same,
    the step runs as it is, and the reason is said once. docs/step.md lists what is watched.
    """
    runner = _GraphedStep(step)

    @functools.wraps(step, updated=())
    def run(*args: Any, **kwargs: Any) -> Any:
        return runner(*args, **kwargs)

    return run
