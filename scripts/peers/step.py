"""nnue-pytorch's own training loop, with its callbacks, unpatched and patched. The batches are on the GPU."""

import dataclasses
import importlib
import itertools
import multiprocessing
import statistics
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import sparsesmith
import sparsesmith.torch as sst

from .workloads import PRESETS, load_batches

ROUNDS, STEPS = 9, 60
# The first steps of an epoch are not timed, since they may compile or capture.
UNTIMED_STEPS = 5
SIDES = ("nnue-pytorch", "sparsesmith")


@dataclasses.dataclass(frozen=True)
class Net:
    preset: str
    features: str | None = None
    sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    factorized_weight_decay: float = 0.0


NETS = {
    "default": Net("threats-1024"),
    "recipe": Net("threats-1024", factorized_weight_decay=0.001),
    "halfka-128": Net("halfka-128", "HalfKAv2_hm^", {"L1": 128, "L2": 16}),
}


def training_batches(net: Net, positions: int, data: Path | None) -> list[tuple[Tensor, ...]]:
    """The scores come from a hidden worth for each feature, so that there is something to learn."""
    preset = dataclasses.replace(PRESETS[net.preset], positions=positions)
    worth = torch.randn(preset.inputs + 1, device="cuda") * 30
    batches: list[tuple[Tensor, ...]] = []
    for white, black in load_batches(preset, data):
        us = torch.randint(2, (positions, 1), device="cuda").float()
        score = (worth[white] * (white >= 0) - worth[black] * (black >= 0)).sum(1, keepdim=True) * (
            2 * us - 1
        )
        pieces = torch.randint(2, 33, (positions,), device="cuda")
        batches.append((us, 1 - us, white, black, (score.sign() + 1) / 2, score, pieces))
    return batches


def make_trainer(net: Net) -> Any:
    """It is set up as train.py does it, with schedules for the learning rate and for lambda."""
    package, engine, callbacks = map(
        importlib.import_module, ("model", "trainer.engine", "trainer.callbacks")
    )
    config = package.NNUELightningConfig()
    config.features = net.features or config.features
    vars(config.model_config).update(net.sizes)
    vars(config.loss_params.lambda_config).update(start_lambda=1.0, end_lambda=0.75)
    config.optimizer_config.factorized_weight_decay = net.factorized_weight_decay
    config.optimizer_config.one_cycle_steps = (ROUNDS + 1) * STEPS
    model = package.NNUE(config=config, max_epoch=ROUNDS + 1, num_batches_per_epoch=STEPS)
    torch._dynamo.config.cache_size_limit = 64
    model.model = torch.compile(model.model)
    (optimizer,), schedulers = model.configure_optimizers()
    return engine.SimpleTrainer(
        model=model,
        optimizer=optimizer,
        schedulers=schedulers,
        max_epochs=ROUNDS + 1,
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


def milliseconds_a_step(trainer: Any, batches: Sequence[tuple[Tensor, ...]], steps: int) -> float:
    """Runs one epoch."""
    times = []

    def loader() -> Iterator[tuple[Tensor, ...]]:
        for step in range(steps + 1):
            if step in (UNTIMED_STEPS, steps):
                torch.cuda.synchronize()
                times.append(time.perf_counter())
            if step < steps:
                yield batches[step % len(batches)]

    trainer._train_epoch(loader())
    return (times[1] - times[0]) * 1000 / (steps - UNTIMED_STEPS)


def _serve(pipe: Connection, side: str, net: Net, positions: int, data: Path | None) -> None:
    """It warms up at once. Then it answers True with an epoch's time, and False with its other figures."""
    if side == "sparsesmith":
        sst.patch_nnue_pytorch()
    torch.manual_seed(0)
    batches, trainer = training_batches(net, positions, data), make_trainer(net)
    pipe.send(milliseconds_a_step(trainer, batches, 2 * UNTIMED_STEPS))
    pipe.recv()
    sparsesmith.reload()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    while pipe.recv():
        pipe.send(milliseconds_a_step(trainer, batches, STEPS))
    pipe.send(
        {
            "loss": trainer.callback_metrics["train_loss_epoch"],
            "peak_mb": torch.cuda.max_memory_reserved() / 2**20,
            "graph_breaks": sum(torch._dynamo.utils.counters["graph_break"].values()),
            "untuned": sum(choice.route != "winner" for choice in sst.explain()),
        }
    )


def _time_in_turn(title: str, pipes: dict[str, Connection]) -> dict[str, dict[str, float]]:
    def ask(side: str, request: bool) -> Any:
        pipes[side].send(request)
        return pipes[side].recv()

    for pipe in pipes.values():
        pipe.send(None)
    rounds = [{side: ask(side, True) for side in SIDES} for _ in range(ROUNDS)]
    figures = {
        side: {"step_ms": statistics.median(one[side] for one in rounds), **ask(side, False)}
        for side in SIDES
    }
    print(title)
    for side, own in figures.items():
        ratio = own["step_ms"] / figures["sparsesmith"]["step_ms"]
        print(
            f"  {side:14} {own['step_ms']:6.2f} ms {ratio:5.2f}x  "
            f"loss {own['loss']:.6f}, peak {own['peak_mb']:.0f} MB, {own['graph_breaks']} graph breaks, "
            f"{own['untuned']} untuned",
            flush=True,
        )
    return figures


def compare(
    nets: Sequence[str], sizes: Sequence[int], data: Path | None, budget: str | None
) -> dict[str, object]:
    """The patch is for a whole process, so each side has its own. All of them compile together."""
    context = multiprocessing.get_context("spawn")
    cases: dict[str, dict[str, Connection]] = {}
    for name, positions, side in itertools.product(nets, sizes, SIDES):
        pipe, other_end = context.Pipe()
        cases.setdefault(f"step {positions}" + f" {name}" * (name != "default"), {})[side] = pipe
        context.Process(target=_serve, args=(other_end, side, NETS[name], positions, data)).start()
        other_end.close()
    for pipes in cases.values():
        for pipe in pipes.values():
            pipe.recv()
    if budget:
        sparsesmith.tune(budget=budget)
    return {title: _time_in_turn(title, pipes) for title, pipes in cases.items()}
