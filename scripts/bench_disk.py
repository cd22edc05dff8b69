"""Times a table of eight times its two budgets, beside indexing a NumPy memory map and uploading the rows.

    python scripts/bench_disk.py FOLDER [--bags 65536] [--cold]

The table and the indices are those of recsys-128. The file, of 512 MB, is made in FOLDER.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from peers.embeddings import zipf_batches
from torch import Tensor

import sparsesmith.torch as sst

ROWS, WIDTH, BAG, BATCHES = 1_000_000, 128, 32, 5
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def drop_from_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def compare(path: Path, bags: int, is_cold: bool) -> None:
    ranking, batches = zipf_batches(8 + BATCHES, (bags, BAG), ROWS, 1.05, "cpu").tensor_split([8])
    ranking, budget = ranking.to(DEVICE), path.stat().st_size // 16
    # A first table loads the kernels and starts the threads, which no budget covers.
    sst.TieredTable(path, 0, device=DEVICE, host_budget_bytes=0, mode="sum")(batches[0].to(DEVICE))
    before = resident_megabytes()
    table = sst.TieredTable(path, budget, ranking, host_budget_bytes=budget, mode="sum")
    for batch in batches:
        table(batch.to(DEVICE))
    growth = resident_megabytes() - before
    print(f"The budgets are {budget / 1e6:.0f} MB each; the process has grown by {growth:.0f} MB.")
    print(table.statistics())

    def every_row(batch: Tensor) -> Tensor:
        return torch.from_numpy(np.load(path, mmap_mode="r")[batch.numpy()]).to(DEVICE).sum(1)

    def distinct_rows(batch: Tensor) -> Tensor:
        rows, numbers = batch.to(DEVICE).unique(return_inverse=True)
        weight = torch.from_numpy(np.load(path, mmap_mode="r")[rows.cpu().numpy()]).to(DEVICE)
        return torch.nn.functional.embedding_bag(numbers, weight, mode="sum")

    lookups: dict[str, Callable[[Tensor], Tensor]] = {
        "sparsesmith": lambda batch: table(batch.to(DEVICE)),
        "NumPy": every_row,
        "NumPy, distinct rows only": distinct_rows,
    }
    seconds: dict[str, list[float]] = {name: [] for name in lookups}
    for batch in batches:
        results = []
        for name, lookup in lookups.items():
            if is_cold:
                drop_from_page_cache(path)
            start = time.perf_counter()
            results.append(lookup(batch))
            results[-1][0, 0].item()
            seconds[name].append(time.perf_counter() - start)
            torch.testing.assert_close(results[-1], results[0], rtol=0, atol=1e-4)
    for name, times in seconds.items():
        print(f"{name:28} {1000 * statistics.median(times):8.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--bags", type=int, default=65536)
    parser.add_argument(
        "--cold", action="store_true", help="drop the file from the page cache before each batch"
    )
    args = parser.parse_args()
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "There is no GPU, so the device is the CPU.")
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        np.save(path := Path(folder, "table.npy"), torch.randn(ROWS, WIDTH).numpy())
        compare(path, args.bags, args.cold)


if __name__ == "__main__":
    main()
