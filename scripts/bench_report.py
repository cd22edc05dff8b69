"""Times each report format on 100,000 trials, made by repeating those in a copy of a cache.

python scripts/bench_report.py PROGRAM CACHE
"""

import argparse
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

TRIALS = 100_000


def inflate(path: Path) -> None:
    connection = sqlite3.connect(path)
    connection.execute("DELETE FROM trials WHERE run NOT IN (SELECT run FROM winners)")
    columns = ", ".join(row[1] for row in connection.execute("PRAGMA table_info(trials)") if row[1] != "id")
    while 0 < (count := connection.execute("SELECT count(*) FROM trials").fetchone()[0]) < TRIALS:
        connection.execute(
            f"INSERT INTO trials ({columns}) SELECT {columns} FROM trials LIMIT {TRIALS - count}"
        )
    connection.execute("UPDATE trials SET time_us = time_us * (1 + abs(random() % 1000) / 500.0)")
    connection.commit()
    connection.close()
    if count == 0:
        raise SystemExit("the cache has no winner")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("cache")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cache, output = Path(shutil.copy(args.cache, folder)), Path(folder, "report")
        inflate(cache)
        for name in ("text", "md", "html", "csv", "json", "t4"):
            start = time.perf_counter()
            process = subprocess.Popen(
                [args.program, "report", "--db", cache, "--format", name, "-o", output]
            )
            _, status, usage = os.wait4(process.pid, 0)
            if status != 0:
                raise SystemExit(f"the {name} report failed")
            print(
                f"{name:5} {time.perf_counter() - start:5.2f} s, {usage.ru_maxrss / 1024:4.0f} MB of memory, "
                f"{output.stat().st_size / 2**20:6.2f} MB written"
            )


if __name__ == "__main__":
    main()
