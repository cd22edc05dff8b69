"""Trains a chess engine's net, and writes it as bullet's quantised.bin. Copy this file, and edit it.

    python examples/train.py data.bin --net simple --validation held-out.bin
    torchrun --nproc-per-node 4 examples/train.py a.binpack b.binpack --net buckets --filter

It needs tqdm and matplotlib. docs/engine-nets.md describes the nets and the file, and maps bullet's settings.
"""

import argparse
import itertools
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import tqdm

import sparsesmith.torch as sst
from sparsesmith.torch.chess import Positions, Quantised

EVAL_SCALE, TABLE_SCALE, HEAD_SCALE = 400, 255, 64
NO_SCORE = 32002
# Each rank of the board has four entries, for files a to d.
KING_BUCKETS = [0, 1, 2, 3, 4, 4, 5, 5, *[6] * 4, *[7] * 4, *[8] * 8, *[9] * 8]
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


class Shape(NamedTuple):
    width: int
    king_buckets: list[int] | None = None
    output_buckets: int = 1
    # A net with hidden layers multiplies each view's halves, where the others square each sum.
    hidden: tuple[int, ...] = ()


NETS = {
    "simple": Shape(128),
    "buckets": Shape(1024, KING_BUCKETS, 8),
    "layers": Shape(1536, KING_BUCKETS, 8, (16, 32)),
}


