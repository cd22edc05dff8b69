"""Lets nnue-pytorch's ComposedFeatureTransformer hand over its separate tables instead of joining them.

Its own `forward` still runs, on a stand-in whose `merged_weight_and_bias` does no work. That is only right
if the trainer would have joined and rounded as composed-transformer does, so each of its feature classes is
tried first, on a narrow table of random numbers. A fork that differs keeps its own table passes. Where
`forward` otherwise only rounds and scales l0, the operation does that too, and `forward` is skipped.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._layouts import MAX_TABLES
from .._messages import say_once
from ..torch._nnue.composed_transformer import composed_feature_transform
from ..torch._nnue.transformer import OutputRounding, rounded_plainly
from .nnue_pytorch_trials import default_quantization, duals_agree, replace_parameters
from .stand_ins import SparseLayer

_SCALE_KEYS = ("ft_weight", "ft_psqt_weight", "ft_bias")
_FORWARD_PARAMETERS = (
    "self us them white_indices black_indices psqt_indices fake_quantize_acts fake_quantize_weights backend"
)
# The trainer adds this before it rounds an activation down.
_ROUNDING_OFFSET = 1e-5


class Tables:
    """Stands for the joined table of `layer`."""

    def __init__(self, layer: Any, rounds: bool) -> None:
        self.layer = layer
        self.rounds = rounds

    def joined(self) -> Any:
        return self.layer.merged_weight_and_bias(self.rounds)

    def are_for_us(
        self, fused: SparseLayer, positions: Sequence[Tensor], top: float, l1: int, backend: str
    ) -> bool:
        """They are joined once, for the comparison of the trainer's kernel with ours."""
        return fused.is_ours(self.layer.bias, backend, lambda: [*positions, *self.joined(), top, l1])

    def transform(
        self, positions: Sequence[Tensor], top: float, l1: int, rounding: OutputRounding | None = None
    ) -> Any:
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
            l0_rounding=rounding,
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


def _awkward_dual(shape: torch.Size) -> Tensor:
    """Many of its values are ties, and some are large enough to meet a clamp."""
    sizes, steps, slopes = (torch.randint(*span, shape) for span in ((0, 4), (-64, 65), (1, 9)))
    dual: Tensor = forward_ad.make_dual(10**sizes * steps / 16, slopes.float())
    return dual


def _joins_as_defined(module: Any, layer: Any) -> bool:
    scales = (4.0, 10.0, 8.0)
    layer.quantization.weight_scales_dict.update(zip(_SCALE_KEYS, scales, strict=True))
    with forward_ad.dual_level():
        replace_parameters(layer, _awkward_dual)
        return all(
            duals_agree(
                layer.merged_weight_and_bias(rounds),
                _by_definition(layer, scales if rounds else None),
                atol=1e-3,
            )
            for rounds in (False, True)
        )


def _forward_around(module: Any, layer: Any, results: Any, *given: Any) -> tuple[Any, list[Any]]:
    """Runs the trainer's `forward` with a transform that gives `results`, and notes that one's arguments."""
    handed: list[Any] = []

    def note(*arguments: Any) -> Any:
        handed.extend(arguments)
        return results

    original, module.double_feature_transform = module.double_feature_transform, note
    try:
        return type(layer).forward(_StandIn(layer), *given), handed
    finally:
        module.double_feature_transform = original


def _one_position() -> list[Tensor]:
    white, black = torch.tensor([[[0]], [[1]]], dtype=torch.int32)
    return [torch.ones(1, 1), torch.zeros(1, 1), white, black, torch.zeros(1, dtype=torch.int64)]


def _hands_tables_over(module: Any, layer: Any) -> bool:
    """Whether `forward` passes what `merged_weight_and_bias` gives straight to the transform."""
    results = torch.zeros(1, layer.l1_size), torch.zeros(1, 1), torch.zeros(1, 1)
    _, handed = _forward_around(module, layer, results, *_one_position(), True, True)
    return len(handed) in (9, 10) and isinstance(handed[5], Tables) and handed[6] is layer.bias


def _l0_rounding(layer: Any, rounds: bool) -> OutputRounding:
    quantization = layer.quantization
    steps = quantization.config.hidden_quantized_one if rounds else None
    return OutputRounding(steps, _ROUNDING_OFFSET, quantization.l0_correction_factor)


