from pathlib import Path

import pytest
import torch
from collection_oracle import OPTIMIZERS, Oracle, assert_near, batch_for, slopes_like, train

import sparsesmith
import sparsesmith.torch as sst

SHAPES = [(3, 8), (5000, 20), (70, 132)]
ROWS = [rows for rows, _ in SHAPES]


def collection(mode, device, shapes=SHAPES, **options):
    if mode is None:
        return sst.EmbeddingCollection([(rows, 12) for rows, _ in shapes], device=device, **options)
    return sst.EmbeddingBagCollection(shapes, mode, device=device, **options)


@pytest.mark.parametrize("mode", ["sum", "mean", None])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_follows_the_rules_with_a_changing_rate(mode, optimizer, device):
    options = {"eps": 1e-2, "weight_decay": 0.1, "betas": (0.8, 0.95)}
    tables = collection(mode, device, optimizer=optimizer, features=[2, 1, 1], **options)
    oracle = Oracle(tables.weights, mode, optimizer, [0, 0, 1, 2], **options)
    for step, samples in enumerate([50, 64, 0, 37]):
        tables.lr = lr = 0.1 / (step + 1)
        batch = batch_for([3, *ROWS], samples, device)
        out, expected = tables(*batch), oracle(*batch)
        assert_near([out], [expected])
        out.backward(slopes_like(out))
        expected.backward(slopes_like(expected))
        oracle.step(lr)
        assert_near(tables.weights, oracle.weights)
    assert all(weight.grad is None for weight in tables.weights) and tables.step == 4


@pytest.mark.parametrize("optimizer", [None, "sgd"])
@pytest.mark.parametrize(
    ("mode", "dtype"), [("sum", torch.float32), ("mean", torch.float16), ("sum", torch.bfloat16)]
)
def test_gradients_of_tables_and_of_weights_come_from_the_rows_before_the_update(
    mode, dtype, optimizer, device
):
    tables = collection(mode, device, dtype=dtype, optimizer=optimizer, lr=1.0)
    tables.weights[1].requires_grad_(False)
    frozen, oracle = tables.weights[1].clone(), Oracle(tables.weights, mode)
    indices, offsets = batch_for(ROWS, 33, device)
    values = torch.rand(len(indices), device=device, requires_grad=True)
    exact_values = values.detach().cpu().double().requires_grad_()
    train(tables, [(indices.int(), offsets, values)])
    train(oracle, [(indices, offsets, exact_values)])
    assert_near([values.grad], [exact_values.grad])
    assert tables.weights[1].grad is None and torch.equal(tables.weights[1], frozen)
    if optimizer is None:
        gradients = ([weight.grad for weight in side.weights[::2]] for side in (tables, oracle))
        assert_near(*gradients, tolerance=max(2e-5, torch.finfo(dtype).eps))


def test_adam_is_pytorchs_sparse_adam(device):
    modules = [
        torch.nn.EmbeddingBag(*shape, mode="sum", sparse=True, include_last_offset=True, device=device)
        for shape in SHAPES[1:2]
    ]
    tables = sst.EmbeddingBagCollection.from_modules(modules, optimizer="adam", lr=0.1, eps=1e-12)
    optimizer = torch.optim.SparseAdam(modules[0].parameters(), 0.1, eps=1e-12)
    for _ in range(5):
        batch = batch_for(ROWS[1:2], 60, device)
        for side in (tables, modules[0]):
            train(side, [batch])
        optimizer.step()
        optimizer.zero_grad()
    assert_near(tables.weights, [modules[0].weight])


def test_the_example_learns(scripts):
    lines = scripts.run(str(Path(__file__).parents[2] / "examples/recommender.py")).stdout.splitlines()
    assert float(lines[-1].split()[-1]) < 0.7 * float(lines[0].split()[-1])


