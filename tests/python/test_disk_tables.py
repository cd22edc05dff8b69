import os
import random
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import lookups
import numpy as np
import pytest
import torch

import sparsesmith
import sparsesmith.torch as sst

# A kept row of 16 floats takes 64 bytes, and 8 in the directory.
KEPT_ROW = 72


@pytest.fixture
def file(tmp_path):
    torch.manual_seed(0)
    np.save(tmp_path / "table.npy", torch.randn(5000, 16).numpy())
    return tmp_path / "table.npy"


def three_tiers(file, sample, **options):
    """It has 100 hot rows, and 700 warm ones beside its working memory."""
    return sst.TieredTable(file, 100 * KEPT_ROW, sample, host_budget_bytes=800 * KEPT_ROW, **options)


def rows_of(file, indices):
    return torch.from_numpy(np.load(file))[indices.cpu()].to(indices.device)


@torch.no_grad()
@pytest.mark.parametrize("seed", range(12))
def test_any_budgets_give_the_plain_operations_bits_through_prefetches_and_rerankings(device, tmp_path, seed):
    torch.manual_seed(seed)
    choose = random.Random(seed)
    weight = torch.randn(3000, choose.choice([1, 33, 136])).to(choose.choice([torch.float32, torch.float16]))
    np.save(tmp_path / "table.npy", weight.numpy())
    options = (
        lookups.bags(choose, 3000, device)
        if seed % 3
        else {"indices": lookups.skewed((9, 70), 3000, device) - 1}
    )
    indices, offsets, values = (
        options.pop(name, None) for name in ("indices", "offsets", "per_sample_weights")
    )
    budget, host_budget = (choose.choice([0, weight.nbytes // 100, weight.nbytes // 3]) for _ in range(2))
    table = sst.TieredTable(tmp_path / "table.npy", budget, indices, host_budget_bytes=host_budget, **options)
    weight, every_row = weight.to(device), torch.arange(3000, device=device)[:, None]

    def plain(indices, offsets=None, values=None):
        if not options:
            return sst.embedding(indices, weight)
        return sst.embedding_bag(indices, weight, offsets, per_sample_weights=values, **options)

    for _ in range(6):
        if choose.random() < 0.5:
            table.prefetch(indices.to(choose.choice([device, "cpu"])))
        if choose.random() < 0.5:
            table.rerank(choose.choice([None, torch.randint(3000, (2000,))]))
        assert torch.equal(table(indices, offsets, values), plain(indices, offsets, values))
        assert torch.equal(table(every_row), plain(every_row))
        indices = torch.where(indices >= 0, (indices * 7 + 1) % 3000, indices)


def test_statistics_and_reranking_cover_all_three_tiers(device, file):
    hot, warm, cold = (
        torch.arange(*ends, device=device) for ends in ((4000, 4100), (1000, 1700), (2000, 2300))
    )
    table = three_tiers(file, torch.cat([warm, hot, hot]))
    assert (table.statistics().device_rows, table.statistics().host_rows) == (100, 700)

    def served(*parts):
        table.statistics(reset=True)
        indices = torch.cat(parts)
        assert torch.equal(table(indices), rows_of(file, indices))
        found = table.statistics()
        return found.lookups, found.hits, found.host_hits, found.disk_reads

    assert served(hot, warm, cold, cold, cold[:100]) == (1500, 100, 700, 300)
    table.rerank()
    assert served(cold[:100]) == (100, 100, 0, 0)
    assert served(cold[100:], hot) == (300, 0, 300, 0)
    assert served(warm) == (700, 0, 400, 300)
    table.rerank(hot[:10])
    assert served(hot[:10], cold[:100]) == (110, 100, 10, 0)


def test_a_table_that_fits_its_budgets_no_longer_needs_its_file(device, file):
    indices = torch.arange(5000, device=device)
    table, expected = sst.TieredTable(file, 9999, indices, host_budget_bytes=1 << 30), rows_of(file, indices)
    file.write_bytes(b"")
    table.prefetch(indices)
    assert torch.equal(table(indices), expected)
    found = table.statistics()
    assert (found.device_rows + found.host_rows, found.hits + found.host_hits, found.disk_reads) == (
        5000,
        5000,
        0,
    )


def test_prefetched_batches_are_served_in_any_order_without_the_file(device, file):
    batches = torch.randint(5000, (4, 300), device=device)
    table, expected = three_tiers(file, batches[0, :1]), rows_of(file, batches)
    for batch in batches:
        table.prefetch(batch.int().cpu())
    assert torch.equal(table(batches[3]), expected[3])
    file.write_bytes(b"")
    for number in (1, 0, 2):
        assert torch.equal(table(batches[number]), expected[number])


def test_indices_that_change_after_their_prefetch_get_their_own_rows(device, file):
    indices = torch.arange(3000, 3100, device=device)
    table = three_tiers(file, indices[:1])
    for change in (
        lambda: indices.add_(1),
        lambda: indices.copy_(indices.flip(0)),
        lambda: indices[-1:].fill_(7),
    ):
        table.prefetch(indices)
        change()
        assert torch.equal(table(indices), rows_of(file, indices))


@pytest.mark.parametrize("prefetches", [False, True])
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: os.truncate(file, 4000), "has shrunk"),
        (lambda file: np.save(file, np.ones((5000, 16), "f4")), "has changed"),
    ],
)
def test_a_file_that_shrinks_or_is_rewritten_gives_an_error_and_no_wrong_row(
    device, file, damage, words, prefetches
):
    os.utime(file, (0, 0))
    kept, on_disk = torch.arange(800, device=device), torch.arange(4000, 4800, device=device)
    table, expected = three_tiers(file, kept), rows_of(file, kept)
    damage(file)
    if prefetches:
        table.prefetch(on_disk)
    with pytest.raises(ValueError, match=f"table.npy.*{words}"):
        table(on_disk)
    assert torch.equal(table(kept), expected)
    with pytest.raises(ValueError, match=words):
        table.rerank(on_disk)
    with pytest.raises(ValueError, match=words):
        table(on_disk)


