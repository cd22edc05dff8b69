"""Shows that winners tuned at some batches slow no other batch down.

It tunes each problem at the given batches into an empty cache. Then, by default at both ends of every bucket,
it times what a launch would run beside the built-in default. With --forced, it instead makes each winner run
at multiples of its batch, which shows how far a winner could stand in.

python scripts/bench_batches.py PROGRAM --problem '--preset halfka-128 --op sparse-linear'
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

SMALLEST_BUCKET = 64


def batches_up_to(largest: int) -> list[int]:
    batches, bucket = [1], SMALLEST_BUCKET
    while bucket < largest:
        batches += [bucket, bucket + 1]
        bucket *= 2
    return [*batches, largest]


def bench(program: str, flags: list[str], batch: int) -> Any:
    printed = subprocess.check_output([program, "bench", "--json", "--batch", str(batch), *flags])
    return json.loads(printed)["results"]


def over_default(passes: Any, chosen: list[Any]) -> float:
    """A pass that runs the default is timed once, so that noise does not show as a difference."""
    defaults = [one["default"] for one in passes]
    change = sum(
        timed["time_us"] - default["time_us"]
        for timed, default in zip(chosen, defaults, strict=True)
        if timed["config"] != default["config"]
    )
    return float(1 + change / sum(default["time_us"] for default in defaults))


def show_launches(program: str, flags: list[str], batches: list[int]) -> None:
    worst = 0.0
    for batch in batches:
        passes = bench(program, flags, batch)
        routes = "+".join(one["route"] for one in passes)
        ratio = over_default(passes, [one["winner"] for one in passes])
        worst = max(worst, ratio)
        print(f"  {batch:7} {routes:28} {ratio:6.3f} of the default's time")
    print(f"  worst: {worst:.3f}", flush=True)


def show_forced(program: str, flags: list[str], tuned_at: int, factors: list[float]) -> None:
    own = bench(program, flags, tuned_at)
    configs = [f"--config={one['winner']['config']}" for one in own]
    for batch in (round(tuned_at * factor) for factor in factors):
        try:
            passes = bench(program, [*flags, *configs], batch)
        except subprocess.CalledProcessError:
            continue  # The program has said why, as when a config is not legal at this batch.
        ratio = over_default(passes, [one["configs"][0] for one in passes])
        is_same = all(
            a["default"]["config"] == b["default"]["config"] for a, b in zip(own, passes, strict=True)
        )
        remark = "the same default" if is_same else "another default"
        print(f"  {tuned_at:7} at {batch:7} {remark:18} {ratio:6.3f} of the default's time", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--problem", action="append", required=True, help="flags that name one problem")
    parser.add_argument("--tuned-at", type=int, nargs="+", default=[64, 65536])
    parser.add_argument("--batches", type=int, nargs="+", default=batches_up_to(131072))
    parser.add_argument("--forced", type=float, nargs="+", metavar="FACTOR")
    parser.add_argument("--budget", default="8s")
    args = parser.parse_args()
    for problem in args.problem:
        with tempfile.TemporaryDirectory() as folder:
            flags = [*problem.split(), "--db", str(Path(folder, "tuning.db"))]
            for batch in args.tuned_at:
                tune = [args.program, "tune", "--batch", str(batch), "--budget", args.budget, *flags]
                subprocess.run(tune, check=True, capture_output=True)
            print(problem)
            if args.forced:
                for batch in args.tuned_at:
                    show_forced(args.program, flags, batch, args.forced)
            else:
                show_launches(args.program, flags, args.batches)


if __name__ == "__main__":
    main()
