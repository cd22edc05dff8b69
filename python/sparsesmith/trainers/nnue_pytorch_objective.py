"""nnue-pytorch's net and loss as one function of tensors, which can be compiled and captured.

The trainer's own `compute_loss` runs. Only its lambda, which follows the step count and may have jitter, is
worked out beforehand by the trainer's own scheduler, and comes in as a tensor.
"""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..torch._graphs.watch import CONSTANTS


def with_members(module: Any, **members: nn.Module) -> Any:
    """A second module with the same parameters and settings, in which some members are replaced."""
    twin = copy.copy(module)
    twin._modules = {**module._modules, **members}
    return twin


def uncompiled(model: Any) -> Any:
    return getattr(model, "_orig_mod", model)


class _GivenLambda(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.value = torch.empty(0)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.value


class Objective:
    def __init__(self, net: Any, compiles: bool) -> None:
        self._net, self._lambda = net, _GivenLambda()
        twin = with_members(net, model=uncompiled(net.model), lambda_scheduler=self._lambda)

        def loss_of(*batch: Tensor) -> Tensor:
            # A fork that uses the step count for more than lambda fails on this None, and keeps its own step.
            loss: Tensor = twin.compute_loss(batch, None)
            return loss

        # Only inductor has a config. The cudagraphs backend would capture graphs of its own inside ours.
        uses_inductor = getattr(net.model, "get_compiler_config", lambda: None)() is not None
        self._loss_of: Callable[..., Tensor] = (
            torch.compile(loss_of, dynamic=False) if compiles and uses_inductor else loss_of
        )

    def inputs(self, batch: Sequence[Tensor], step: int) -> list[Tensor]:
        net, like = self._net, batch[0]
        value = net.lambda_scheduler(
            loss_params=net.config.loss_params,
            current_step=step,
            max_steps=net.max_steps,
            is_training=net.training,
            scorenet=like.new_empty(len(like), 1),
        )
        return [like.new_full((), value) if not isinstance(value, Tensor) else value, *batch]

    def loss(self, actual_lambda: Tensor, *batch: Tensor) -> Tensor:
        self._lambda.value = actual_lambda
        return self._loss_of(*batch)

    def settings(self) -> Hashable:
        """What a callback might change between steps, apart from lambda."""
        net = self._net
        holders = (net.config, net.config.loss_params, uncompiled(net.model).quantization)
        values = [
            value for holder in holders for value in vars(holder).values() if isinstance(value, CONSTANTS)
        ]
        return net.training, *values
