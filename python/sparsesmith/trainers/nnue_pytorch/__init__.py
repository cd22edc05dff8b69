"""The registry of patches for nnue-pytorch. Each module beside this one has the stand-ins of one part."""

import importlib
from types import ModuleType
from typing import NamedTuple


class Patch(NamedTuple):
    """`install`, in this part's file, is given the trainer's class or module that has `member`."""

    part: str
    owner: str | None
    member: str
    install: str


TITLES = {
    "composed": "the composed layer",
    "bucketed": "the bucketed layers",
    "update": "the update",
    "clipping": "the clipping",
    "deferral": "the deferred rows",
    "graph": "the CUDA graph",
    "feed": "the data feed",
}

# A later patch of one member wraps an earlier one.
PATCHES = (
    Patch("composed", "ComposedFeatureTransformer", "merged_weight_and_bias", "composed.patch_layer"),
    Patch("bucketed", "StackedLinear", "select_output", "bucketed.patch"),
    Patch("bucketed", "FactorizedStackedLinear", "select_output", "bucketed.patch"),
    Patch("update", "RangerLite", "step", "update.patch_ranger"),
    Patch("clipping", "SimpleTrainer", "_train_epoch", "clipping.patch"),
    Patch("deferral", "SimpleTrainer", "_train_epoch", "deferral.patch_epoch"),
    Patch("deferral", "NNUE", "training_step", "deferral.patch_lightning"),
    Patch("graph", "NNUEModel", "forward", "graph.patch_model"),
    Patch("composed", "NNUEModel", "forward_ft", "composed.patch_model"),
    Patch("graph", "NNUEModel", "clip_weights", "graph.patch_clipper"),
    Patch("graph", None, "calculate_sf_loss", "graph.patch_loss"),
    Patch("graph", "NNUE", "compute_loss_with_scorenet", "objective.patch"),
    Patch("graph", "NNUE", "on_train_epoch_start", "loss_reading.patch_metric"),
    Patch("graph", "SimpleTrainer", "_training_step", "loss_reading.patch_step"),
    Patch("graph", "TerminateOnNaN", "_is_finite", "loss_reading.patch_nan_check"),
    Patch("feed", "FixedNumBatchesDataset", "__getitem__", "feed.datasets.patch"),
    Patch("feed", "NNUE", "on_save_checkpoint", "feed.resuming.patch"),
)

_installed: set[tuple[Patch, str]] = set()


def install(module: ModuleType, turned_off: frozenset[str]) -> None:
    """Installing decides nothing. Each stand-in asks, when it is called, whether it knows the code."""
    for patch in PATCHES:
        defined = vars(module).get(patch.owner or patch.member)
        owner = module if patch.owner is None else defined
        if getattr(defined, "__module__", None) != module.__name__ or not hasattr(owner, patch.member):
            continue
        if patch.part not in turned_off and (patch, module.__name__) not in _installed:
            _installed.add((patch, module.__name__))
            file, function = patch.install.rsplit(".", 1)
            getattr(importlib.import_module(f"{__name__}.{file}"), function)(owner)
