import copy
import random

import lookups
import numpy as np
import oracle
import pytest
import torch

import sparsesmith
import sparsesmith.torch as sst


@pytest.mark.parametrize("seed", range(6))
def test_every_layout_and_tier_gives_the_same_bits(device, seed):
    torch.manual_seed(seed)
    choose = random.Random(seed)
    weight = torch.randn(200, choose.choice([1, 33, 136]), device=device).to(lookups.DTYPES[seed % 3])
    options = (
        lookups.bags(choose, 200, device) if seed else {"indices": lookups.skewed((5, 9), 200, device) - 1}
    )
    call = [options.pop(name, None) for name in ("indices", "offsets", "per_sample_weights")]
    tables = [
        sst.PreparedTable(weight, *call, layout=layout, reorder=number % 2 == seed % 2, **options)
        for number, layout in enumerate(("row_major", "padded", "column_sliced", "column_major"))
    ]
    tables += [sst.TieredTable(weight.cpu(), budget, call[0], **options) for budget in (0, 4000, 1 << 30)]
    with torch.no_grad():
        if seed:
            expected = sst.embedding_bag(call[0], weight, call[1], per_sample_weights=call[2], **options)
        else:
            expected = sst.embedding(call[0], weight)
        weight.zero_()
        assert expected.any()
        for table in tables:
            assert torch.equal(table(*call), expected), table


def test_a_table_serves_batches_unlike_its_sample(device):
    weight = oracle.on_grid(90, 40, device=device)
    table = sst.PreparedTable(
        weight, lookups.skewed((8, 4), 90, device), mode="sum", layout="padded", reorder=True
    )
    assert "layout=padded" in table.choice.config
    indices, offsets = lookups.skewed(700, 90, device, torch.int32), torch.arange(300, device=device).int()
    lookups.assert_close(table(indices, offsets), lookups.embedding_bag(indices, weight, offsets, mode="sum"))
    with pytest.raises(sparsesmith.BadIndexError, match="index 90 "):
        table(torch.tensor([[90]], device=device))
        sst.check(device)


def test_a_tiered_table_maps_a_file_counts_hits_and_follows_new_traffic(device, tmp_path):
    weight = oracle.on_grid(1000, 16)
    np.save(tmp_path / "table.npy", weight.numpy())
    old, new = torch.arange(100, device=device), torch.arange(600, 700, device=device)
    budget = 4 * 1000 + 100 * 16 * 4
    table = sst.TieredTable(tmp_path / "table.npy", budget, old)
    (tmp_path / "table.npy").write_bytes(b"")
    assert (table.statistics().device_rows, table.statistics().device_bytes) == (100, budget)

    def hit_rate_of(indices):
        table.statistics(reset=True)
        assert torch.equal(table(indices).cpu(), weight[indices.cpu()])
        return table.hit_rate

    assert [hit_rate_of(indices) for indices in (old, new, torch.cat([old, new, new, new]))] == [1, 0, 0.25]
    table.rerank()
    assert [hit_rate_of(indices) for indices in (old, new)] == [0, 1]
    table.rerank(old[:50])
    assert [hit_rate_of(indices) for indices in (old[:50], torch.arange(1000, device=device))] == [1, 0.1]


def test_what_a_table_cannot_take_is_refused(tmp_path):
    weight, sample = torch.ones(9, 4), torch.tensor([[1, 2]])
    np.save(tmp_path / "short.npy", weight.numpy())
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-4])
    table = sst.PreparedTable(weight, sample, mode="sum")
    for words, attempt in [
        ("layout", lambda: sst.PreparedTable(weight, sample, layout="diagonal")),
        ("max", lambda: sst.PreparedTable(weight, sample, mode="max")),
        ("offsets", lambda: sst.PreparedTable(weight, sample[0], sample[0])),
        ("budget_bytes", lambda: sst.TieredTable(weight, -1, sample)),
        ("float32 or float16", lambda: sst.TieredTable(np.ones((9, 4)), 0, sample)),
        ("byte order", lambda: sst.TieredTable(np.ones((9, 4), ">f4"), 0, sample)),
        ("C order", lambda: sst.TieredTable(np.ones((9, 4), "f4").T, 0, sample)),
        ("file size", lambda: sst.TieredTable(tmp_path / "short.npy", 0, sample)),
        ("sample", lambda: sst.TieredTable(weight, 0, sample.float())),
        ("gradient", lambda: table(sample, None, torch.ones(1, 2, requires_grad=True))),
        ("copied", lambda: copy.deepcopy(table)),
    ]:
        with pytest.raises((NotImplementedError, TypeError, ValueError), match=words):
            attempt()


@pytest.mark.gpu
def test_a_captured_lookup_survives_a_reranking_and_another_tables_end():
    weight, indices = oracle.on_grid(1000, 16), lookups.skewed((50, 4), 1000, "cuda")
    table, doomed = (sst.TieredTable(weight, 12000, indices, mode="sum") for _ in range(2))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = table(indices)
        del doomed
    for _ in range(2):
        indices.copy_(999 - indices)
        graph.replay()
        lookups.assert_close(out, lookups.embedding_bag(indices, weight, mode="sum"))
        table.rerank()


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_very_long_bags_among_short_ones_are_right_and_the_same_in_every_layout(device, mode):
    torch.manual_seed(0)
    lengths = torch.randint(4, (5000,))
    lengths[[0, 1, 2, 2500, 4999]] = torch.tensor([4096, 4097, 9000, 70001, 5000])
    offsets = (lengths.cumsum(0) - lengths).to(device)
    indices = torch.randint(50, (int(lengths.sum()),), device=device)
    weight = torch.randint(-8, 9, (50, 20), device=device).float().requires_grad_()
    exact = weight.detach().double().requires_grad_()
    options = {"mode": mode, "padding_idx": 3}
    out = sst.embedding_bag(indices, weight, offsets, **options)
    expected = torch.nn.functional.embedding_bag(indices, exact, offsets, **options)
    upstream = torch.randint_like(expected, 1, 4)
    out.backward(upstream.float())
    expected.backward(upstream)
    torch.testing.assert_close(out.double(), expected, rtol=1e-6, atol=0)
    torch.testing.assert_close(weight.grad.double(), exact.grad, rtol=2e-4, atol=0)

    weight = torch.randn_like(weight)
    plain = sst.embedding_bag(indices, weight, offsets, **options)
    for layout in ("column_sliced", "column_major"):
        table = sst.PreparedTable(weight, indices, offsets, layout=layout, **options)
        assert torch.equal(table(indices, offsets), plain)
