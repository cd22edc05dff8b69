"""What the trials of nnue-pytorch's layers share. They run when the patch is applied.

Derivatives are compared in forward mode: a backward pass would start PyTorch's threads and the GPU's driver,
before the trainer has had its say about either.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad


def default_quantization() -> Any:
    quantize = importlib.import_module("model.quantize")
    return quantize.QuantizationManager(quantize.QuantizationConfig())


def replace_parameters(layer: nn.Module, tensor_of: Callable[[torch.Size], Tensor]) -> None:
    for owner in layer.modules():
        for name, parameter in list(owner.named_parameters(recurse=False)):
            delattr(owner, name)
            setattr(owner, name, tensor_of(parameter.shape))


def duals_agree(expected: Sequence[Tensor], found: Sequence[Tensor], atol: float) -> bool:
    """Compares their values and their tangents."""
    return all(
        theirs.shape == ours.shape and torch.allclose(theirs, ours, atol=atol)
        for pair in zip(expected, found, strict=True)
        for theirs, ours in zip(*map(forward_ad.unpack_dual, pair), strict=True)
    )
