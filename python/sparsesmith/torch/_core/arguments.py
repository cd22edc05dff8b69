"""Checks of tensor arguments. Each message names the argument."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import _layouts

FLOATS = (torch.float32,)
TABLE_TYPES = {
    torch.float32: _layouts.FLOAT32,
    torch.float16: _layouts.FLOAT16,
    torch.bfloat16: _layouts.BFLOAT16,
}
_NARROW_FLOATS = (torch.float16, torch.bfloat16)
INDICES = (torch.int32, torch.int64)

_LEAST_FLOAT = torch.finfo(torch.float32).tiny


def is_supported(device: torch.device) -> bool:
    # ROCm builds call their devices "cuda" too.
    return device.type == "cpu" or (device.type == "cuda" and torch.version.hip is None)


def require_tensors(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and not isinstance(value, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")


def require_matrix(
    name: str, tensor: Tensor, dtypes: Sequence[torch.dtype], device: torch.device, meaning: str
) -> None:
    require_like(name, tensor, dtypes, device)
    if tensor.dim() != 2:
        raise ValueError(f"{name} must be {meaning}, but its shape is {list(tensor.shape)}")


def require_table(weight: Tensor, name: str = "weight") -> torch.device:
    device = weight.device
    if not is_supported(device) and device.type != "meta":
        raise ValueError(f"{name} is on {device}; sparsesmith runs on NVIDIA GPUs and on the CPU")
    require_matrix(name, weight, tuple(TABLE_TYPES), device, "[inputs, width]")
    return device


def require_like(name: str, tensor: Tensor, dtypes: Sequence[torch.dtype], device: torch.device) -> None:
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but the table is on {device}")


def require_shape(
    name: str,
    tensor: Tensor | None,
    dtypes: Sequence[torch.dtype],
    device: torch.device,
    *shapes: Sequence[int],
) -> None:
    """Passes None, and a tensor of any of the shapes."""
    if tensor is None:
        return
    require_like(name, tensor, dtypes, device)
    given = tensor.shape
    for shape in shapes:
        if len(given) == len(shape) and given == shape:
            return
    raise ValueError(f"{name} must have shape {list(shapes[0])}, not {list(given)}")


def require_positive(name: str, value: float) -> None:
    if not value >= _LEAST_FLOAT:
        raise ValueError(f"{name} must be positive, not {value}")


def refuse_gradient(name: str, tensor: Tensor | None) -> None:
    if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
        raise NotImplementedError(
            f"{name} requires a gradient, which sparsesmith does not compute; detach it"
        )


def wants_gradient(*parameters: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any([p is not None and p.requires_grad for p in parameters])


def widened(factors: Tensor) -> Tensor:
    """The kernels take float32 factors with a table of any type, and autocast often makes 16-bit ones."""
    return factors.float() if factors.dtype in _NARROW_FLOATS else factors


def bias_for(weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """Under autocast, the bias takes the table's type. The table is never cast: that would cost a pass."""
    if bias is None or bias.dtype is weight.dtype or not torch.is_autocast_enabled(weight.device.type):
        return bias
    return bias.to(weight.dtype) if bias.dtype in TABLE_TYPES and weight.dtype in TABLE_TYPES else bias
