"""The net, the loss and the weights' clamps are replayed as CUDA graphs, under the trainer's own loop.

The trainer's own code is what is traced, and torch.compile's guards notice any change.
The Python between the net and the loss, such as the lambda schedule, runs at every step.
"""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ... import _torch_private as private
from ... import torch as sst
from ...torch._core.arguments import is_supported
from ...torch._core.eager import is_plain_mode
from ...torch._graphs import capture
from ...torch._graphs.passes import PassesReplayer
from .. import known, summary


class _Training:
    is_compiled = False  # The loss is compiled if the trainer compiles the net.
    is_inside_region = False
    actual_lambda = 0.0
    lambda_tensor: Tensor | None = None


training = _Training()


def is_for_graphs(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and capture.is_on_gpu(tensor) and is_supported(tensor.device)


class Region:
    """Once it has given up, the stand-in calls the trainer's code, which the trainer may compile as usual."""

    def __init__(self, original: Callable[..., Any], is_quiet: bool = False) -> None:
        self.is_on, self._is_quiet = True, is_quiet
        self._original = original
        self._replayer: PassesReplayer | None = None

    def takes(self, first: Any) -> bool:
        is_outermost = not training.is_inside_region and not known.is_in_trial()
        return self.is_on and is_outermost and torch.is_grad_enabled() and is_for_graphs(first)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._replayer is None:
            self._replayer = PassesReplayer(self._original, fuse=training.is_compiled)
            self._replayer.is_quiet = self._is_quiet
        training.is_inside_region = True
        try:
            return self._replayer(args, kwargs)
        finally:
            training.is_inside_region, self.is_on = False, not self._replayer.has_given_up


def patch_model(definer: Any) -> None:
    original = definer.forward
    region = Region(original)

    @private.never_traced
    def replayed(is_compiled: bool, *args: Any, **kwargs: Any) -> Any:
        training.is_compiled = is_compiled
        result = region.run(args, kwargs)
        summary.note_active("graph", region.is_on)
        return result

    @functools.wraps(original)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if args and region.takes(args[0]):
            return replayed(
                torch.compiler.is_compiling() and private.is_traced_for_inductor(), self, *args, **kwargs
            )
        return original(self, *args, **kwargs)

    definer.forward = forward


def lambda_as_tensor(number: float, like: Tensor) -> Tensor:
    """Lambda follows the step count, so it enters a graph as a tensor."""
    kept = training.lambda_tensor
    if (
        kept is None
        or number != training.actual_lambda
        or kept.device != like.device
        or private.version_of(kept) > 0
    ):
        training.actual_lambda = number
        kept = training.lambda_tensor = like.new_full((), number, dtype=torch.float32)
    return kept


def lambda_for_loss(tensor: Tensor) -> Tensor | float:
    """A loss that needs a Python number cannot be traced, and then runs with the number."""
    return training.actual_lambda if is_plain_mode() else tensor


def patch_loss(module: ModuleType) -> None:
    original = module.calculate_sf_loss
    names = list(inspect.signature(original).parameters)
    at = names.index("actual_lambda") if "actual_lambda" in names else len(names)

    @functools.wraps(original)
    def with_lambda(is_number: bool, *args: Any, **kwargs: Any) -> Any:
        return (
            original(*args[:at], lambda_for_loss(args[at]), *args[at + 1 :], **kwargs)
            if is_number
            else original(*args, **kwargs)
        )

    region = Region(with_lambda)

    @private.never_traced
    def replayed(*args: Any, **kwargs: Any) -> Any:
        is_number = at < len(args) and type(args[at]) is float
        given = (*args[:at], lambda_as_tensor(args[at], args[0]), *args[at + 1 :]) if is_number else args
        return region.run((is_number, *given), kwargs)

    @functools.wraps(original)
    def calculate_sf_loss(*args: Any, **kwargs: Any) -> Any:
        return replayed(*args, **kwargs) if args and region.takes(args[0]) else original(*args, **kwargs)

    vars(module)["calculate_sf_loss"] = calculate_sf_loss


def patch_clipper(definer: Any) -> None:
    """The trainer clamps the dense layers after every step, with about ten small launches."""
    original = definer.clip_weights
    replayed = sst.graphed(original)

    @functools.wraps(original)
    def clip_weights(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_after_step = kwargs == {"include_input": False} and summary.is_active("graph")
        return (replayed if is_after_step else original)(self, *args, **kwargs)

    definer.clip_weights = clip_weights
