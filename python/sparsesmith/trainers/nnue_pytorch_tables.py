"""Lets nnue-pytorch's ComposedFeatureTransformer hand over its separate tables instead of joining them.

Its own `forward` still runs, on a stand-in whose `merged_weight_and_bias` does no work. That is only right
if the trainer would have joined and rounded as composed-transformer does, so each of its feature classes is
tried first, on a narrow table of random numbers. A fork that differs keeps its own table passes.
"""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._layouts import MAX_TABLES
from ..torch._core.fallbacks import say_once
from ..torch._nnue.composed_transformer import composed_feature_transform

_SCALE_KEYS = ("ft_weight", "ft_psqt_weight", "ft_bias")


class Tables:
    """Stands for the joined table of `layer`."""

    def __init__(self, layer: Any, rounds: bool) -> None:
        self.layer = layer
        self.rounds = rounds

    def joined(self) -> Any:
        return self.layer.merged_weight_and_bias(self.rounds)

    def transform(self, positions: Sequence[Tensor], top: float, l1: int) -> Any:
        layer = self.layer
        scales = [layer.quantization.weight_scales_dict[key] if self.rounds else None for key in _SCALE_KEYS]
        us, them, white, black, psqt = positions
        return composed_feature_transform(
            us,
            them,
            white,
            black,
            psqt,
            [feature.weight for feature in layer.features],
            layer.bias,
            top,
            l1,
            virtual_weights=[getattr(feature, "virtual_weight", None) for feature in layer.features],
            weight_scale=scales[0],
            psqt_scale=scales[1],
            bias_scale=scales[2],
        )


class _StandIn:
    def __init__(self, layer: Any) -> None:
        self._layer = layer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layer, name)

    def merged_weight_and_bias(self, fake_quantize_weights: bool = False) -> tuple[Tables, Tensor]:
        return Tables(self._layer, fake_quantize_weights), self._layer.bias


def _by_definition(layer: Any, scales: Sequence[float] | None) -> list[Tensor]:
    tables = []
    for feature in layer.features:
        table, virtual = feature.weight, getattr(feature, "virtual_weight", None)
        tables.append(table if virtual is None else table + virtual[torch.arange(len(table)) % len(virtual)])
    is_psqt = torch.arange(len(layer.bias)) >= layer.l1_size
    results = [torch.cat(tables), layer.bias * ~is_psqt]
    if scales is None:
        return results
    steps = torch.where(is_psqt, scales[1], scales[0]), torch.tensor(scales[2])
    return [x + ((x * step).round() / step - x).detach() for x, step in zip(results, steps, strict=True)]


def _joins_as_defined(layer: Any) -> bool:
    scales = (4.0, 10.0, 8.0)
    layer.quantization.weight_scales_dict.update(zip(_SCALE_KEYS, scales, strict=True))
    # Derivatives are compared in forward mode: a backward pass would start PyTorch's threads and the GPU's
    # driver, before the trainer has had its say about either.
    with forward_ad.dual_level():
        for owner in layer.modules():
            for name, parameter in list(owner.named_parameters(recurse=False)):
                # Many are ties, and some are large enough to meet a clamp.
                sizes, steps, slopes = (
                    torch.randint(*span, parameter.shape) for span in ((0, 4), (-64, 65), (1, 9))
                )
                delattr(owner, name)
                setattr(owner, name, forward_ad.make_dual(10**sizes * steps / 16, slopes.float()))
        return all(
            theirs.shape == ours.shape and torch.allclose(theirs, ours, atol=1e-3)
            for rounds in (False, True)
            for pair in zip(
                layer.merged_weight_and_bias(rounds),
                _by_definition(layer, scales if rounds else None),
                strict=True,
            )
            for theirs, ours in zip(*map(forward_ad.unpack_dual, pair), strict=True)
        )


def _hands_tables_over(module: Any, layer: Any) -> bool:
    """Whether `forward` passes what `merged_weight_and_bias` gives straight to the transform."""
    handed: list[Any] = []

    def note(*given: Any) -> Any:
        handed.extend(given[5:7])
        return torch.zeros(1, layer.l1_size), torch.zeros(1, 1), torch.zeros(1, 1)

    side, indices = torch.ones(1, 1), torch.zeros(1, 1, dtype=torch.int32)
    original, module.double_feature_transform = module.double_feature_transform, note
    try:
        type(layer).forward(_StandIn(layer), side, 1 - side, indices, indices, indices[0].long(), True, True)
    finally:
        module.double_feature_transform = original
    return len(handed) == 2 and isinstance(handed[0], Tables) and handed[1] is layer.bias


def _is_known(module: Any, kind: type) -> bool:
    try:
        quantize = importlib.import_module("model.quantize")
        # The user's random numbers must be the same with and without the patch.
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(0)
            quantization = quantize.QuantizationManager(quantize.QuantizationConfig())
            layer = module.ComposedFeatureTransformer([kind, kind], 8, 2, quantization)
            return _joins_as_defined(layer) and _hands_tables_over(module, layer)
    except Exception:  # Whatever a fork does differently here only means that it is not known.
        return False


def _descendants(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [found for child in children for found in (child, *_descendants(child))]


def patch_tables(module: Any) -> bool:
    """Gives whether the layer is one that it knows. Its `double_feature_transform` must take Tables."""
    base = getattr(module, "InputFeature", None)
    known = tuple(
        kind for kind in (_descendants(base) if isinstance(base, type) else []) if _is_known(module, kind)
    )
    if not known:
        return False
    composed = module.ComposedFeatureTransformer
    original = composed.forward

    @functools.wraps(original)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        fits = (
            type(self) is composed and len(self.features) <= MAX_TABLES and self.bias.dtype is torch.float32
        )
        if fits and all(type(feature) in known for feature in self.features):
            return original(_StandIn(self), *args, **kwargs)
        say_once(
            "this net's features are not ones that the patch knows, so the trainer still joins its own tables"
        )
        return original(self, *args, **kwargs)

    composed.forward = forward
    return True
