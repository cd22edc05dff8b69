"""One operation joins and rounds the tables, sums both views, multiplies the halves and rounds the products.

Since 4289208 all of that is `ComposedFeatureTransformer.forward`. Before, it is `NNUEModel.forward_ft`.
"""

import functools
import inspect
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _torch_private as private
from ... import torch as sst
from ..._layouts import MAX_TABLES
from ..._messages import say_once
from ...torch._core.arguments import is_supported
from .. import known, summary
from ..digests import Code
from ..recognise.layer_kinds import clamp_passes_at_bounds, without_holes
from . import trials

_LOSS = "the trainer joins and rounds its own tables"
_ROUNDERS = ("fake_quantize_weights", "fake_quantize_ft_act", "clip_ft_act")
# The trainer adds this before it rounds an activation down.
_ROUNDING_OFFSET = 1e-5


class _Batch:
    """Older trainers multiply each row by a value, which the operation cannot. Their loader gives ones."""

    has_unit_values = False


_batch = _Batch()


@private.called_while_tracing
def _has_virtual_rows(kind: Any) -> bool:
    return "virtual_weight" in inspect.unwrap(kind.merged_weight).__code__.co_names


@private.called_while_tracing
def _has_cupy(kind: type) -> bool:
    """Without it the trainer runs PyTorch's operations on a GPU too."""
    package = kind.__module__.partition(".")[0] + "."
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(package)]
    return any(vars(module).get("_HAS_CUPY_KERNELS") for module in modules)


