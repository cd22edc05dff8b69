"""The sparse layer of older trainers and of shogi's, for both views, beside what the drop-in runs for it."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import sparsesmith.torch as sst
from sparsesmith.torch._nnue.sparse_linear_pair import sparse_linear_pair
from sparsesmith.torch._nnue.sparse_product import sparse_product_pair

from .layers import random_table
from .timing import Passes, with_gradients
from .workloads import Preset, Views


def _their_pair() -> Callable[..., Any]:
    """The trainers from 2021 to June 2026 take values, in one call for both views or in one for each."""
    if importlib.util.find_spec("feature_transformer"):
        module = importlib.import_module("feature_transformer")
        both: Callable[..., Any] = module.DoubleFeatureTransformerSliceFunction.apply
        return both
    module = importlib.import_module("model.modules.feature_transformer.functions")
    one = (getattr(module, "SparseLinearFunction", None) or module.FeatureTransformerSliceFunction).apply
    return lambda *given: (one(*given[:2], *given[4:]), one(*given[2:]))


def _upstream(preset: Preset) -> list[Tensor]:
    return list(torch.randn(2, preset.positions, preset.width, device="cuda"))


def two_views(preset: Preset, batches: list[Views], budget: str | None, with_trainer: bool) -> Passes:
    if not with_trainer:
        raise SystemExit("two-views needs --nnue-pytorch, whose layer it times")
    table, values, upstream = random_table(preset), torch.ones_like(batches[0][0]).float(), _upstream(preset)

    def forward_with(pair: Callable[..., Any]) -> Callable[[int], Any]:
        return lambda batch: pair(batches[batch][0], values, batches[batch][1], values, *table)

    if budget:
        sst.tune(forward_with(sparse_linear_pair), 0, budget=budget)
    pairs = {"sparsesmith": sparse_linear_pair, "the trainer's layer": _their_pair()}
    return {name: with_gradients(forward_with(f), table, upstream) for name, f in pairs.items()}


def _coo(indices: Tensor, inputs: int) -> Tensor:
    rows, slots = (indices >= 0).nonzero(as_tuple=True)
    places, ones = torch.stack([rows, indices[rows, slots].long()]), torch.ones_like(rows).float()
    return torch.sparse_coo_tensor(places, ones, (len(indices), inputs), check_invariants=False).coalesce()


def sparse_batch(preset: Preset, batches: list[Views], budget: str | None, with_trainer: bool) -> Passes:
    matrices = [[_coo(view, preset.inputs) for view in views] for views in batches]
    our_layer = sst.SparseLinear(preset.inputs, preset.width, device="cuda")
    their_layer, upstream = torch.nn.Linear(preset.inputs, preset.width, device="cuda"), _upstream(preset)
    their_layer.load_state_dict(our_layer.state_dict())

    def ours(batch: int) -> Any:
        first, second = matrices[batch]
        return sparse_product_pair(first, second, our_layer.weight.t(), our_layer.bias)

    def theirs(batch: int) -> Any:
        return [their_layer(matrix) for matrix in matrices[batch]]

    if budget:
        sst.tune(ours, 0, budget=budget)
    return {
        "sparsesmith": with_gradients(ours, list(our_layer.parameters()), upstream),
        "nn.Linear": with_gradients(theirs, list(their_layer.parameters()), upstream),
    }
