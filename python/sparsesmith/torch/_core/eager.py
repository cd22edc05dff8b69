"""When a call may skip PyTorch's dispatcher, which takes longer than the kernels of a small net."""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from ... import _torch_private as private

_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})
# No offset into a storage is this large, and nearly every real address is.
_HIGH_ADDRESS = 1 << 44


def plain_shapes(tensors: Sequence[Tensor | None]) -> list[object] | None:
    """The tensors' shapes, types and devices, or None unless each one's values are what lies at its address.

    That is not so for a subclass, a lazy negation, or a tensor with no memory: a meta tensor, a lazy zero, or
    one whose storage was released. Such a tensor's address is no more than its offset into that storage.
    """
    shapes: list[object] = []
    try:
        for tensor in tensors:
            if tensor is None:
                shapes.append(None)
                continue
            if type(tensor) not in _PLAIN_TYPES or tensor.is_neg():
                return None
            address = tensor.data_ptr()
            if address < _HIGH_ADDRESS and address <= 8 * tensor.storage_offset() and tensor.numel() > 0:
                return None
            shapes += (tensor.shape, tensor.dtype, tensor.device)
    except RuntimeError:  # A sparse or batched tensor has no address.
        return None
    return shapes


def are_plain(tensors: Sequence[Tensor | None]) -> bool:
    return plain_shapes(tensors) is not None


def is_plain_mode() -> bool:
    """Whether, for plain tensors, the dispatcher would do nothing but call our kernel and record it."""
    return not (
        torch.compiler.is_compiling()
        or private.is_any_mode_active()
        or private.are_transforms_active()
        or private.is_jit_tracing()
        or private.is_forward_ad_active()
    )


def may_skip_dispatcher(tensors: Sequence[Tensor | None]) -> bool:
    return is_plain_mode() and are_plain(tensors)


def require_memory(name: str, tensor: Tensor | None) -> None:
    """Raises unless a kernel can read the tensor at its address."""
    if tensor is None or are_plain((tensor,)):
        return
    if tensor.layout is not torch.strided:
        raise TypeError(f"{name} must be a dense tensor, not {tensor.layout}")
    if tensor.numel() > 0 and (tensor.is_meta or tensor.untyped_storage().data_ptr() == 0):
        raise ValueError(f"{name} has no memory: its storage was released, or never allocated")


def are_same(first: Sequence[object], second: Sequence[object]) -> bool:
    """It does without `id`, which is slow once any package has added an audit hook."""
    return len(first) == len(second) and all(map(operator.is_, first, second))
