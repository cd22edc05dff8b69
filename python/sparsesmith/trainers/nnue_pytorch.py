"""Gives nnue-pytorch's `model.modules` layout our parts beyond the sparse layer."""

import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._messages import say_once
from ..torch._nnue.double_transformer import double_feature_transform
from .discovery import found_for
from .nnue_pytorch_layers import patch_layers
from .nnue_pytorch_loop import patch_loop
from .nnue_pytorch_tables import patch_tables

_FUSED_PARAMETERS = tuple(inspect.signature(double_feature_transform).parameters)[:10]

_has_patched_step = False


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


def patch(module: ModuleType, turned_off: frozenset[str]) -> None:
    """`module` is one in which a sparse layer has been found."""
    global _has_patched_step
    found = found_for(vars(module).get("double_feature_transform"))
    if found and _takes(found.original, *_FUSED_PARAMETERS) and "ComposedFeatureTransformer" in vars(module):
        patch_tables(module, found.layer)
    if not _has_patched_step:
        _has_patched_step = True
        _patch_step(turned_off)
