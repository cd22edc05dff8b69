"""Trains a small NNUE-style net on made-up positions. Runs alone or under torchrun, on a GPU or the CPU.

python examples/train.py --steps 200
torchrun --nproc-per-node 2 examples/train.py
"""

import argparse
import os

import torch
from torch import Tensor, nn

import sparsesmith.torch as sst

INPUTS, MAX_ACTIVE, L1, BUCKETS = 768, 32, 128, 8


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(INPUTS, L1 + BUCKETS).uniform_(-0.05, 0.05))
        self.bias = nn.Parameter(torch.full((L1 + BUCKETS,), 0.25))
        self.head = sst.BucketedLinear(L1, 1, BUCKETS)

    def forward(self, us: Tensor, white: Tensor, black: Tensor, bucket: Tensor) -> Tensor:
        l0, white_psqt, black_psqt = sst.double_feature_transform(
            us, 1 - us, white, black, bucket, self.weight, self.bias, 1.0, L1
        )
        score: Tensor = self.head(l0, bucket) + (white_psqt - black_psqt) * (us - 0.5)
        return score


def make_batch(size: int, worth: Tensor) -> tuple[Tensor, ...]:
    """Random pieces, scored by a hidden worth for each. Black sees the same pieces from the other side."""
    pieces = torch.randint(2, MAX_ACTIVE + 1, (size, 1))
    present = torch.arange(MAX_ACTIVE) < pieces
    squares = torch.randint(INPUTS, (size, MAX_ACTIVE), dtype=torch.int32)
    mirrored = INPUTS - 1 - squares
    us = torch.randint(2, (size, 1)).float()
    score = ((worth[squares] - worth[mirrored]) * present).sum(1, keepdim=True) * (2 * us - 1)
    return us, squares.where(present, -1), mirrored.where(present, -1), (pieces[:, 0] - 1) // 4, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()

    gpus = torch.cuda.device_count()
    device = (
        torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % gpus) if gpus else torch.device("cpu")
    )
    torch.manual_seed(0)
    worth = torch.randn(INPUTS) * 0.1
    net: nn.Module = Net().to(device)
    if "RANK" in os.environ:
        torch.distributed.init_process_group(
            "nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo"
        )
        net = nn.parallel.DistributedDataParallel(net)
        torch.manual_seed(1 + torch.distributed.get_rank())
    forward = torch.compile(net) if args.compile else net
    optimizer = sst.optim.AdamW(
        net.parameters(), lr=5e-3, weight_decay=0, max_grad_norm=1.0, clamp=(-1.98, 1.98)
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.5, args.steps)

    @sst.graphed
    def train_step(*batch: Tensor) -> Tensor:
        *inputs, score = batch
        loss = nn.functional.mse_loss(forward(*inputs), score)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    for step in range(args.steps):
        loss = train_step(*(tensor.to(device) for tensor in make_batch(args.batch, worth)))
        schedule.step()
        if step % 50 == 0 or step == args.steps - 1:
            print(f"step {step} loss {loss.item():.5f}")
    sst.check(device)
    for choice in sst.explain():
        print(f"{choice.direction}: {choice.config}: {choice.reason}")
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