def test_a_file_that_is_replaced_or_deleted_goes_on_serving_its_old_rows(device, file):
    indices = torch.arange(5000, device=device)
    table, expected = three_tiers(file, indices), rows_of(file, indices)
    np.save(file.with_name("new.npy"), np.ones((5000, 16), "f4"))
    file.with_name("new.npy").replace(file)
    assert torch.equal(table(indices), expected)


def test_bad_input_is_refused_by_name(device, file):
    table = three_tiers(file, None, device=device, mode="sum")
    assert table(torch.zeros(0, 4, dtype=torch.int64, device=device)).shape == (0, 16)
    for index in (5000, 1 << 32):
        with pytest.raises(sparsesmith.BadIndexError, match=f"index {index} "):
            table(torch.tensor([[1, index]], device=device))
            sst.check(device)
    with pytest.raises(TypeError, match="must be the path"):
        three_tiers(np.load(file, mmap_mode="r"), None, device=device)
    with pytest.raises(ValueError, match="host_budget_bytes is -1"):
        sst.TieredTable(file, 0, host_budget_bytes=-1, device=device)


def test_threads_and_compiled_code_share_a_table(device, file):
    batches = torch.randint(5000, (24, 200), device=device)
    table = three_tiers(file, batches[0])

    def serve(batch):
        table.prefetch(batch)
        if batch[0] % 4 == 0:
            table.rerank()
        return table(batch)

    with ThreadPoolExecutor(3) as threads:
        assert torch.equal(torch.stack([*threads.map(serve, batches)]), rows_of(file, batches))
    assert torch.equal(torch.compile(serve, backend="aot_eager")(batches[1]), rows_of(file, batches[1]))


@pytest.mark.gpu
def test_a_graphed_step_reads_the_file_at_every_call(file):
    batches = torch.randint(5000, (8, 200), device="cuda")
    table = three_tiers(file, batches[0])
    step = sst.graphed(lambda batch: table(batch) * 2)
    for batch in batches:
        assert torch.equal(step(batch), rows_of(file, batch) * 2)


def run_python(program, *arguments):
    prelude = "import ctypes, os, sys, torch, sparsesmith.torch as sst\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(program), *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout


def test_a_table_of_eight_times_its_budgets_stays_within_them_also_after_a_fork(tmp_path):
    budget = 12 << 20
    rows = np.lib.format.open_memmap(tmp_path / "table.npy", "w+", "f4", (16 * budget // 512, 128))
    rows[:, 0] = np.arange(len(rows))
    rows.flush()
    program = """
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")

        def serve(table):
            for batch in batches:
                table.prefetch(batch)
                assert torch.equal(table(batch)[:, 0], batch.float())
            table.rerank()

        torch.set_num_threads(1)
        path, budget = sys.argv[1], int(sys.argv[2])
        batches = torch.randint(16 * budget // 512, (100, 1000))
        serve(sst.TieredTable(path, 0, batches[0], host_budget_bytes=0))
        ctypes.CDLL(None).malloc_trim(0)  # Free memory that is still resident would hide growth.
        before = resident()
        table = sst.TieredTable(path, budget, batches, host_budget_bytes=budget)
        serve(table)
        print(resident() - before, flush=True)
        table.prefetch(batches)
        if os.fork() == 0:
            serve(table)
            os._exit(0)
        assert os.wait()[1] == 0
    """
    assert 0.9 < int(run_python(program, tmp_path / "table.npy", str(budget))) / (2 * budget) < 1.1
