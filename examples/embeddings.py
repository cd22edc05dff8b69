"""Trains a small recommender on made-up baskets, and then serves its table. Runs on a GPU or the CPU."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import sparsesmith.torch as sst

ITEMS, WIDTH, BASKET, BATCH, STEPS = 20_000, 32, 8, 512, 200


def baskets(count: int, device: str) -> Tensor:
    """A few items are in most baskets."""
    return (ITEMS ** torch.rand(count, BASKET, device=device)).long() - 1


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    worth = torch.randn(ITEMS, device=device)
    items = sst.EmbeddingBag(ITEMS, WIDTH, mode="sum", sparse=True, device=device)
    nn.init.zeros_(items.weight)
    optimizer = torch.optim.SparseAdam(items.parameters(), lr=0.05)
    for step in range(STEPS + 1):
        batch = baskets(BATCH, device)
        loss = nn.functional.mse_loss(items(batch).mean(1), worth[batch].sum(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step} loss {loss.item():.4f}")

    batch = baskets(BATCH, device)
    prepared = sst.PreparedTable(items.weight, batch, mode="sum")
    print(f"prepared: {prepared.choice.config}")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "items.npy")
        np.save(file, items.weight.detach().cpu().numpy())
        tiered = sst.TieredTable(file, items.weight.nbytes // 8, baskets(20 * BATCH, device), mode="sum")
    torch.testing.assert_close(tiered(batch), prepared(batch))
    print(f"with {tiered.statistics().device_rows} rows on the device, the hit rate is {tiered.hit_rate:.0%}")


if __name__ == "__main__":
    main()
