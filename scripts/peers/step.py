"""nnue-pytorch's own training loop, with its callbacks, unpatched and patched. The batches are on the GPU."""

import dataclasses
import importlib
import itertools
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import sparsesmith
import sparsesmith.torch as sst

from . import small_card

ROUNDS = 5
# With only a few batches in turn, no row would wait long for its update.
BATCHES = 30
# The first third of an epoch's steps are not timed. They may compile or capture, and deferred rows take 64
# steps to fall as far behind as they can. The unpatched trainer is slow, and needs fewer.
STEPS, UNPATCHED_STEPS = 210, 24
SIDES = ("nnue-pytorch", "sparsesmith")


@dataclasses.dataclass(frozen=True)
class Net:
    features: str = "Full_Threats+PP_3Wide+HalfKAv2_hm^"
    sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    factorized_weight_decay: float = 0.0
    lambdas: dict[str, float] = dataclasses.field(default_factory=dict)


_JITTER = {"jitter_lambda_sample": 0.0034, "jitter_lambda_batch": 0.0062, "jitter_decay_lambda_batch": 0.999}
NETS = {
    "default": Net(),
    "decay": Net(factorized_weight_decay=0.001),
    "halfka-128": Net("HalfKAv2_hm^", {"L1": 128, "L2": 16}),
    "halfka-1024": Net("HalfKAv2_hm^"),
    "recipe": Net("Full_Threats+HalfKAv2_hm^", {"L1": 1024, "L2": 31}, 0.001, _JITTER),
}


def loaders_batches(checkout: Path, features: str, binpack: Path, positions: int, count: int) -> list[Any]:
    os.chdir(checkout)  # The loader looks for its library there.
    loader = importlib.import_module("data_loader").SparseBatchDataset(
        features.rstrip("^"), [str(binpack)], positions, num_workers=4
    )
    return list(itertools.islice(loader, count))


def training_batches(net: Net, positions: int) -> list[tuple[Tensor, ...]]:
    """They come from the checkout's own loader and sample."""
    checkout = Path(importlib.import_module("model").__path__[0]).parent
    loaded = loaders_batches(checkout, net.features, Path(".pgo/small.binpack"), positions, BATCHES)
    return [tuple(tensor.cuda() for tensor in batch) for batch in loaded]


def make_model(net: Net, steps: int, epochs: int) -> Any:
    """It is set up as train.py does it, with schedules for the learning rate and for lambda."""
    package = importlib.import_module("model")
    config = package.NNUELightningConfig()
    config.features = net.features
    vars(config.model_config).update(net.sizes)
    lambdas = getattr(config.loss_params, "lambda_config", config.loss_params)
    vars(lambdas).update(net.lambdas, start_lambda=1.0, end_lambda=0.75)
    config.optimizer_config.factorized_weight_decay = net.factorized_weight_decay
    config.optimizer_config.one_cycle_steps = epochs * steps
    torch._dynamo.config.cache_size_limit = 64
    return package.NNUE(config=config, max_epoch=epochs, num_batches_per_epoch=steps)


def make_trainer(net: Net, steps: int, epochs: int) -> Any:
    engine, callbacks = map(importlib.import_module, ("trainer.engine", "trainer.callbacks"))
    model = make_model(net, steps, epochs)
    model.model = torch.compile(model.model)
    (optimizer,), schedulers = model.configure_optimizers()
    return engine.SimpleTrainer(
        model=model,
        optimizer=optimizer,
        schedulers=schedulers,
        max_epochs=epochs,
        check_val_every_n_epoch=1,
        gradient_clip_val=2.0,
        log_every_n_steps=1000,
        default_root_dir=None,
        callbacks=[callbacks.WeightClipper(), callbacks.TerminateOnNaN()],
        logger=None,
        device="cuda:0",
        rank=0,
        world_size=1,
        local_rank=0,
    )