def test_any_numbers_of_tables_widths_and_lengths(device):
    for count, widest, longest in [(1, 1, 1), (150, 9, 1), (3, 700, 3), (2, 5, 900)]:
        shapes = [
            (int(torch.randint(1, 400, ())), int(torch.randint(widest // 2, widest, ())) + 1)
            for _ in range(count)
        ]
        tables = collection("mean", device, shapes, optimizer="rowwise_adagrad", lr=0.5, eps=0.1)
        oracle = Oracle(tables.weights, "mean", "rowwise_adagrad", eps=0.1)
        batch = batch_for([rows for rows, _ in shapes], 9, device, longest)
        assert_near([tables(*batch)], [oracle(*batch)])
        train(tables, [batch])
        train(oracle, [batch])
        oracle.step(0.5)
        assert_near(tables.weights, oracle.weights)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("start", [1.0, -3.0, 0.0])
def test_steps_below_the_last_bit_of_a_narrow_table_add_up(dtype, start, device):
    info = torch.finfo(dtype)
    step = (abs(start) or 2.0**-14) * info.eps / 16
    tables = sst.EmbeddingCollection([(256, 32)], "sgd", step, device, dtype, output_dtype=torch.float32)
    tables.weights[0].detach().fill_(start)
    batch = torch.arange(256, device=device), torch.tensor([0, 256], device=device)
    for _ in range(32):
        out = tables(*batch)
        out.sum().backward()
    moved = (start - tables.weights[0].double()) / step
    assert out.dtype is torch.float32 and abs(moved.mean() - 32) < 1
    assert start == 0 or (moved.mean(0).std() < 4 and moved.mean(1).std() < 8), "rows and columns round apart"


def test_a_run_repeats_its_bits(device):
    def trained():
        torch.manual_seed(1)
        tables = collection("sum", device, optimizer="adam", dtype=torch.bfloat16)
        out = tables(*batch_for(ROWS, 3000, device))
        out.backward(torch.randn_like(out))
        return tables.state_dict()

    torch.testing.assert_close(trained(), trained(), atol=0, rtol=0)


@pytest.mark.parametrize("mode", ["sum", None])
def test_indices_past_the_last_offset_are_padding(mode, device):
    tables = collection(mode, device, optimizer="sgd", lr=1.0)
    oracle, (indices, offsets) = Oracle(tables.weights, mode, "sgd"), batch_for(ROWS, 5, device)
    out, expected = (
        tables(torch.cat([indices, indices.new_full((40,), -7)]), offsets),
        oracle(indices, offsets),
    )
    assert_near([out[: len(expected)]], [expected])
    assert not out[len(expected) :].any()
    out.sum().backward()
    expected.sum().backward()
    oracle.step(1.0)
    assert_near(tables.weights, oracle.weights)
    sst.check()


@pytest.mark.parametrize("mode", ["sum", None])
@pytest.mark.parametrize("bad", [3, -1, 2**32])
def test_a_bad_index_is_reported_and_updates_no_stray_row(mode, bad, device):
    tables = collection(mode, device, optimizer="adam")
    before = [weight.clone() for weight in tables.weights]
    indices, offsets = torch.tensor([1, 2, 2], device=device), torch.arange(4, device=device)
    for is_forward in (False, True):
        with pytest.raises(sparsesmith.BadIndexError, match=f"index {bad} .* 3 rows"):
            out = tables(indices, offsets)
            # Writing through `data` hides the change from autograd, so that backward meets it first.
            indices.data[0] = bad
            if not is_forward:
                out.sum().backward()
            sst.check()
    changed = [
        (a != b).any(1).nonzero().flatten().tolist() for a, b in zip(tables.weights, before, strict=True)
    ]
    assert changed == [[], [2], [2]]


@pytest.mark.parametrize("bad", [-1, 10**6])
def test_a_bad_offset_between_two_tables_costs_only_its_two_bags(bad, device):
    tables = sst.EmbeddingBagCollection([(4, 2)] * 3, optimizer="sgd", lr=1.0, device=device)
    for weight in tables.weights:
        weight.detach().zero_()
    indices, offsets = torch.tensor([3, 0, 3, 1] * 3, device=device), torch.arange(13, device=device)
    out = tables(indices, offsets)
    offsets.data[4] = bad
    with pytest.raises(sparsesmith.BadIndexError, match=f"offset {bad} "):
        out.sum().backward()
        sst.check()
    hits = [(-weight[:, 0]).tolist() for weight in tables.weights]
    assert hits == [[1, 0, 0, 2], [1, 1, 0, 1], [1, 1, 0, 2]]


def test_no_update_without_a_backward_pass_or_when_frozen(device):
    tables, batch = collection("sum", device, optimizer="adagrad"), batch_for(ROWS, 5, device)
    before = {name: tensor.clone() for name, tensor in tables.state_dict().items()}
    with torch.inference_mode():
        assert not tables(*batch).requires_grad
    assert sst.prepare(tables, *batch)[-1].direction == "backward"
    assert not tables.requires_grad_(False)(*batch).requires_grad
    torch.testing.assert_close(tables.state_dict(), before, atol=0, rtol=0)
    train(tables.requires_grad_(), [batch])
    assert tables.step == 1


def test_an_update_is_seen_by_a_graph_that_saved_the_table():
    tables = collection("sum", "cpu", optimizer="sgd")
    penalty = tables.weights[0].square().sum()
    train(tables, [batch_for(ROWS, 5, "cpu")])
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        penalty.backward()


@pytest.mark.parametrize(("mode", "optimizer"), [("sum", "adam"), (None, "sgd"), ("sum", None)])
def test_a_compiled_model_trains_as_an_eager_one(mode, optimizer, device):
    def trained(compiles):
        torch.manual_seed(2)
        torch.compiler.reset()
        tables = collection(mode, device, optimizer=optimizer, eps=0.1)
        scale = torch.ones((), device=device, requires_grad=True)

        def loss(indices, offsets, values):
            return tables(indices, offsets, *([values * scale] if mode else [])).tanh().sum()

        backend = "inductor" if optimizer == "adam" else "aot_eager"
        step = torch.compile(loss, fullgraph=True, dynamic=True, backend=backend) if compiles else loss
        for lr in (0.1, 0.2, 0.05):
            tables.lr = lr
            indices, offsets = batch_for(ROWS, 20, device)
            step(indices, offsets, torch.rand(len(indices)).to(device)).backward()
        return [
            *tables.weights,
            *(leaf.grad / 100 for leaf in (scale, *tables.weights) if leaf.grad is not None),
        ]

    assert_near(trained(True), trained(False), 1e-4)


def test_a_graphed_step_takes_new_batches_and_rates_and_never_waits(graph_device, replays):
    on_a_wait = torch.cuda.set_sync_debug_mode if graph_device == "cuda" else lambda mode: None

    def trained(wrap):
        torch.manual_seed(3)
        tables = collection("sum", graph_device, optimizer="adam", dtype=torch.float16)
        run = wrap(lambda indices, offsets: train(tables, [(indices, offsets)]))
        for number in range(8):
            indices, offsets = batch_for(ROWS, 20, graph_device)
            indices = torch.nn.functional.pad(indices, (0, 240 - len(indices)))
            on_a_wait("error" if number > 3 else "default")
            try:
                tables.lr = 0.1 / (number + 1)
                run(indices, offsets)
            finally:
                on_a_wait("default")
        return tables.state_dict()

    torch.testing.assert_close(trained(sst.graphed), trained(lambda step: step), atol=0, rtol=0)
    assert replays() >= 5


def test_a_collection_is_tuned_as_one_problem_on_its_own_indices(device):
    shapes = [(3, 8), (2_000_000, 4)]
    tables = collection("sum", device, shapes, optimizer="adagrad", features=[2, 1])
    choices = sst.tune(tables, *batch_for([3, 3, 2_000_000], 100, device), budget="2s")
    assert [(choice.direction, choice.route) for choice in choices] == [
        ("forward", "winner"),
        ("backward", "winner"),
    ]
    assert "collection=3x8/2,2000000x4 " in choices[0].problem and "real sample" in choices[0].reason
    assert choices[1].workspace_bytes < 100_000 and tables.step == 0


def test_what_is_malformed_is_refused_by_name():
    for words, options in [
        ("at least one table", {"tables": []}),
        ("table 1 is", {"tables": [(3, 4), (1e6, 4)]}),
        ("table 0 has -1 rows", {"tables": [(-1, 4)]}),
        ("optimizer is 'lamb'", {"optimizer": "lamb"}),
        ("mode is", {"mode": "median"}),
        ("lr is nan", {"lr": float("nan")}),
        ("eps is 0", {"eps": 0}),
        (r"betas\[1\] is 1", {"betas": (0.9, 1)}),
        ("float64", {"dtype": torch.float64}),
        ("features", {"features": ["a", 1, 1]}),
        ("features", {"features": [1]}),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            sst.EmbeddingBagCollection(**{"tables": SHAPES, **options})
    with pytest.raises(ValueError, match="only pooled tables may differ"):
        sst.EmbeddingCollection(SHAPES)
    tables, (indices, offsets) = collection("sum", "cpu", optimizer="Adam"), batch_for(ROWS, 5, "cpu")
    for words, batch in [
        ("offsets is missing", (indices,)),
        ("one more for the end", (indices, offsets[:-1])),
        ("flat", (indices[None], offsets)),
        ("indices must be", (indices.float(), offsets)),
        ("KeyedJaggedTensor", (indices.tolist(),)),
        ("per_sample_weights", (indices, offsets, torch.ones(1))),
        ("offset 1 is out of place", (indices, offsets.clamp(min=1))),
    ]:
        with pytest.raises((TypeError, ValueError, IndexError), match=words):
            tables(*batch)
    tables.weights[1].data = torch.zeros(2, 20)
    with pytest.raises(ValueError, match="weight of table 1 must have shape"):
        tables(indices, offsets)
