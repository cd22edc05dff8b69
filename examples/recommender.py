"""Trains a small DLRM-style click model on made-up data. Runs on a GPU or the CPU.

Its tables are one collection under a TableOptimizer. PyTorch's Adam has the dense layers.
"""

import argparse

import torch
from torch import Tensor, nn

import sparsesmith.torch as sst

ROWS, WIDTH, NUMBERS, BATCH = (3, 24, 600, 5_000, 40_000, 200_000), 16, 4, 512


class ClickModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = sst.EmbeddingBagCollection([(rows, WIDTH) for rows in ROWS], "mean")
        for weight in self.tables.weights:
            nn.init.normal_(weight, std=0.05)
        self.bottom = nn.Sequential(nn.Linear(NUMBERS, 32), nn.ReLU(), nn.Linear(32, WIDTH))
        self.top = nn.Sequential(nn.Linear(WIDTH + (len(ROWS) + 1) ** 2, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, numbers: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
        dense = self.bottom(numbers)
        vectors = torch.cat([dense, self.tables(indices, offsets)], 1).unflatten(1, (-1, WIDTH))
        interactions = (vectors @ vectors.mT).flatten(1)
        logits: Tensor = self.top(torch.cat([dense, interactions], 1))
        return logits[:, 0]


def clicks(appeals: list[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each sample has a bag of two for each table, and a few rows are in most bags."""
    bags = [(rows ** torch.rand(BATCH, 2)).long() - 1 for rows in ROWS]
    numbers = torch.randn(BATCH, NUMBERS)
    logits = numbers[:, 0] + sum(appeal[bag].sum(1) for appeal, bag in zip(appeals, bags, strict=True))
    indices = torch.cat(bags).flatten()
    return numbers, indices, torch.arange(0, len(indices) + 1, 2), torch.bernoulli(logits.sigmoid())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    appeals = [torch.randn(rows) for rows in ROWS]
    model = ClickModel().to(device)
    sparse = sst.optim.TableOptimizer(model.tables, "rowwise_adagrad", lr=0.1)
    dense = torch.optim.Adam([*model.bottom.parameters(), *model.top.parameters()], lr=0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(sparse, 1, 0, steps + 1)
    for step in range(steps + 1):
        *inputs, clicked = (tensor.to(device) for tensor in clicks(appeals))
        loss = nn.functional.binary_cross_entropy_with_logits(model(*inputs), clicked)
        model.zero_grad()
        loss.backward()
        sparse.step()
        dense.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
