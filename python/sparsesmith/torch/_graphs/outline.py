"""A training step without its backward passes and PyTorch's optimizers, so that torch.compile can trace it
as one graph. The outline is only traced and audited. It is the real step that is captured."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from ... import _torch_private as private
from ..._imports import is_foundation, is_foundations
from .._core.launch import is_surveyed
from .trace import Call


def has_users_hooks(weights: Iterable[Tensor], optimizers: Iterable[Optimizer]) -> bool:
    hooks = [hook for optimizer in optimizers for hook in private.step_hooks(optimizer)]
    return any(map(private.has_gradient_hooks, weights)) or not all(map(is_foundations, hooks))


def _leaves_behind(tensors: Any) -> list[Tensor]:
    nodes = [tensor.grad_fn for tensor in private.tree_leaves(tensors) if tensor.grad_fn is not None]
    seen = set(nodes)
    for node in nodes:
        fresh = [parent for parent, _ in node.next_functions if parent is not None and parent not in seen]
        seen.update(fresh)
        nodes += fresh
    return [node.variable for node in nodes if hasattr(node, "variable")]


class Survey(contextlib.ExitStack):
    """Notes the optimizers that a real step uses, and the weights whose gradients it reads or writes."""

    def __init__(self) -> None:
        super().__init__()
        self.optimizers: list[Optimizer] = []
        self.weights: dict[Tensor, None] = {}
        # The step found a gradient on these weights, and had not dropped it when it first needed one.
        self.adds_to: set[Tensor] = set()
        thread, backward = threading.get_ident(), torch.autograd.backward

        @private.never_traced
        def note_backward(tensors: Any, *args: Any, **kwargs: Any) -> None:
            if threading.get_ident() == thread:
                self._note(_leaves_behind(tensors))
            backward(tensors, *args, **kwargs)

        @private.never_traced
        def note_step(optimizer: Optimizer, *_: Any) -> None:
            if threading.get_ident() == thread and optimizer not in self.optimizers:
                self.optimizers.append(optimizer)
                self._note([weight for group in optimizer.param_groups for weight in group["params"]])

        self.callback(is_surveyed.reset, is_surveyed.set(True))
        self.enter_context(mock.patch.object(torch.autograd, "backward", note_backward))
        self.enter_context(register_optimizer_step_pre_hook(note_step))

    def _note(self, weights: list[Tensor]) -> None:
        self.adds_to.update([w for w in weights if w not in self.weights and w.grad is not None])
        self.weights.update(dict.fromkeys(weights))


class _WithoutBackward(TorchFunctionMode):
    """A backward pass gives each weight an empty gradient, so that the code after it takes its usual path."""

    def __init__(self, weights: list[Tensor]) -> None:
        super().__init__()
        self._weights = weights

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is not Tensor.backward and function is not torch.autograd.backward:
            return function(*args, **kwargs)
        for given in private.tree_leaves((args, kwargs)):
            if isinstance(given, Tensor):
                given.detach()  # A tensor that only backward reads must still be an input of the trace.
        for weight in self._weights:
            if weight.requires_grad:
                weight.grad = torch.empty_like(weight)
        return None


class _Idle:
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        return None if closure is None else closure()

    def zero_grad(self, set_to_none: bool = True) -> None:
        torch.full((), bool(set_to_none), device="meta")  # The guards cover only values that are used.


@functools.cache
def _idle(kind: Any) -> type:
    return type(kind.__name__, (kind,), {"step": _Idle.step, "zero_grad": _Idle.zero_grad})


class Outline:
    """While it is entered, the optimizers of PyTorch and sparsesmith do nothing. A user's own is traced."""

    def __init__(self, step: Callable[..., Any], survey: Survey) -> None:
        self._step, self.weights = step, list(survey.weights)
        self.optimizers = [
            optimizer
            for optimizer in survey.optimizers
            if is_foundation(type(optimizer).__module__) and is_foundations(optimizer.step)
        ]
        self._hidden: list[tuple[type[Optimizer], Any]] = []

    def __enter__(self) -> None:
        # A scheduler puts a `step` on the instance, which would hide the class's.
        self._hidden = [(type(optimizer), vars(optimizer).pop("step", None)) for optimizer in self.optimizers]
        for optimizer in self.optimizers:
            optimizer.__class__ = _idle(optimizer.__class__)  # type: ignore[arg-type]

    def __exit__(self, *_: object) -> None:
        for optimizer, (kind, step) in zip(self.optimizers, self._hidden, strict=True):
            optimizer.__class__ = kind
            if step is not None:
                vars(optimizer)["step"] = step

    def run(self, *args: Any, **kwargs: Any) -> Any:
        with _WithoutBackward(self.weights):
            return self._step(*args, **kwargs)

    def run_dry(self, call: Call) -> None:
        gradients = [weight.grad for weight in self.weights]
        try:
            with self:
                self.run(*call[0], **call[1])
        finally:
            for weight, gradient in zip(self.weights, gradients, strict=True):
                weight.grad = gradient
