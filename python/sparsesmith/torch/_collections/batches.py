"""The forms in which a collection takes its indices."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._core import arguments


def from_keyed(
    batch: Any, features: int, names: Sequence[str] | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Takes a KeyedJaggedTensor apart. Named features are found by their keys, and others by their order."""
    if not hasattr(batch, "variable_stride_per_key"):
        raise TypeError(f"indices must be a tensor or a KeyedJaggedTensor, not {type(batch).__name__}")
    if batch.variable_stride_per_key():
        raise ValueError("the batch has a variable stride, but every feature needs a bag for each sample")
    keys = batch.keys()
    if names is None and len(keys) != features:
        raise ValueError(
            f"the batch has {len(keys)} keys, but the collection has {features} features; "
            "name them with features= to pick some"
        )
    if names is not None and list(keys) != list(names):
        if missing := [name for name in names if name not in keys]:
            raise KeyError(f"the batch has no feature {missing[0]!r}; its keys are {list(keys)}")
        batch = batch.permute([keys.index(name) for name in names])
    return batch.values(), batch.offsets(), batch.weights_or_none()


def checked(
    indices: Tensor, offsets: Tensor | None, values: Tensor | None, features: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Gives the arrays with one integer type and float32 weights."""
    if offsets is None:
        raise TypeError("offsets is missing; it has an element for each feature and sample, and one more")
    arguments.require_tensors(offsets=offsets, per_sample_weights=values)
    if indices.dim() != 1 or offsets.dim() != 1:
        raise ValueError(
            f"indices and offsets must both be flat, not {list(indices.shape)} and {list(offsets.shape)}"
        )
    if offsets.shape[0] == 0 or (offsets.shape[0] - 1) % features != 0:
        raise ValueError(
            f"offsets has {offsets.shape[0]} elements, "
            f"but must have {features} (the features) for each sample, "
            "and one more for the end of the last bag"
        )
    if values is not None:
        if values.shape != indices.shape:
            raise ValueError(
                f"per_sample_weights must have shape {list(indices.shape)}, not {list(values.shape)}"
            )
        values = arguments.widened(values)
    if (
        indices.dtype != offsets.dtype
        and indices.dtype in arguments.INDICES
        and offsets.dtype in arguments.INDICES
    ):
        indices, offsets = indices.long(), offsets.long()
    return indices, offsets, values
