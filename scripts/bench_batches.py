"""Shows that winners tuned at some batches slow no other batch down.

It tunes each problem at the given batches into an empty cache. Then, by default at both ends of every bucket,
it times what a launch would run beside the built-in default.

python scripts/bench_batches.py PROGRAM --problem '--preset halfka-128 --op sparse-linear'
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

SMALLEST_BUCKET = 64


def batches_up_to(largest: int) -> list[int]:
    batches, bucket = [1], SMALLEST_BUCKET
    while bucket < largest:
        batches += [bucket, bucket + 1]
        bucket *= 2
    return [*batches, largest]


def bench(program: str, flags: list[str], batch: int) -> tuple[str, float, float]:
    """Gives the routes, and the microseconds that the launch and the default take for all passes."""
    printed = subprocess.check_output([program, "bench", "--json", "--batch", str(batch), *flags])
    passes = json.loads(printed)["results"]
    # A pass that runs the default is timed once, so that noise does not show as a difference.
    differing = [one for one in passes if one["winner"]["config"] != one["default"]["config"]]
    default = sum(one["default"]["time_us"] for one in passes)
    change = sum(one["winner"]["time_us"] - one["default"]["time_us"] for one in differing)
    return "+".join(one["route"] for one in passes), default + change, default


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--problem", action="append", required=True, help="flags that name one problem")
    parser.add_argument("--tuned-at", type=int, nargs="+", default=[64, 65536])
    parser.add_argument("--batches", type=int, nargs="+", default=batches_up_to(131072))
    parser.add_argument("--budget", default="8s")
    args = parser.parse_args()
    for problem in args.problem:
        with tempfile.TemporaryDirectory() as folder:
            flags = [*problem.split(), "--db", str(Path(folder, "tuning.db"))]
            for batch in args.tuned_at:
                tune = [args.program, "tune", "--batch", str(batch), "--budget", args.budget, *flags]
                subprocess.run(tune, check=True, capture_output=True)
            print(problem)
            worst = 0.0
            for batch in args.batches:
                routes, launched, default = bench(args.program, flags, batch)
                worst = max(worst, launched / default)
                print(
                    f"  {batch:7} {routes:28} {launched:9.1f} us {launched / default:6.3f} of the default's"
                )
            print(f"  worst: {worst:.3f}", flush=True)


if __name__ == "__main__":
    main()
