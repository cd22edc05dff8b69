"""Times sparsesmith beside its peers on one GPU, forward plus backward, in one run.

    python scripts/bench_peers.py --data FOLDER --tune 30s
    python scripts/bench_peers.py --tables ten-tables --tables criteo-26 --table-sizes --tune 10s
    python scripts/bench_peers.py --preset recsys-128 --preset text-768 --tune 30s
    python scripts/bench_peers.py --data FOLDER --grid --cliffs --tune 3s
    python scripts/bench_peers.py --nnue-pytorch CHECKOUT --step 16384 --step 65536
    python scripts/bench_peers.py --nnue-pytorch CHECKOUT --train '/data/x.binpack --num-workers 64'
    python scripts/bench_peers.py --nnue-pytorch CHECKOUT --feed
    python scripts/bench_peers.py --engine-nets data.bin
    python scripts/bench_peers.py --nnue-pytorch FORK --preset halfka-1024 --op two-views --op sparse-batch

FOLDER holds threats.npz and halfka.npz, with `white` and `black` indices. docs/benchmarks.md has the method.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

import torch
from peers import (
    cliffs,
    embeddings,
    engine_nets,
    feed,
    forks,
    grid,
    layers,
    same_training,
    small_card,
    step,
    tables,
    timing,
    train_py,
    update,
)
from peers.workloads import PRESETS, load_batches

COMPARISONS = {
    "sparse-linear": layers.sparse_linear,
    "double-transformer": layers.double_transformer,
    "composed-transformer": layers.composed_transformer,
    "two-views": forks.two_views,
    "sparse-batch": forks.sparse_batch,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="real batches; without them the indices follow a Zipf law")
    parser.add_argument(
        "--preset",
        action="append",
        choices=[*PRESETS, *embeddings.PRESETS],
        help="default: all, unless another benchmark is asked for",
    )
    parser.add_argument(
        "--op", action="append", choices=COMPARISONS, help="of the chess presets; default: the first two"
    )
    parser.add_argument("--width", type=int, help="change the chess presets' width")
    parser.add_argument("--positions", type=int, help="change their batch")
    parser.add_argument("--tune", metavar="BUDGET", help="first tune each problem that has no winner")
    parser.add_argument(
        "--nnue-pytorch", type=Path, metavar="CHECKOUT", help="also time this trainer's kernels"
    )
    parser.add_argument(
        "--step", type=int, action="append", default=[], metavar="POSITIONS", help="time its whole step"
    )
    parser.add_argument("--net", action="append", choices=step.NETS, help="of --step (default: default)")
    parser.add_argument(
        "--other-build",
        type=Path,
        metavar="FOLDER",
        help="of --step: also time the sparsesmith package in it",
    )
    parser.add_argument(
        "--train", action="append", default=[], metavar="ARGS", help="time its train.py with these arguments"
    )
    parser.add_argument("--feed", action="store_true", help="time its data loader, alone; this needs no GPU")
    parser.add_argument(
        "--same-training",
        type=Path,
        metavar="BINPACK",
        help="compare its losses with and without the patch; the path starts at the checkout",
    )
    parser.add_argument(
        "--tables", action="append", default=[], choices=tables.WORKLOADS, help="time a recommender's tables"
    )
    parser.add_argument(
        "--table-sizes", action="store_true", help="time sparse=True on a small and a huge table"
    )
    parser.add_argument("--update", action="store_true", help="time AdamW with clipping, and sparse SGD")
    parser.add_argument("--engine-nets", type=Path, metavar="DATA", help="time the nets of examples/train.py")
    parser.add_argument("--grid", action="store_true", help="time a grid of shapes, untuned and with --tune")
    parser.add_argument("--cliffs", action="store_true", help="time inputs that are hard on the kernels")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()
    trains = args.step or args.train or args.same_training
    if (trains or args.feed) and not args.nnue_pytorch:
        parser.error("--step, --train, --feed and --same-training need --nnue-pytorch")
    if args.feed:
        feeds = feed.compare(args.nnue_pytorch)
        print(report := json.dumps(feeds, indent=2))
        if args.json:
            args.json.write_text(report)
        return
    if not torch.cuda.is_available():
        parser.error("there is no GPU, and CPU times say nothing about one")
    if args.grid and set(args.op or ()) - {"sparse-linear"} and not args.nnue_pytorch:
        parser.error("a grid of any operation but sparse-linear needs --nnue-pytorch")
    if args.nnue_pytorch:
        sys.path.insert(0, str(args.nnue_pytorch.resolve()))

    small_card.enter_with_cupy()
    indices = "real" if args.data else "made-up"
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {indices} indices")
    figures: dict[str, object] = {"device": torch.cuda.get_device_name()}
    has_other_work = any(
        (trains, args.update, args.grid, args.cliffs, args.tables, args.table_sizes, args.engine_nets)
    )
    for name in args.preset or ([] if has_other_work else [*PRESETS, *embeddings.PRESETS]):
        if name in embeddings.PRESETS:
            for title, times in embeddings.PRESETS[name](args.tune):
                figures[f"{name} {title}"] = times
                timing.show(f"{name} {title}", times)
            continue
        changes = {key: value for key in ("width", "positions") if (value := getattr(args, key))}
        preset = dataclasses.replace(PRESETS[name], **changes)
        batches = load_batches(preset, args.data)
        for op in args.op or list(COMPARISONS)[:2]:
            if preset.fused or not op.endswith("transformer"):
                times = timing.compare(
                    COMPARISONS[op](preset, batches, args.tune, args.nnue_pytorch is not None)
                )
                figures[f"{name} {op}"] = times
                timing.show(f"{name} {op}", times)
    for op in (args.op or ["sparse-linear"]) if args.grid else ():
        figures[f"grid {op}"] = grid.compare(
            COMPARISONS[op], args.data, args.tune, args.nnue_pytorch is not None
        )
    if args.engine_nets:
        figures.update(engine_nets.compare(args.engine_nets, args.tune))
    if args.cliffs:
        figures["cliffs"] = cliffs.compare()
    for name in args.tables:
        for optimizer, times in tables.compare(name, args.tune):
            figures[f"{name} {optimizer}"] = times
            timing.show(f"{name} {optimizer}", times)
    if args.table_sizes:
        figures["table sizes"] = tables.by_table_size()
    if args.update:
        figures["update"] = times = update.compare(args.tune)
        timing.show("AdamW with clipping", times)
        figures["sparse update"] = times = update.compare_sparse()
        timing.show("SGD on a sparse gradient", times)
    if args.step:
        figures.update(step.compare(args.net or ["default"], args.step, args.tune, args.other_build))
    if args.train:
        figures.update(train_py.compare(args.nnue_pytorch, args.train, args.tune))
    if args.same_training:
        figures["same training"] = same_training.compare(args.nnue_pytorch, args.same_training)
    if args.json:
        args.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
