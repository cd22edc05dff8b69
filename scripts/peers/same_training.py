"""Whether the patched trainer learns as the unpatched one does, on the same batches of its own loader."""

import itertools
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

import sparsesmith.torch as sst

from .step import NETS, loaders_batches, make_trainer

NET, POSITIONS, STEPS = NETS["default"], 16384, 60
VALIDATION_BATCHES, EPOCHS, EPOCHS_BEFORE_RESUME = 4, 10, 5
# The worst step of one pair of runs is largely chance, so each side runs several times.
SIDES, RUNS_OF_A_SIDE = ("nnue-pytorch", "sparsesmith"), 4


def _save_batches(checkout: Path, binpack: Path, file: Path) -> None:
    torch.save(loaders_batches(checkout, NET.features, binpack, POSITIONS, STEPS + VALIDATION_BATCHES), file)


def _train(side: str, number: int, file: Path) -> dict[str, Tensor]:
    """Gives each step's loss, and each epoch's validation loss."""
    if side == "sparsesmith":
        sst.patch_nnue_pytorch()
    batches = torch.load(file, map_location="cuda")
    losses: dict[str, list[float]] = {"train_loss": [], "val_loss_epoch": []}

    def note(trainer: Any, name: str) -> None:
        losses[name].append(trainer.callback_metrics[name])

    recorder = SimpleNamespace(
        on_train_batch_end=lambda trainer, *_: note(trainer, "train_loss"),
        on_validation_end=lambda trainer: note(trainer, "val_loss_epoch"),
    )
    checkpoint = str(file.with_name(f"{side}-{number}.ckpt"))
    for resumes in (False, True):
        torch.manual_seed(int(resumes))
        trainer = make_trainer(NET, STEPS, EPOCHS)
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


def _differences(first: dict[str, Tensor], second: dict[str, Tensor]) -> dict[str, float]:
    steps, epochs = ((second[name] / loss - 1).abs() for name, loss in first.items())
    return {
        "worst step": float(steps.max()),
        "mean step": float(steps.mean()),
        "worst validation": float(epochs.max()),
    }


def compare(checkout: Path, binpack: Path) -> dict[str, list[dict[str, float]]]:
    """Gives the relative differences of every pair of runs.

    The patch is for a whole process, so each run has its own.
    """
    runs = list(itertools.product(SIDES, range(RUNS_OF_A_SIDE)))
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(len(runs), context) as pool:
        file = Path(folder, "batches.pt")
        pool.submit(_save_batches, checkout, binpack, file).result()
        started = {run: pool.submit(_train, *run, file) for run in runs}
        losses = {run: future.result() for run, future in started.items()}
    figures: dict[str, list[dict[str, float]]] = {}
    for first, second in itertools.combinations(runs, 2):
        title = f"{second[0]} beside {first[0]}"
        figures.setdefault(title, []).append(_differences(losses[first], losses[second]))
    for title, pairs in figures.items():
        print(f"{title}: the median and range of {len(pairs)} pairs")
        for name in pairs[0]:
            values = [pair[name] for pair in pairs]
            median = statistics.median(values)
            print(f"  {name:18} {median:.2%} ({min(values):.2%} to {max(values):.2%})", flush=True)
    return figures
