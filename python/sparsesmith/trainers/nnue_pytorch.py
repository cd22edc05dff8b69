"""The one line that puts sparsesmith's kernels into nnue-pytorch."""

import importlib
import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from torch import Tensor

from .. import _native
from .._switches import parts_turned_off
from ..torch._core.arguments import is_supported
from ..torch._core.fallbacks import say_once
from ..torch._nnue.double_transformer import double_feature_transform
from ..torch._nnue.sparse_linear import sparse_linear
from ..torch._nnue.sparse_linear_pair import sparse_linear_pair
from .nnue_pytorch_layers import patch_layers
from .nnue_pytorch_loop import patch_loop
from .nnue_pytorch_tables import Tables, patch_tables

_PACKAGE = "model.modules.feature_transformer"
_MARK = "_patched_by_sparsesmith"


def _can_run(weight: Tensor) -> bool:
    kind = "ROCm" if weight.device.type == "cuda" else weight.device.type
    return is_supported(weight.device) or say_once(
        f"the tensors are on {kind}, so the trainer keeps its own kernels"
    )


def _find(name: str) -> ModuleType | None:
    """None if the trainer has no such module. A module that fails for another reason is the user's to see."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name is not None and f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def _takes(function: Callable[..., Any] | None, *names: str) -> bool:
    return callable(function) and tuple(inspect.signature(function).parameters) == names


def _patch_fused_layout(module: Any) -> str | None:
    """The name is rebound where it is called; rebinding it where it is defined would change nothing."""
    original: Any = getattr(module, "double_feature_transform", None)
    if not _takes(original, *list(inspect.signature(double_feature_transform).parameters)[:10]):
        return None

    def transform(
        us: Tensor,
        them: Tensor,
        white_indices: Tensor,
        black_indices: Tensor,
        psqt_indices: Tensor,
        weight: Any,
        bias: Tensor,
        max_ft_activation: float,
        l1_size: int,
        backend: str = "auto",
    ) -> Any:
        positions = (us, them, white_indices, black_indices, psqt_indices)
        ours = backend != "torch" and _can_run(bias if isinstance(weight, Tables) else weight)
        if isinstance(weight, Tables):
            if ours:
                return weight.transform(positions, max_ft_activation, l1_size)
            weight, bias = weight.joined()
        run = double_feature_transform if ours else original
        return run(*positions, weight, bias, max_ft_activation, l1_size, backend)

    module.double_feature_transform = transform
    return "double_feature_transform" + (" and the joining of its tables" if patch_tables(module) else "")


def _patch_older_layout(module: Any) -> str | None:
    """The classes stay, so checkpoints and pickled models are the same with and without the patch."""
    single: Any = getattr(module, "FeatureTransformer", None)
    double: Any = getattr(module, "DoubleFeatureTransformer", None)
    single_forward: Any = getattr(single, "forward", None)
    double_forward: Any = getattr(double, "forward", None)
    views = ("feature_indices_0", "feature_values_0", "feature_indices_1", "feature_values_1")
    known = _takes(single_forward, "self", "feature_indices", "feature_values") and _takes(
        double_forward, "self", *views
    )
    # A fork may have put more into these methods, which replacing them would silently drop.
    plain = {"SparseLinearFunction", "apply", "weight", "bias"}
    if not known or any(
        set(forward.__code__.co_names) != plain for forward in (single_forward, double_forward)
    ):
        return None

    def one_view(self: Any, feature_indices: Tensor, feature_values: Tensor) -> Any:
        if not _can_run(self.weight):
            return single_forward(self, feature_indices, feature_values)
        return sparse_linear(feature_indices, self.weight, self.bias, values=feature_values)

    def two_views(
        self: Any,
        feature_indices_0: Tensor,
        feature_values_0: Tensor,
        feature_indices_1: Tensor,
        feature_values_1: Tensor,
    ) -> Any:
        given = (feature_indices_0, feature_values_0, feature_indices_1, feature_values_1)
        return (
            sparse_linear_pair(*given, self.weight, self.bias)
            if _can_run(self.weight)
            else double_forward(self, *given)
        )

    single.forward, double.forward = one_view, two_views
    return "FeatureTransformer.forward and DoubleFeatureTransformer.forward"


def _patch_step(turned_off: frozenset[str]) -> None:
    """The update and the graph are checked, and announced, when the trainer's loop takes its first step."""
    reasons = dict.fromkeys(turned_off, "turned off")
    if "bucketed" not in reasons and (why := patch_layers(_find("model.modules.stacked_linear"))):
        reasons["bucketed"] = why
    loop: Any = getattr(_find("trainer.engine"), "SimpleTrainer", None)
    if _takes(getattr(loop, "_train_epoch", None), "self", "train_loader") and _takes(
        getattr(loop, "_training_step", None), "self", "batch"
    ):
        patch_loop(loop, reasons)
    elif not turned_off >= {"update", "graph"}:
        say_once(
            "this trainer's loop is not one that the patch knows, so it keeps its own update and has no graph"
        )


def patch(without: str | Iterable[str] = ()) -> None:
    """`sparsesmith.torch.patch_nnue_pytorch` is the public name of this function, and describes it."""
    turned_off = parts_turned_off(without)
    if _native.mode() == "off":
        say_once("SPARSESMITH_MODE is off, so the trainer keeps its own kernels")
        return
    for name, patch in (
        ("composed_feature_transformer", _patch_fused_layout),
        ("module", _patch_older_layout),
    ):
        module = _find(f"{_PACKAGE}.{name}")
        if module is None:
            continue
        if getattr(module, _MARK, False):
            return
        if replaced := patch(module):
            setattr(module, _MARK, True)
            say_once(f"replaced {replaced} in {module.__name__}")
            _patch_step(turned_off)
            return
    raise RuntimeError(
        f"sparsesmith does not know this trainer's layout. It looked in {_PACKAGE} for "
        "composed_feature_transformer.double_feature_transform and for module.DoubleFeatureTransformer, as "
        "nnue-pytorch defines them. Run from the trainer's folder, or call sparsesmith.torch's "
        "operations directly."
    )
