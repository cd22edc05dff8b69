"""Writing a net as engines load it."""

import ctypes
import math
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

_INTEGERS = (torch.int8, torch.int16, torch.int32)
_PADDING = b"bullet" * 11


class Quantised(NamedTuple):
    """A tensor that is saved times `scale`, as integers. Halves round away from zero."""

    tensor: Tensor
    scale: float
    dtype: torch.dtype = torch.int16


def _encoded(name: str, entry: Tensor | Quantised) -> bytes:
    if not isinstance(entry, Tensor | Quantised):
        raise TypeError(f"{name} must be a tensor or a Quantised, not {type(entry).__name__}")
    tensor, scale, dtype = entry if isinstance(entry, Quantised) else (entry, 1, torch.float32)
    weights = tensor.detach().to("cpu", torch.float64)
    if isinstance(entry, Quantised):
        if dtype not in _INTEGERS or not 0 < scale < math.inf:
            raise ValueError(
                f"{name} has the scale {scale} and {dtype}; it needs a positive scale and one of {_INTEGERS}"
            )
        scaled = weights * scale
        values = scaled.trunc() + (2 * scaled.frac()).trunc()
        limits: torch.iinfo | torch.finfo = torch.iinfo(dtype)
    else:
        values, limits = weights, torch.finfo(dtype)
    low, high = limits.min, limits.max
    misfits = ~((values >= low) & (values <= high))
    if misfits.any():
        place = misfits.nonzero()[0].tolist()
        raise ValueError(
            f"{name}{place} is {weights[tuple(place)].item():g}, but {dtype} at a scale of {scale} holds "
            f"only {low / scale:g} to {high / scale:g}; {int(misfits.sum())} of its {weights.numel()} "
            "weights do not fit"
        )
    stored = values.to(dtype).contiguous()
    return ctypes.string_at(stored.data_ptr(), stored.nbytes)


def save_net(path: str | os.PathLike[str], tensors: Mapping[str, Tensor | Quantised]) -> None:
    """Writes the tensors as bullet's quantised.bin has them: each in turn, row-major and little-endian,
    and then padding to a multiple of 64 bytes. A plain tensor is saved as float32.

    Raises ValueError, naming the weight, if one does not fit. After any failure the old file is as it was.
    """
    content = b"".join([_encoded(name, entry) for name, entry in tensors.items()])
    target = Path(path).expanduser().resolve()
    partial = target.with_name(f"{target.name}.{secrets.token_hex(4)}.partial")
    try:
        partial.write_bytes(content + _PADDING[: -len(content) % 64])
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