class _Turns:
    """A loader. Its first epoch warms up, and each later one waits for its turn. Each sends its time."""

    def __init__(self, pipe: Connection, batches: Sequence[tuple[Tensor, ...]], steps: int) -> None:
        self._pipe, self._batches, self._steps, self._epochs = pipe, batches, steps, 0

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        if self._epochs == 1:
            self._pipe.send(None)
        if self._epochs > 0:
            self._pipe.recv()
        if self._epochs == 1:
            sparsesmith.reload()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        self._epochs, times = self._epochs + 1, []
        first, last = self._steps // 3, self._steps - 1
        for step in range(self._steps):
            if step in (first, last):
                torch.cuda.synchronize()
                times.append(time.perf_counter())
            if step == last and self._epochs > 1:
                self._pipe.send((times[1] - times[0]) * 1000 / (last - first))
            yield self._batches[step % len(self._batches)]


def _fit(net: Net, loader: _Turns) -> None:
    package = importlib.import_module("model")
    if hasattr(package, "WeightClippingCallback"):
        quiet = dict.fromkeys(
            ["logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary"], False
        )
        trainer = importlib.import_module("lightning").Trainer(
            max_epochs=ROUNDS + 1, devices=1, callbacks=[package.WeightClippingCallback()], **quiet
        )
        trainer.fit(torch.compile(make_model(net, len(loader), ROUNDS + 1)), loader)
    else:
        make_trainer(net, len(loader), ROUNDS + 1).fit(loader)


def _serve(pipe: Connection, side: str, net: Net, positions: int) -> None:
    small_card.enter_with_cupy()
    if side != "nnue-pytorch":
        sst.patch_nnue_pytorch()
    torch.manual_seed(0)
    batches = training_batches(net, positions)
    batch_bytes = sum(tensor.nbytes for batch in batches for tensor in batch)
    _fit(net, _Turns(pipe, batches, UNPATCHED_STEPS if side == "nnue-pytorch" else STEPS))
    pipe.send(
        {
            "peak_mb": (torch.cuda.max_memory_reserved() - batch_bytes) / 2**20,
            "untuned": sum(choice.route != "winner" for choice in sst.explain()),
        }
    )


def _time_in_turn(title: str, pipes: dict[str, Connection]) -> dict[str, dict[str, float]]:
    def turn(pipe: Connection) -> float:
        pipe.send(None)
        milliseconds: float = pipe.recv()
        time.sleep(0.1)  # The side ends its epoch meanwhile.
        return milliseconds

    rounds = [{side: turn(pipe) for side, pipe in pipes.items()} for _ in range(ROUNDS)]
    figures = {
        side: {"step_ms": statistics.median(one[side] for one in rounds), **pipe.recv()}
        for side, pipe in pipes.items()
    }
    print(title)
    for side, own in figures.items():
        ratio = own["step_ms"] / figures["sparsesmith"]["step_ms"]
        print(
            f"  {side:14} {own['step_ms']:6.3f} ms {ratio:5.2f}x  "
            f"peak {own['peak_mb']:.0f} MB, {own['untuned']} untuned",
            flush=True,
        )
    return figures


def compare(
    nets: Sequence[str], sizes: Sequence[int], budget: str | None, other_build: Path | None
) -> dict[str, object]:
    """The patch is for a whole process, so each side has its own. All of them compile together."""
    context = multiprocessing.get_context("spawn")
    cases: dict[str, dict[str, Connection]] = {}
    for name, positions, side in itertools.product(
        nets, sizes, [*SIDES, *["other build"] * bool(other_build)]
    ):
        pipe, other_end = context.Pipe()
        cases.setdefault(f"step {positions}" + f" {name}" * (name != "default"), {})[side] = pipe
        # A spawned process starts with this one's path.
        with mock.patch.object(sys, "path", [str(other_build)] * (side == "other build") + sys.path):
            context.Process(target=_serve, args=(other_end, side, NETS[name], positions)).start()
        other_end.close()
    for pipes in cases.values():
        for pipe in pipes.values():
            pipe.recv()
    if budget:
        sparsesmith.tune(budget=budget)
    return {title: _time_in_turn(title, pipes) for title, pipes in cases.items()}
