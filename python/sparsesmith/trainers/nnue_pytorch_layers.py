"""Lets nnue-pytorch's stacked layers compute only each row's own bucket.

Their `forward` still runs. It multiplies by all the buckets' weights with `F.linear`, and gives the result to
`select_output`. The patch makes the first call do nothing but remember its arguments, and the second run
bucketed-linear. That is only right if nothing else looks at the product, so each class is tried first.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from ..torch._core.arguments import TABLE_TYPES, is_supported
from ..torch._dense.bucketed_linear import bucketed_linear
from .nnue_pytorch_trials import default_quantization, duals_agree, replace_parameters


class _Product:
    """Stands for `F.linear(rows, weight, bias)`."""

    def __init__(self, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> None:
        self.rows, self.weight, self.bias = rows, weight, bias


class _Functional:
    """Stands for torch.nn.functional in the layers' module."""

    linear = _Product

    def __getattr__(self, name: str) -> Any:
        return getattr(nn.functional, name)


def _selector(original: Callable[..., Any], layer: Callable[..., Tensor]) -> Callable[..., Any]:
    def select_output(self: Any, stacked_output: Any, ls_indices: Tensor) -> Any:
        if not isinstance(stacked_output, _Product):
            return original(self, stacked_output, ls_indices)
        rows, weight, bias = stacked_output.rows, stacked_output.weight, stacked_output.bias
        if rows.dim() != 2 or rows.dtype not in TABLE_TYPES or not is_supported(rows.device):
            return original(self, nn.functional.linear(rows, weight, bias), ls_indices)
        shape = (self.count, self.out_features)
        bias = None if bias is None else bias.reshape(shape)
        return layer(rows, ls_indices.flatten(), weight.reshape(*shape, -1), bias)

    return select_output


def _by_definition(rows: Tensor, buckets: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return (weight[buckets] * rows[:, None]).sum(2) + (0 if bias is None else bias[buckets])


@contextlib.contextmanager
def _trial(module: Any) -> Iterator[None]:
    base = module.StackedLinear
    original = base.select_output
    module.F, base.select_output = _Functional(), _selector(original, _by_definition)
    try:
        yield
    finally:
        module.F, base.select_output = nn.functional, original


def _random_dual(shape: tuple[int, ...]) -> Tensor:
    dual: Tensor = forward_ad.make_dual(*torch.randn(2, *shape))
    return dual


def _selects_as_defined(module: Any, kind: type) -> bool:
    layer = kind(6, 3, 4, default_quantization(), "ls_l1")
    buckets = torch.tensor([3, 0, 3, 1, 1, 3, 0])
    with forward_ad.dual_level():
        replace_parameters(layer, _random_dual)
        rows = _random_dual((len(buckets), 6))
        expected = [layer(rows, buckets, rounds) for rounds in (False, True)]
        with _trial(module):
            found = [layer(rows, buckets, rounds) for rounds in (False, True)]
        return duals_agree(expected, found, atol=1e-4)


def patch_layers(module: Any) -> str | None:
    """Gives the reason if the trainer keeps its own layers."""
    try:
        classes = [
            kind for kind in vars(module).values() if getattr(kind, "__module__", None) == module.__name__
        ]
        # The user's random numbers must be the same with and without the patch.
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            is_known = module.F is nn.functional and all(
                issubclass(kind, module.StackedLinear) and _selects_as_defined(module, kind)
                for kind in classes
            )
        original = module.StackedLinear.select_output
    except Exception:  # Whatever a fork does differently here only means that it is not known.
        is_known = False
    if not is_known:
        return "they are not ones that the patch knows"
    module.F, module.StackedLinear.select_output = _Functional(), _selector(original, bucketed_linear)
    return None
