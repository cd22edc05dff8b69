"""Keeps a linear layer's weight [outputs, inputs] in column-major order, so that its transpose is a table.

The parameter keeps its identity, shape and values. Only its strides change.
"""

import contextlib
import functools
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from ... import _torch_private as private
from .._core.ranks import has_other_ranks

_weights = WeakIdKeyDictionary()
_copies: "weakref.WeakKeyDictionary[Optimizer, list[_RowMajorState]]" = weakref.WeakKeyDictionary()


def _column_major(matrix: Tensor) -> Tensor:
    return matrix.t().contiguous().t()


def _may_move(weight: Tensor) -> bool:
    """Another tensor or process with the same memory would stop seeing the weight change."""
    if type(weight) is not nn.Parameter or weight.is_inference() or (weight.is_cpu and weight.is_shared()):
        return False
    if weight.is_cuda and torch.cuda.is_current_stream_capturing():
        return False
    return not private.shared_among([weight])


def _is_like(value: object, weight: Tensor) -> bool:
    return type(value) is Tensor and value.shape == weight.shape and not value.is_sparse


class _RowMajorState:
    """A state dict's copy of a weight's state. A fused optimizer of a plain nn.Linear would misread the
    column-major original."""

    def __init__(self, state: dict[str, Any], weight: Tensor) -> None:
        with torch.inference_mode(False):
            self.copy: dict[str, Any] = {
                name: v.contiguous() if _is_like(v, weight) else v for name, v in state.items()
            }
        self._state, self._given = state, dict(self.copy)
        self._versions = {
            name: private.version_of(v) for name, v in self.copy.items() if v is not state[name]
        }

    def take_back(self) -> None:
        for name, value in self.copy.items():
            if name not in self._given or value is not self._given[name]:
                self._state[name] = value
            elif name in self._versions and private.version_of(value) != self._versions[name]:
                self._state[name].copy_(value)


def take_back_state(optimizer: Optimizer) -> None:
    """A checkpoint may have been loaded in place into the copies that the last state dict got."""
    copies = _copies.get(optimizer) if _copies else None
    while copies:
        copies.pop().take_back()


def _save_row_major(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    take_back_state(optimizer)
    for group, saved_group in zip(optimizer.param_groups, saved["param_groups"], strict=False):
        for weight, key in zip(group["params"], saved_group["params"], strict=False):
            if weight in _weights and key in saved["state"]:
                _copies[optimizer].append(_RowMajorState(saved["state"][key], weight))
                saved["state"][key] = _copies[optimizer][-1].copy


def _follow_weights(optimizer: Optimizer, *_: Any) -> None:
    """A fused optimizer needs its state laid out as the weight is, and a checkpoint's may be row-major."""
    take_back_state(optimizer)
    if optimizer not in _copies:
        _copies[optimizer] = []
        with contextlib.suppress(AttributeError):  # A wrapper of other optimizers may have no hooks.
            optimizer.register_state_dict_post_hook(_save_row_major, prepend=True)
    for weight in _weights:
        state = optimizer.state.get(weight, {})
        for name, value in state.items():
            if _is_like(value, weight) and value.stride(0) != 1:
                state[name] = _column_major(value)


@functools.cache
def _watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_follow_weights)


def make_column_major(weight: Tensor) -> None:
    with torch.inference_mode(False), torch.no_grad():
        weight.data = _column_major(weight)
        if weight.grad is not None and weight.grad.layout is torch.strided:
            weight.grad = _column_major(weight.grad)


def table_of(weight: Tensor) -> Tensor:
    """Gives the transpose, having first made the weight column-major where that is safe."""
    if not torch.compiler.is_compiling() and type(weight) is nn.Parameter:
        # DDP lays its buckets out by the weights' strides, so ranks that differ would mix gradients.
        if weight.stride(0) != 1 and not has_other_ranks() and _may_move(weight):
            make_column_major(weight)
        if weight.stride(0) == 1:
            _weights[weight] = None
            _watch_optimizers()
    return weight.t()