def _transform(
    layer: Any, positions: Sequence[Tensor], rounds_l0: bool, rounds_weights: bool, is_fused: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The trainer's kernels end a row at its first -1, and its PyTorch code skips each. Its fused kernel
    passes no gradient at the clamp's bounds, and its other code uses torch.clamp."""
    us, them, white, black, psqt = positions
    has_kernels, quantization = white.is_cuda and _has_cupy(type(layer)), layer.quantization
    if not has_kernels:
        white, black = without_holes(white)[0], without_holes(black)[0]
    scales = quantization.weight_scales_dict
    steps = quantization.config.hidden_quantized_one if rounds_l0 else None
    return sst.composed_feature_transform(
        us,
        them,
        white,
        black,
        psqt,
        [feature.weight for feature in layer.features],
        layer.bias,
        quantization.max_ft_activation,
        layer.l1_size,
        virtual_weights=[f.virtual_weight if _has_virtual_rows(type(f)) else None for f in layer.features],
        weight_scale=scales["ft_weight"] if rounds_weights else None,
        psqt_scale=scales["ft_psqt_weight"] if rounds_weights else None,
        bias_scale=scales["ft_bias"] if rounds_weights else None,
        l0_rounding=sst.OutputRounding(steps, _ROUNDING_OFFSET, quantization.l0_correction_factor),
        gradient_at_bounds=not (has_kernels and is_fused) and clamp_passes_at_bounds(),
    )


def _type_of(owner: Any, member: str) -> type:
    """An edited trainer may lack the member."""
    return type(getattr(owner, member, None))


def _fits(layer: Any, us: Tensor, them: Tensor) -> bool:
    if not known.hides_none(layer.quantization, "layer", *_ROUNDERS):
        return False
    for feature in layer.features:
        if not (
            known.holds("feature", type(feature)) and known.hides_none(feature, "layer", "merged_weight")
        ):
            return False
    if len(layer.features) > MAX_TABLES or any([w.dtype is not torch.float32 for w in layer.parameters()]):
        return say_once(f"the composed layer takes up to {MAX_TABLES} tables, in float32, so {_LOSS}")
    if us.requires_grad or them.requires_grad or not is_supported(us.device):
        return False
    summary.note_active("composed")
    return True


def _layer_forward(
    self: Any,
    us: Tensor,
    them: Tensor,
    white_indices: Tensor,
    black_indices: Tensor,
    psqt_indices: Tensor,
    fake_quantize_acts: bool,
    fake_quantize_weights: bool,
    backend: str = "auto",
) -> Any:
    """It gives None for a call that is left to the trainer."""
    if backend != "auto" or not (
        known.hides_none(self, "layer", "merged_weight_and_bias") and _fits(self, us, them)
    ):
        return None
    positions = (us, them, white_indices, black_indices, psqt_indices)
    return _transform(self, positions, fake_quantize_acts, fake_quantize_weights, is_fused=True)


def patch_layer(definer: Any) -> None:
    original = definer.forward

    @functools.wraps(original)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_known = known.holds("layer", definer, type(self), _type_of(self, "quantization"))
        results = _layer_forward(self, *args, **kwargs) if is_known else None
        return original(self, *args, **kwargs) if results is None else results

    definer.forward = forward


def _positions_in(given: Sequence[Any]) -> list[Tensor]:
    """`given` has the arguments of `forward_ft`, with or without each view's values."""
    return [given[i] for i in ((0, 1, 2, 4, 6) if len(given) == 9 else range(5))]


@private.never_traced
def _are_ones(*views: Tensor) -> bool:
    """It waits for the GPU, since the answer decides which code runs."""
    white, black = (((values != 1) & (indices >= 0)).any() for indices, values in (views[:2], views[2:]))
    if white | black:
        return say_once(f"a batch has values other than 1, and for such batches {_LOSS}")
    return True


def patch_model(definer: Any) -> None:
    original, outer = definer.forward_ft, definer.forward
    if "fake_quantize_weights" not in inspect.signature(original).parameters or hasattr(
        getattr(sys.modules[definer.__module__], "ComposedFeatureTransformer", None), "merged_weight_and_bias"
    ):
        return
    has_values = "white_values" in inspect.signature(original).parameters

    def is_known(model: Any) -> bool:
        return known.holds(
            "model", definer, type(model), _type_of(model, "input"), _type_of(model, "quantization")
        )

    @functools.wraps(original)
    def forward_ft(self: Any, *given: Any, **named: Any) -> Any:
        layer: Any = getattr(self, "input", None)
        if (
            is_known(self)
            and not named
            and (_batch.has_unit_values or not has_values)
            and layer.quantization is self.quantization
            and layer.l1_size == self.L1
            and (not private.has_hooks(layer) or say_once(f"while the input layer has hooks, {_LOSS}"))
            and known.hides_none(layer, "model", "forward")
            and _fits(layer, *given[:2])
        ):
            return _transform(layer, _positions_in(given), given[-2], given[-1], is_fused=False)
        return original(self, *given, **named)

    @functools.wraps(outer)
    def forward(self: Any, *given: Any, **named: Any) -> Any:
        """The check lies outside the net, so that a graph can hold all of the net."""
        _batch.has_unit_values = len(given) >= 6 and is_known(self) and _are_ones(*given[2:6])
        try:
            return outer(self, *given, **named)
        finally:
            _batch.has_unit_values = False

    definer.forward_ft = forward_ft
    if has_values:
        definer.forward = forward


def _layer_code(definer: Any, kind: type, quantization: type) -> Code:
    return Code().add("forward", definer.forward, kind).add_methods(quantization, *_ROUNDERS[:2])


def _model_code(definer: Any, kind: type, layer: type, quantization: type) -> Code:
    code = Code().add("forward_ft", definer.forward_ft, kind).add_methods(layer, "forward")
    if "white_values" in inspect.signature(definer.forward_ft).parameters:
        code.add_statements(definer.forward, "forward_ft", from_start=True)
    return code.add_methods(quantization, *_ROUNDERS)


def _small_layer(kind: type) -> Any:
    features = sys.modules[f"{kind.__module__.partition('.')[0]}.modules.features"]
    return kind(
        features.get_feature_cls("Full_Threats+HalfKAv2_hm^"), 8, 2, trials.default_quantization(kind)
    )


def _small_positions(layer: Any) -> list[Tensor]:
    us, shape = torch.randint(2, (64, 1)).float(), (2, 64, 6)
    views = torch.randint(layer.NUM_INPUTS, shape, dtype=torch.int32).masked_fill(torch.rand(shape) < 0.3, -1)
    return [us, 1 - us, *views, torch.randint(2, (64,))]


def _try_both_ways(layer: Any, theirs: Any, positions: Sequence[Tensor]) -> None:
    for flags in ((False, False), (True, True)):
        ours = functools.partial(_transform, layer, positions, *flags, False)
        trials.require_same_passes(layer, functools.partial(theirs, *flags), ours)


def _try_layer(definer: Any, kind: type, quantization: type) -> None:
    layer = _small_layer(kind)
    positions = _small_positions(layer)
    _try_both_ways(layer, functools.partial(definer.forward, layer, *positions), positions)


def _try_model(definer: Any, kind: Any, layer: type, quantization: type) -> None:
    model = kind.__new__(kind)
    torch.nn.Module.__init__(model)
    model.input = _small_layer(layer)
    model.L1, model.quantization = model.input.l1_size, model.input.quantization
    us, them, white, black, psqt = given = positions = _small_positions(model.input)
    if "white_values" in inspect.signature(definer.forward_ft).parameters:
        given = [us, them, white, (white >= 0).float(), black, (black >= 0).float(), psqt]
    _try_both_ways(model.input, functools.partial(definer.forward_ft, model, *given), positions)


def _try_feature(kind: type) -> None:
    feature = kind(4)

    def joined() -> Tensor:
        table: Tensor = feature.weight
        if _has_virtual_rows(kind):
            table = table + feature.virtual_weight[torch.arange(len(table)) % len(feature.virtual_weight)]
        return table

    trials.require_same_passes(feature, feature.merged_weight, joined)


known.pieces["layer"] = known.Piece("composed", _LOSS, _layer_code, _try_layer)
known.pieces["model"] = known.Piece("composed", _LOSS, _model_code, _try_model)
known.pieces["feature"] = known.Piece(
    "composed", _LOSS, lambda kind: Code().add_methods(kind, "merged_weight"), _try_feature
)