class Net(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, has_buckets = shape, shape.king_buckets is not None
        self.features = sst.chess.PieceSquare(shape.king_buckets, mirrored=has_buckets)
        # The virtual rows are the factoriser, which all the king buckets share.
        self.table = sst.DoubleFeatureTransformer(
            self.features.num_inputs, shape.width, 768 if has_buckets else 0
        )
        sizes = [shape.width if shape.hidden else 2 * shape.width, *shape.hidden, 1]
        activations = ["squared_clipped_relu"] * len(shape.hidden) + [None]
        self.layers: Any = nn.ModuleList(
            sst.BucketedLinear(*pair, shape.output_buckets, activation=activation)
            for pair, activation in zip(itertools.pairwise(sizes), activations, strict=True)
        )
        fan_ins = [32 if shape.hidden else self.features.num_inputs, *sizes[:-1]]
        for layer, fan_in in zip([self.table, *self.layers], fan_ins, strict=True):
            nn.init.normal_(layer.weight, std=math.sqrt(2 / fan_in))
            nn.init.zeros_(layer.bias)

    def evaluate(self, batch: Positions) -> Tensor:
        """Gives the side to move's score, in units of EVAL_SCALE."""
        (white, black), count = self.features(batch.boards), self.shape.output_buckets
        bucket = (batch.piece_count - 2) // math.ceil(32 / count) if count > 1 else None
        if not self.shape.hidden:
            return self.table.joined(
                batch.white_to_move, white, black, "squared_clipped_relu", self.layers[0], bucket
            ).flatten()
        x = self.table.joined(batch.white_to_move, white, black, "pairwise")
        groups = sst.group_buckets(torch.zeros_like(batch.piece_count) if bucket is None else bucket, count)
        for layer in self.layers:
            x = layer(x, groups)
        return x.flatten()

    def forward(self, batch: Positions, wdl: Tensor) -> Tensor:
        """Gives the loss. `wdl` is the game result's share of the target, and the score has the rest."""
        share = wdl.where(batch.score.abs() != NO_SCORE, 1)
        target = torch.lerp(torch.sigmoid(batch.score / EVAL_SCALE), (batch.result + 1) / 2, share)
        return nn.functional.mse_loss(torch.sigmoid(self.evaluate(batch)), target)

    def for_engine(self) -> dict[str, Tensor | Quantised]:
        saved: dict[str, Tensor | Quantised] = {
            "l0w": Quantised(self.table.merged_weight(), TABLE_SCALE),
            "l0b": Quantised(self.table.bias, TABLE_SCALE),
        }
        for number, layer in enumerate(self.layers, 1):
            saved |= {f"l{number}w": layer.weight, f"l{number}b": layer.bias}
        first = self.layers[0]
        saved["l1w"] = Quantised(first.weight, HEAD_SCALE, torch.int8 if self.shape.hidden else torch.int16)
        if not self.shape.hidden:
            saved["l1b"] = Quantised(first.bias, TABLE_SCALE * HEAD_SCALE)
        return saved


def make_optimizer(net: Net) -> sst.optim.AdamW:
    """A row and its factoriser are added up in the saved net, so each gets half the range."""
    halved = [] if net.table.virtual_weight is None else [net.table.weight, net.table.virtual_weight]
    others = [weight for weight in net.parameters() if all(weight is not own for own in halved)]
    groups: list[dict[str, Any]] = [{"params": others}, {"params": halved, "clamp": (-0.99, 0.99)}]
    return sst.optim.AdamW(groups, weight_decay=0.01, bias_correction=False, clamp=(-1.98, 1.98))


def schedule(args: argparse.Namespace, superbatch: int) -> tuple[float, float]:
    """Gives the learning rate, which falls along a cosine, and `wdl`. Superbatches count from 1."""
    left = (1 + math.cos(math.pi * superbatch / args.superbatches)) / 2 if args.superbatches > 1 else 1
    done = (superbatch - 1) / max(args.superbatches - 1, 1)
    final_wdl = args.wdl if args.final_wdl is None else args.final_wdl
    return args.final_lr + (args.lr - args.final_lr) * left, args.wdl + (final_wdl - args.wdl) * done


def make_step(net: Net, optimizer: sst.optim.AdamW, on_gpu: bool) -> Callable[[Positions, Tensor], Tensor]:
    """One GPU replays the whole step as a CUDA graph. Under DDP, forward and backward are a graph each."""
    if on_gpu and RANKS > 1:
        net.forward = sst.graphed_passes(net.forward)  # type: ignore[method-assign]
    loss_of = nn.parallel.DistributedDataParallel(net) if RANKS > 1 else net

    def step(batch: Positions, wdl: Tensor) -> Tensor:
        loss: Tensor = loss_of(batch, wdl)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return sst.graphed(step) if on_gpu and RANKS == 1 else step


@torch.no_grad()
def validate(net: Net, batches: list[Positions], wdl: Tensor) -> float:
    sizes = [len(batch.score) for batch in batches]
    return sum(net(batch, wdl).item() * size for batch, size in zip(batches, sizes, strict=True)) / sum(sizes)


def plot(history: list[dict[str, float]], path: Path) -> None:
    axes = (figure := Figure(layout="constrained")).subplots()
    for name in ("training", "validation"):
        if points := [(number, losses[name]) for number, losses in enumerate(history, 1) if name in losses]:
            axes.plot(*zip(*points, strict=True), marker=".", label=name)
    axes.set(xlabel="superbatch", ylabel="loss")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
    figure.savefig(path)


def of_all_ranks(value: Any) -> list[Any]:
    values = [value] * RANKS
    if RANKS > 1:
        dist.all_gather_object(values, value)
    return values


def train(args: argparse.Namespace, device: torch.device) -> None:
    filters = sst.chess.Filters() if args.filter else None
    reader = sst.chess.Reader(
        args.data, args.batch_size // RANKS, filters, seed=args.seed, rank=RANK, ranks=RANKS, device=device
    )
    held_out = []
    if args.validation:
        source = sst.chess.Reader(args.validation, args.batch_size, filters, cycle=False, device=device)
        held_out = [*itertools.islice(source, args.validation_batches)]
        del source
    torch.manual_seed(args.seed)
    torch.use_deterministic_algorithms(args.deterministic)
    net = Net(NETS[args.net]).to(device)
    optimizer, wdl, history = make_optimizer(net), torch.zeros((), device=device), []

    checkpoint, net_file = args.out / "checkpoint.pt", args.out / "quantised.bin"
    fixed = ("net", "batch_size", "batches", "lr", "final_lr", "wdl", "final_wdl", "filter", "seed")
    settings = {f"--{name.replace('_', '-')}": getattr(args, name) for name in fixed} | {
        "the number of ranks": RANKS
    }
    if args.resume:
        saved = torch.load(checkpoint, map_location=device)
        for name, value in saved["settings"].items():
            if settings[name] != value:
                raise ValueError(f"{name} is {settings[name]}, but was {value} for {checkpoint}")
        net.load_state_dict(saved["net"])
        optimizer.load_state_dict(saved["optimizer"])
        reader.load_state_dict(saved["readers"][RANK])
        history = saved["history"]
        if RANK == 0:
            sst.chess.save_net(net_file, net.for_engine())
    elif checkpoint.exists() or net_file.exists():
        raise ValueError(f"{args.out} already holds a net; pass --resume, or another --out")
    args.out.mkdir(parents=True, exist_ok=True)

    step = make_step(net, optimizer, device.type == "cuda")
    for superbatch in range(len(history) + 1, args.superbatches + 1):
        rate, blend = schedule(args, superbatch)
        wdl.fill_(blend)
        for group in optimizer.param_groups:
            group["lr"] = rate
        total, title = 0.0, f"superbatch {superbatch}/{args.superbatches}"
        with tqdm(
            desc=title,
            total=args.batches * args.batch_size,
            unit=" positions",
            unit_scale=True,
            leave=False,
            disable=RANK > 0 or None,
        ) as bar:
            # Reading a loss waits for the GPU, so many are read at once.
            for first in range(0, args.batches, 128):
                losses = torch.stack([step(next(reader), wdl) for _ in range(min(128, args.batches - first))])
                total += losses.sum().item()
                bar.update(len(losses) * args.batch_size)
        history.append({"training": sum(of_all_ranks(total)) / RANKS / args.batches})
        readers = of_all_ranks(reader.state_dict())
        if not math.isfinite(history[-1]["training"]):
            raise ValueError(f"the loss of {title} is not finite, so that superbatch is not saved")
        if RANK > 0:
            continue
        if held_out:
            history[-1]["validation"] = validate(net, held_out, wdl)
        state = {"settings": settings, "net": net.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save({**state, "readers": readers, "history": history}, checkpoint.with_suffix(".partial"))
        checkpoint.with_suffix(".partial").replace(checkpoint)
        sst.chess.save_net(net_file, net.for_engine())
        plot(history, args.out / "loss.png")
        print(
            f"{title}:",
            ", ".join(f"{name} loss {loss:.6f}" for name, loss in history[-1].items()),
            flush=True,
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("data", nargs="+", help="binpack, .bin, bulletformat or viriformat files")
    add("--net", choices=NETS, default="simple")
    add("--out", type=Path, help="the folder for the net, the checkpoint and the plot (default: nets/NET)")
    add("--resume", action="store_true", help="go on from the checkpoint there")
    add("--filter", action="store_true", help="skip positions as nnue-pytorch does, for data of whole games")
    add("--validation", nargs="+", metavar="FILE", help="held-out positions")
    add("--validation-batches", type=int, default=64)
    add("--batch-size", type=int, default=16384, help="positions, for all GPUs together")
    add("--batches", type=int, default=6104, help="in a superbatch")
    add("--superbatches", type=int, default=40)
    add("--lr", type=float, default=1e-3)
    add("--final-lr", type=float, default=1e-3 * 0.3**5)
    add("--wdl", type=float, default=0.75, help="the game result's share of the target")
    add("--final-wdl", type=float, help="let that share change linearly to this")
    add("--seed", type=int, default=0)
    add("--deterministic", action="store_true", help="make a GPU's gradients the same bits in every run")
    args = parser.parse_args()
    if min(args.batch_size, args.batches, args.superbatches, args.validation_batches) < 1:
        parser.error("--batch-size, --batches, --superbatches and --validation-batches must be 1 or more")
    if not all(0 <= value <= 1 for value in (args.lr, args.final_lr, args.wdl, args.final_wdl or 0)):
        parser.error("--lr, --final-lr, --wdl and --final-wdl must be from 0 to 1")
    if args.batch_size % RANKS:
        parser.error(f"--batch-size must be a multiple of the {RANKS} ranks")
    args.out = (args.out or Path("nets", args.net)).expanduser()
    return args


def main() -> None:
    args, gpus = parse_arguments(), torch.cuda.device_count()
    device = (
        torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % gpus) if gpus else torch.device("cpu")
    )
    if gpus:
        torch.cuda.set_device(device)
    if RANKS > 1:
        dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    try:
        train(args, device)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if RANKS > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
