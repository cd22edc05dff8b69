"""Whether the patched trainer learns as the unpatched one does, on the same batches of its own loader."""

import importlib
import itertools
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

import sparsesmith.torch as sst

from .step import NETS, STEPS, make_trainer
from .workloads import PRESETS

NET = NETS["default"]
VALIDATION_BATCHES, EPOCHS_BEFORE_RESUME = 4, 5
RUNS = ("nnue-pytorch", "nnue-pytorch again", "sparsesmith")


def _save_batches(checkout: Path, binpack: Path, file: Path) -> None:
    os.chdir(checkout)  # The loader looks for its library there.
    preset = PRESETS[NET.preset]
    loader = importlib.import_module("data_loader").SparseBatchDataset(
        preset.features.rstrip("^"), [str(binpack)], preset.positions, num_workers=4
    )
    torch.save(list(itertools.islice(loader, STEPS + VALIDATION_BATCHES)), file)


def _train(run: str, file: Path) -> dict[str, Tensor]:
    """Gives each step's loss, and each epoch's validation loss."""
    if run == "sparsesmith":
        sst.patch_nnue_pytorch()
    batches = torch.load(file, map_location="cuda")
    losses: dict[str, list[float]] = {"train_loss": [], "val_loss_epoch": []}

    def note(trainer: Any, name: str) -> None:
        losses[name].append(trainer.callback_metrics[name])

    recorder = SimpleNamespace(
        on_train_batch_end=lambda trainer, *_: note(trainer, "train_loss"),
        on_validation_end=lambda trainer: note(trainer, "val_loss_epoch"),
    )
    checkpoint = str(file.with_name(f"{run}.ckpt"))
    for resumes in (False, True):
        torch.manual_seed(int(resumes))
        trainer = make_trainer(NET)
        trainer.callbacks.append(recorder)
        if resumes:
            trainer.load_checkpoint(checkpoint)
        else:
            trainer.max_epochs = EPOCHS_BEFORE_RESUME
        trainer.fit(batches[:STEPS], batches[STEPS:])
        # The trainer would repeat the epoch that its checkpoint names.
        trainer.current_epoch += 1
        trainer.save_checkpoint(checkpoint)
    return {name: torch.tensor(values) for name, values in losses.items()}


def compare(checkout: Path, binpack: Path) -> dict[str, dict[str, float]]:
    """The patch is for a whole process, so each run has its own."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(len(RUNS), context) as pool:
        file = Path(folder, "batches.pt")
        pool.submit(_save_batches, checkout, binpack, file).result()
        losses = dict(zip(RUNS, pool.map(_train, RUNS, itertools.repeat(file)), strict=True))
    figures = {}
    for first, second in itertools.combinations(RUNS, 2):
        steps, epochs = ((losses[second][name] / loss - 1).abs() for name, loss in losses[first].items())
        title = f"{second} beside {first}"
        figures[title] = {
            "most": float(steps.max()),
            "mean": float(steps.mean()),
            "validation": float(epochs.max()),
        }
        print(
            f"  {title:40} {len(steps)} steps:",
            *(f"{k} {v:.2%}" for k, v in figures[title].items()),
            flush=True,
        )
    return figures
