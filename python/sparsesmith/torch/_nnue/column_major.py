"""Keeps a linear layer's weight [outputs, inputs] in column-major order, so that its transpose is a table.

The parameter keeps its identity, shape and values. Only its strides change.
"""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from ... import _torch_private as private

_weights = WeakIdKeyDictionary()


def _column_major(matrix: Tensor) -> Tensor:
    return matrix.t().contiguous().t()


def _may_move(weight: Tensor) -> bool:
    """Another tensor or process with the same memory would stop seeing the weight change."""
    if type(weight) is not nn.Parameter or weight.is_inference() or (weight.is_cpu and weight.is_shared()):
        return False
    if weight.is_cuda and torch.cuda.is_current_stream_capturing():
        return False
    return not private.shared_among([weight])


def _has_other_ranks() -> bool:
    """DDP lays its buckets out by the weights' strides, so ranks that differ would mix gradients."""
    distributed = torch.distributed
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def _follow_weights(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """A fused optimizer needs its state laid out as the weight is, and a checkpoint's may be row-major."""
    for weight in _weights:
        state = optimizer.state.get(weight, {})
        for name, value in state.items():
            is_like_weight = type(value) is Tensor and value.shape == weight.shape and not value.is_sparse
            if is_like_weight and value.stride(0) != 1:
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
        if weight.stride(0) != 1 and not _has_other_ranks() and _may_move(weight):
            make_column_major(weight)
        if weight.stride(0) == 1:
            _weights[weight] = None
            _watch_optimizers()
    return weight.t()
