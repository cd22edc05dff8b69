"""nnue-pytorch's whole compiled training step, with its own kernels and with sparsesmith's."""

import dataclasses
import importlib
import multiprocessing
import statistics
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import sparsesmith
import sparsesmith.torch as sst

from .workloads import PRESETS, load_batches

ROUNDS, STEPS = 9, 12


def _training_batches(positions: int, data: Path | None) -> list[tuple[Tensor, ...]]:
    batches: list[tuple[Tensor, ...]] = []
    for white, black in load_batches(dataclasses.replace(PRESETS["threats-1024"], positions=positions), data):
        us = torch.randint(2, (positions, 1), device="cuda").float()
        outcome, score = (
            torch.randint(3, (positions, 1), device="cuda") / 2,
            torch.randn(positions, 1, device="cuda") * 300,
        )
        batches.append(
            (us, 1 - us, white, black, outcome, score, torch.randint(2, 33, (positions,), device="cuda"))
        )
    return batches


class _Trainer:
    """The default net, set up and stepped as train.py does it, with the batches already on the GPU."""

    def __init__(self) -> None:
        package = importlib.import_module("model")
        self.net = package.NNUE(
            config=package.NNUELightningConfig(), max_epoch=800, num_batches_per_epoch=6000
        ).cuda()
        self.plain_model = self.net.model
        self.net.model = torch.compile(self.plain_model)
        optimizer = self.net.configure_optimizers()
        while isinstance(optimizer, tuple | list):
            optimizer = optimizer[0]
        self.optimizer = optimizer
        self.net.train()
        self.net.on_train_epoch_start()
        self.steps = 0

    def milliseconds_a_step(self, batches: list[tuple[Tensor, ...]], steps: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            batch = batches[self.steps % len(batches)]
            self.net.on_train_batch_start(batch, self.steps)
            loss = self.net.train_step(batch, 0, self.steps)["loss"]
            self.optimizer.zero_grad(set_to_none=True)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.net.parameters(), 2.0)
            self.optimizer.step()
            loss.item()
            self.plain_model.clip_weights(include_input=False)
            self.steps += 1
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1000 / steps


def _serve(pipe: Connection, patched: bool, positions: int, data: Path | None) -> None:
    """Answers each request for a number of steps with their time, and None with its other figures."""
    if patched:
        sst.patch_nnue_pytorch()
    torch._dynamo.config.cache_size_limit = 64
    batches = _training_batches(positions, data)
    trainer = _Trainer()
    while steps := pipe.recv():
        sparsesmith.reload()
        torch.cuda.reset_peak_memory_stats()
        trainer.milliseconds_a_step(batches, 1)
        pipe.send(trainer.milliseconds_a_step(batches, steps))
    pipe.send(
        {
            "peak_mb": torch.cuda.max_memory_allocated() / 2**20,
            "graph_breaks": sum(torch._dynamo.utils.counters["graph_break"].values()),
            "untuned": sum(choice.route != "winner" for choice in sst.explain()),
        }
    )


def compare(positions: int, data: Path | None, budget: str | None) -> dict[str, dict[str, float]]:
    """The patch is for a whole process, so each side has its own. They take turns on the GPU."""
    context = multiprocessing.get_context("spawn")
    pipes: dict[str, Connection] = {}
    for name in ("nnue-pytorch", "sparsesmith"):
        pipes[name], other_end = context.Pipe()
        context.Process(target=_serve, args=(other_end, name == "sparsesmith", positions, data)).start()
        other_end.close()
        pipes[name].send(STEPS)
    for pipe in pipes.values():
        pipe.recv()
    if budget:
        sparsesmith.tune(budget=budget)

    def ask(name: str, request: int | None) -> Any:
        pipes[name].send(request)
        return pipes[name].recv()

    rounds = [{name: ask(name, STEPS) for name in pipes} for _ in range(ROUNDS)]
    figures = {
        name: {"step_ms": statistics.median(one[name] for one in rounds), **ask(name, None)} for name in pipes
    }
    print(f"whole step, {positions} positions")
    for name, own in figures.items():
        print(
            f"  {name:14} {own['step_ms']:6.2f} ms "
            f"{own['step_ms'] / figures['sparsesmith']['step_ms']:5.2f}x  "
            f"peak {own['peak_mb']:.0f} MB, {own['graph_breaks']} graph breaks, {own['untuned']} untuned",
            flush=True,
        )
    return figures
