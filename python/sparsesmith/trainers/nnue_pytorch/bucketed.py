"""The stacked layers compute only each row's own bucket."""

import functools
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from ... import _torch_private as private
from ... import torch as sst
from ...torch._core.arguments import TABLE_TYPES, is_supported
from .. import known, summary
from ..digests import Code
from . import trials


def _bucketed(
    layer: Any, is_factorized: bool, x: Tensor, ls_indices: Tensor, fake_quantize_weights: bool = False
) -> Tensor:
    shape = (layer.count, layer.out_features)
    weight, bias = layer.linear.weight.reshape(*shape, -1), layer.linear.bias.reshape(shape)
    if is_factorized:
        weight, bias = weight + layer.factorized_linear.weight, bias + layer.factorized_linear.bias
    if fake_quantize_weights:
        # The trainer's rounding may have been edited, so it is given the shapes that it expects.
        rounded = layer.quantization.fake_quantize_weights
        weight = rounded(weight.flatten(0, 1), f"{layer.layer_key}_weight").reshape(*shape, -1)
        bias = rounded(bias.flatten(), f"{layer.layer_key}_bias").reshape(shape)
    return sst.bucketed_linear(x, ls_indices.flatten(), weight, bias)


def _is_plain(linear: Any) -> bool:
    return type(linear) is nn.Linear and linear.bias is not None and not private.has_hooks(linear)


def _fits(layer: Any, is_factorized: bool, x: Any) -> bool:
    return (
        _is_plain(layer.linear)
        and (not is_factorized or _is_plain(layer.factorized_linear))
        and x.dim() == 2
        and x.dtype in TABLE_TYPES
        and is_supported(x.device)
    )


def _code(definer: Any, kind: type) -> Code:
    return Code().add("forward", definer.forward, kind)


def _try(definer: Any, kind: type) -> None:
    quantization = trials.default_quantization(kind)
    layer = kind(6, 3, 4, *([quantization, "ls_l1"] if quantization else []))
    rows, buckets = torch.randn(7, 6), torch.tensor([3, 0, 3, 1, 1, 3, 0])
    rounds = len(inspect.signature(definer.forward).parameters) > 3
    for more in ((False,), (True,)) if rounds else ((),):
        trials.require_same_passes(
            layer,
            functools.partial(definer.forward, layer, rows, buckets, *more),
            functools.partial(_bucketed, layer, _is_factorized(definer), rows, buckets, *more),
        )


def _is_factorized(definer: type) -> bool:
    return definer.__name__ == "FactorizedStackedLinear"


for _name in ("StackedLinear", "FactorizedStackedLinear"):
    known.pieces[_name] = known.Piece("bucketed", f"each {_name} computes all of its buckets", _code, _try)


def patch(definer: Any) -> None:
    if "forward" not in vars(definer):
        return
    original, name, is_factorized = definer.forward, definer.__name__, _is_factorized(definer)

    @functools.wraps(original)
    def forward(self: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        if (
            known.holds(name, definer, type(self))
            and known.hides_none(self, name, "select_output")
            and _fits(self, is_factorized, x)
        ):
            summary.note_active("bucketed")
            return _bucketed(self, is_factorized, x, *args, **kwargs)
        return original(self, x, *args, **kwargs)

    definer.forward = forward
