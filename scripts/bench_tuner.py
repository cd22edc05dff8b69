"""Measures the tuner's pace, and how near a short tune comes to a long one. Each starts from an empty cache.

python scripts/bench_tuner.py build/sparsesmith --problem '--preset halfka-128 --op double-transformer' 10 60
"""

import argparse
import json
import os
import shlex
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any


def json_of(*command: str) -> Any:
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["results"]


def tune(program: str, problem: list[str], budget: str, db: Path) -> list[str]:
    """Prints the pace, and gives each pass's winner."""
    start, first_trial = time.perf_counter(), float("nan")
    command = [program, "tune", *problem, "--budget", budget, "--db", str(db)]
    # NVRTC keeps what it compiles in the driver's cache, which would speed up every tune but the first.
    environment = os.environ | {"CUDA_CACHE_PATH": str(db.with_suffix(".nvrtc"))}
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        for line in process.stderr or ():
            if " trial 1 " in line and not first_trial > 0:
                first_trial = time.perf_counter() - start
    if process.returncode != 0:
        raise SystemExit(f"{shlex.join(command)} exited with {process.returncode}")
    seconds = time.perf_counter() - start
    results = json_of(program, "report", "--format", "json", "--db", str(db))
    trials = " + ".join(str(len(result["trials"])) for result in results)
    print(
        f"  {budget} s: first trial at {first_trial:.2f} s, {trials} trials, done in {seconds:.1f} s",
        flush=True,
    )
    return [result["winner"]["config"] for result in results]


def compare(program: str, problem: list[str], budgets: list[str], folder: Path) -> None:
    """The winners of all the budgets are timed side by side with the default."""
    winners = {budget: tune(program, problem, budget, folder / f"{budget}.db") for budget in budgets}
    if len(budgets) < 2:
        return
    flags = [f"--config={config}" for configs in winners.values() for config in configs]
    passes = json_of(program, "bench", *problem, *flags, "--json", "--db", str(folder / f"{budgets[0]}.db"))
    print(f"  default: {sum(one['default']['time_us'] for one in passes):.1f} us")
    for budget, configs in winners.items():
        times = [
            next(timed["time_us"] for timed in one["configs"] if timed["config"] == config)
            for one, config in zip(passes, configs, strict=True)
        ]
        print(f"  {budget} s: {' + '.join(f'{t:.1f}' for t in times)} = {sum(times):.1f} us", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program")
    parser.add_argument("budgets", nargs="+", metavar="SECONDS")
    parser.add_argument("--problem", action="append", required=True, help="flags that name one problem")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the caches here")
    args = parser.parse_intermixed_args()
    for problem in args.problem:
        print(problem)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(tempfile.mkdtemp(dir=args.keep)) if args.keep else Path(scratch)
            compare(args.program, shlex.split(problem), args.budgets, folder)


if __name__ == "__main__":
    main()
