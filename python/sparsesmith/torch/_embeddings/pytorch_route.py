"""What our embedding kernels lack, on PyTorch's operators."""

import sys

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional

from ... import _torch_private as private
from ..._layouts import MEAN, NO_POOLING
from ..._messages import say_once
from .._core.arguments import TABLE_TYPES, is_supported
from .lookups import NO_PADDING, Indexing, batch_shape, needs_pytorch

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _lack_in_tensors(indices: Tensor, weight: Tensor) -> str | None:
    if weight.dtype not in TABLE_TYPES:
        return f"a table of {weight.dtype}"
    if not (weight.is_cpu or weight.is_meta or is_supported(weight.device)):
        return f"a table on {weight.device.type}"
    if indices.is_nested:
        return "jagged input"
    for tensor in (indices, weight):
        if type(tensor) not in _PLAIN_TYPES and hasattr(tensor, "__tensor_flatten__"):
            return f"a {type(tensor).__name__}"
    return "an empty table" if weight.numel() == 0 else None


def _lack_in_mode(tensors: tuple[Tensor | None, ...]) -> str | None:
    if private.are_transforms_active():
        return "function transforms"
    if private.is_forward_ad_active() and any(
        t is not None and forward_ad.unpack_dual(t).tangent is not None for t in tensors
    ):
        return "forward-mode derivatives"
    is_traced = torch.compiler.is_compiling() or private.is_jit_tracing()
    return "ONNX" if is_traced and "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export() else None


def is_needed(
    indices: Tensor,
    weight: Tensor,
    values: Tensor | None,
    max_norm: float | None,
    scales: bool,
    mode: str = "sum",
) -> bool:
    """It says why, once."""
    option = (
        "max_norm"
        if max_norm is not None
        else "scale_grad_by_freq"
        if scales
        else 'mode="max"'
        if mode == "max"
        else None
    )
    lack = option or _lack_in_tensors(indices, weight) or _lack_in_mode((weight, values))
    if lack is None:
        return needs_pytorch(weight)
    say_once(f"the embedding kernels do not serve {lack}, so such lookups run on PyTorch's operators")
    return True


def embedding(
    indices: Tensor,
    weight: Tensor,
    padding_idx: int | None,
    max_norm: float | None,
    norm_type: float,
    scale_grad_by_freq: bool,
    sparse: bool,
) -> Tensor:
    """A negative index gives zeros, and counts for no row's norm or frequency. TorchScript compiles this."""
    is_absent = indices < 0
    if max_norm is not None or scale_grad_by_freq:
        present = indices[~is_absent]
        rows = functional.embedding(
            present, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        )
        return rows.new_zeros(list(indices.shape) + [weight.shape[1]]).index_put([~is_absent], rows)  # noqa: RUF005
    rows = functional.embedding(indices.clamp(min=0), weight, padding_idx, None, norm_type, False, sparse)
    return rows.masked_fill(is_absent.unsqueeze(-1), 0)


def gradients(
    given: Indexing, grad_out: Tensor, weight: Tensor | None, inputs: int, is_sparse: bool | None
) -> tuple[Tensor | None, Tensor | None]:
    """A lookup's backward pass that can itself be differentiated or batched.

    It gives the table's gradient unless `is_sparse` is None, and the per-sample weights' if it has the table.
    """
    say_once(
        "the embedding kernels do not serve second derivatives or batched gradients, "
        "so such backward passes run on PyTorch's operators"
    )
    indices, width = given.indices.reshape(-1), grad_out.shape[-1]
    counts = (indices >= 0) & (indices < inputs) & (indices != given.padding_idx)
    terms = grad_out.reshape(-1, width).float()
    if given.pooling != NO_POOLING:
        entries, bags = torch.arange(len(indices), device=indices.device), batch_shape(given)[0]
        if given.offsets is None:
            owners = entries // max(1, given.indices.shape[1])
        else:
            owners = torch.searchsorted(given.offsets.contiguous(), entries, right=True) - 1
        counts, owners = counts & (owners < bags), owners.clamp(0, bags)
        # A last row of zeros serves the entries that are in no bag.
        terms = torch.cat([terms, terms.new_zeros(1, width)]).index_select(0, owners)
        if given.pooling == MEAN:
            terms = terms / torch.zeros(bags + 1, device=indices.device).index_add(0, owners, counts.float())[
                owners, None
            ].clamp(min=1)
    rows, terms = indices.masked_fill(~counts, 0), terms.masked_fill(~counts[:, None], 0)
    of_values = (
        None if weight is None else (terms * weight.index_select(0, rows)).sum(1).reshape(given.indices.shape)
    )
    if is_sparse is None:
        return None, of_values
    if given.per_sample_weights is not None:
        terms = terms * given.per_sample_weights.reshape(-1, 1)
    if is_sparse:
        rows, terms = rows[counts], terms[counts]
    of_table = torch.ops.aten.embedding_backward(terms, rows, inputs, NO_PADDING, False, is_sparse)
    return of_table.to(grad_out.dtype), of_values