def _only_rounds_l0(module: Any, layer: Any) -> bool:
    """Whether `forward` hands everything over as it is, and changes only l0, as `_l0_rounding` says."""
    parameters = inspect.signature(type(layer).forward).parameters
    has_defaults = [
        name for name, parameter in parameters.items() if parameter.default is not parameter.empty
    ]
    if list(parameters) != _FORWARD_PARAMETERS.split() or has_defaults != ["backend"]:
        return False
    quantization, positions = layer.quantization, _one_position()
    quantization.config.hidden_quantized_one, quantization.l0_correction_factor = 8.0, 1.5
    # Many lie just below a step, on either side of the offset.
    products = (torch.randint(8, (64, layer.l1_size)) + 1 - 3 * _ROUNDING_OFFSET * torch.rand(64, 1)) / 8
    products = torch.cat([products, torch.rand_like(products) * 4])
    with forward_ad.dual_level():
        results = forward_ad.make_dual(products, torch.rand_like(products)), *torch.rand(2, len(products), 1)
        for acts, weights in ((False, True), (True, False)):
            found, handed = _forward_around(module, layer, results, *positions, acts, weights)
            expected = rounded_plainly(results[0], _l0_rounding(layer, acts))
            if not (
                duals_agree([found[0]], [expected], atol=1e-8)
                and all(map(operator.is_, [*found[1:], *handed[:5]], [*results[1:], *positions]))
                and [len(found), handed[5].rounds, *handed[7:]]
                == [3, weights, quantization.max_ft_activation, layer.l1_size, "auto"]
            ):
                return False
    return True


def _passes(module: Any, kind: type, *checks: Callable[[Any, Any], bool]) -> bool:
    """Gives each check the module and a narrow layer with two features of this kind."""
    try:
        # The user's random numbers must be the same with and without the patch.
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(0)
            layer = module.ComposedFeatureTransformer([kind, kind], 8, 2, default_quantization())
            return all(check(module, layer) for check in checks)
    except Exception:  # Whatever a fork does differently here only means that it is not known.
        return False


def _descendants(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [found for child in children for found in (child, *_descendants(child))]


def _taking_tables(transform: Callable[..., Any], fused: SparseLayer) -> Callable[..., Any]:
    def take(*given: Any, **named: Any) -> Any:
        if len(given) < 6 or not isinstance(given[5], Tables):
            return transform(*given, **named)
        positions, tables, top, l1 = given[:5], given[5], given[7], given[8]
        if tables.are_for_us(fused, positions, top, l1, given[9] if len(given) > 9 else "auto"):
            return tables.transform(positions, top, l1)
        return transform(*positions, *tables.joined(), *given[7:])

    return take


def patch_tables(module: Any, fused: SparseLayer) -> None:
    """`fused` is the layer that the module's `double_feature_transform` stands for."""
    base = getattr(module, "InputFeature", None)
    kinds = _descendants(base) if isinstance(base, type) else []
    known = tuple(kind for kind in kinds if _passes(module, kind, _joins_as_defined, _hands_tables_over))
    if not known:
        return
    composed = module.ComposedFeatureTransformer
    original = composed.forward
    rounds_l0 = _passes(module, known[0], _only_rounds_l0)
    module.double_feature_transform = _taking_tables(module.double_feature_transform, fused)

    def with_rounding(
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
        positions = (us, them, white_indices, black_indices, psqt_indices)
        tables, top = Tables(self, fake_quantize_weights), self.quantization.max_ft_activation
        if not tables.are_for_us(fused, positions, top, self.l1_size, backend):
            return original(self, *positions, fake_quantize_acts, fake_quantize_weights, backend)
        return tables.transform(positions, top, self.l1_size, _l0_rounding(self, fake_quantize_acts))

    @functools.wraps(original)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        fits = (
            type(self) is composed and len(self.features) <= MAX_TABLES and self.bias.dtype is torch.float32
        )
        if fits and all(type(feature) in known for feature in self.features):
            if rounds_l0:
                return with_rounding(self, *args, **kwargs)
            return original(_StandIn(self), *args, **kwargs)
        say_once(
            "this net's features are not ones that the patch knows, so the trainer still joins its own tables"
        )
        return original(self, *args, **kwargs)

    composed.forward = forward
