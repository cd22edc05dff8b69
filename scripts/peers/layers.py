"""One layer's forward and backward pass, by sparsesmith and by each peer."""

import importlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import sparsesmith.torch as sst

from .timing import NO_WORK, Passes, with_gradients
from .workloads import Preset, Views


class _NoWork(torch.autograd.Function):
    """What PyTorch alone costs the host: the floor of any op's time in a loop."""

    @staticmethod
    def forward(ctx: Any, us: Tensor, *rest: Any) -> tuple[Tensor, ...]:
        ctx.parameters = rest[4:6]
        return us.new_empty(len(us), rest[7]), torch.empty_like(us), torch.empty_like(us)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return (*[None] * 5, *map(torch.empty_like, ctx.parameters), None, None, None)


def random_table(preset: Preset) -> tuple[Tensor, Tensor]:
    # On the trainer's grid, where sums are exact and so no peer can disagree about a clamp's bound.
    weight = torch.randint(-32, 33, (preset.inputs, preset.width), device="cuda") / 256
    bias = torch.randint(-32, 33, (preset.width,), device="cuda") / 256
    return weight.requires_grad_(), bias.requires_grad_()


def _csr(indices: Tensor, values: Tensor, inputs: int) -> tuple[Tensor, Tensor]:
    """The batch as a sparse matrix with 32-bit indices, and its transpose."""
    rows, slots = (indices >= 0).nonzero(as_tuple=True)
    places = torch.stack([rows, indices[rows, slots].long()])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        matrix = torch.sparse_coo_tensor(places, values[rows, slots], (len(indices), inputs))
        both = [m.coalesce().to_sparse_csr() for m in (matrix, matrix.t())]
        first, second = (
            torch.sparse_csr_tensor(m.crow_indices().int(), m.col_indices().int(), m.values(), m.shape)
            for m in both
        )
    return first, second


def sparse_linear(preset: Preset, batches: list[Views], budget: str | None, with_trainer: bool) -> Passes:
    weight, bias = random_table(preset)
    indices = [torch.cat(views) for views in batches]
    values = torch.rand(indices[0].shape, device="cuda") if preset.source == "uniform" else None
    scales = torch.ones(indices[0].shape, device="cuda") if values is None else values
    upstream = torch.randn(len(indices[0]), preset.width, device="cuda")

    def ours(batch: int) -> Tensor:
        return sst.sparse_linear(indices[batch], weight, bias, values=values)

    if budget:
        sst.tune(ours, 0, budget=budget)
    matrices = [_csr(batch, scales, preset.inputs) for batch in indices]
    table = weight.detach()

    def cusparse(batch: int) -> Sequence[Tensor]:
        torch.mm(matrices[batch][0], table)
        return [torch.mm(matrices[batch][1], upstream)]

    bags = [(batch[batch >= 0], (batch >= 0).sum(1).cumsum(0).int(), scales[batch >= 0]) for batch in indices]
    bags = [(flat, torch.nn.functional.pad(ends, (1, -1)), bag_scales) for flat, ends, bag_scales in bags]

    def embedding_bag(batch: int) -> Tensor:
        flat, offsets, bag_scales = bags[batch]
        return torch.nn.functional.embedding_bag(
            flat, weight, offsets, mode="sum", per_sample_weights=None if values is None else bag_scales
        )

    passes = {
        "sparsesmith": with_gradients(ours, [weight, bias], [upstream]),
        "cuSPARSE": cusparse,
        "embedding_bag": with_gradients(embedding_bag, [weight], [upstream]),
    }
    if with_trainer and values is None:
        theirs = importlib.import_module("model.modules.feature_transformer").SparseLinearFunction.apply
        passes["nnue-pytorch sparse"] = with_gradients(
            lambda batch: theirs(indices[batch], weight, bias), [weight, bias], [upstream]
        )
    return passes


def _positions(preset: Preset) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
    """us, them, PSQT buckets, and the gradients of a transformer's outputs."""
    us = torch.randint(2, (preset.positions, 1), device="cuda").float()
    upstream = [torch.randn(preset.positions, columns, device="cuda") for columns in (preset.width - 8, 1, 1)]
    return us, 1 - us, torch.randint(8, (preset.positions,), device="cuda"), upstream


def double_transformer(
    preset: Preset, batches: list[Views], budget: str | None, with_trainer: bool
) -> Passes:
    weight, bias = random_table(preset)
    l1 = preset.width - 8
    us, them, buckets, upstream = _positions(preset)

    def forward_with(transform: Callable[..., Any]) -> Callable[[int], Any]:
        return lambda batch: transform(
            us, them, *batches[batch], buckets, weight, bias, 255 / 256, l1, "fused"
        )

    if budget:
        sst.tune(forward_with(sst.double_feature_transform), 0, budget=budget)
    transforms = {"sparsesmith": sst.double_feature_transform}
    if with_trainer:
        transforms["nnue-pytorch fused"] = importlib.import_module(
            "model.modules.feature_transformer"
        ).double_feature_transform
    transforms[NO_WORK] = _NoWork.apply
    return {name: with_gradients(forward_with(f), [weight, bias], upstream) for name, f in transforms.items()}


def composed_transformer(
    preset: Preset, batches: list[Views], budget: str | None, with_trainer: bool
) -> Passes:
    """The trainer's own tables, which it joins and rounds under torch.compile before its fused kernels."""
    if not with_trainer:
        raise SystemExit("composed-transformer needs --nnue-pytorch, whose tables it takes")
    modules, quantize = (importlib.import_module(f"model.{name}") for name in ("modules", "quantize"))
    trainer = importlib.import_module("model.modules.feature_transformer.composed_feature_transformer")
    l1, quantization = preset.width - 8, quantize.QuantizationManager(quantize.QuantizationConfig())
    layer = trainer.ComposedFeatureTransformer(
        modules.get_feature_cls(preset.features), l1, 8, quantization
    ).cuda()
    parameters = list(layer.parameters())
    for parameter in parameters:
        torch.nn.init.uniform_(parameter, -1 / 8, 1 / 8)
    weights = [feature.weight for feature in layer.features]
    virtual = [getattr(feature, "virtual_weight", None) for feature in layer.features]
    us, them, buckets, upstream = _positions(preset)
    join = torch.compile(lambda: layer.merged_weight_and_bias(True), dynamic=False)

    def ours(batch: int) -> Any:
        white, black = batches[batch]
        return sst.composed_feature_transform(
            us,
            them,
            white,
            black,
            buckets,
            weights,
            layer.bias,
            255 / 256,
            l1,
            virtual_weights=virtual,
            weight_scale=256,
            psqt_scale=9600,
            bias_scale=256,
        )

    def theirs(batch: int) -> Any:
        return trainer.double_feature_transform(
            us, them, *batches[batch], buckets, *join(), 255 / 256, l1, "fused"
        )

    if budget:
        sst.tune(ours, 0, budget=budget)
    layers = {"sparsesmith": ours, "nnue-pytorch fused, with its tables": theirs}
    return {name: with_gradients(f, parameters, upstream) for name, f in layers.items()}
