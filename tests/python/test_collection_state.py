"""Saving, loading, copying and moving collections."""

import copy
import io
import itertools

import pytest
import torch
from collection_oracle import OPTIMIZERS, assert_near, batch_for, train
from torch import nn

import sparsesmith.torch as sst
from sparsesmith.torch._collections.tables import Tables

SHAPES = [(3, 8), (90, 4)]


def batches(count, device):
    return [batch_for([3, 90], 16, device) for _ in range(count)]


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return io.BytesIO(file.getvalue())


def assert_same_state(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_resumed_or_copied_collection_goes_on_with_the_same_bits(optimizer, device):
    def make(place):
        return sst.EmbeddingBagCollection(SHAPES, "sum", optimizer, 0.1, place, torch.bfloat16)

    tables, later = make(device), batches(2, device)
    train(tables, batches(2, device))
    others = [make(device), make("meta").to_empty(device=device), make("meta")]
    for other, assigns in zip(others, (False, False, True), strict=True):
        other.load_state_dict(torch.load(saved(tables.state_dict())), assign=assigns)
    others += [copy.deepcopy(tables), torch.load(saved(tables), weights_only=False)]
    for each in (tables, *others):
        train(each, later)
    for other in others:
        assert_same_state(other, tables)


@pytest.mark.parametrize("assign", [False, True])
def test_pytorchs_modules_load_and_start_the_optimizer_afresh(assign, device):
    bags = nn.ModuleList(nn.EmbeddingBag(*shape, mode="mean", device=device) for shape in SHAPES)
    fresh = sst.EmbeddingBagCollection.from_modules(bags, optimizer="adam")
    used = sst.EmbeddingBagCollection(SHAPES, "mean", "adam", device=device)
    train(used, batches(1, device))
    nn.Sequential(used).load_state_dict(copy.deepcopy(nn.Sequential(bags).state_dict()), assign=assign)
    [(indices, offsets)] = later = batches(1, device)
    parts = [
        bag(indices[own[0] : own[-1]], own[:-1] - own[0])
        for bag, own in zip(bags, offsets.unfold(0, 17, 16), strict=True)
    ]
    assert_near([used(indices, offsets)], [torch.cat(parts, 1)])
    for each in (fresh, used):
        train(each, later)
    assert_near(used.weights, fresh.weights, 0)
    plain = sst.EmbeddingBagCollection(SHAPES, device=device)
    bags.load_state_dict(plain.state_dict())
    assert_near(plain.weights, [bag.weight for bag in bags], 0)


def test_another_optimizers_state_or_an_option_that_we_lack_is_refused():
    adagrad, adam = (sst.EmbeddingBagCollection(SHAPES, optimizer=name) for name in ("adagrad", "adam"))
    with pytest.raises(RuntimeError, match=r"Missing.*0\.moment"):
        adam.load_state_dict(adagrad.state_dict())
    for words, modules in [
        ("padding_idx", [nn.EmbeddingBag(3, 4, padding_idx=0)]),
        ("modes", [nn.EmbeddingBag(3, 4, mode=mode) for mode in ("sum", "mean")]),
        ("share a weight", [nn.EmbeddingBag(3, 4)] * 2),
    ]:
        with pytest.raises(ValueError, match=words):
            sst.EmbeddingBagCollection.from_modules(modules)


def test_a_move_or_a_cast_keeps_the_state_in_float32_and_the_rate(device):
    tables = sst.EmbeddingBagCollection(SHAPES, optimizer="adam")
    train(tables, batches(1, "cpu"))
    variance, tables.lr = tables.state_dict()["1.variance"].clone(), 0.0
    tables.to(device, torch.float16)
    assert torch.equal(tables.state_dict()["1.variance"].cpu(), variance)
    before = [weight.clone() for weight in tables.weights]
    train(tables, batches(1, device))
    assert_near(tables.weights, before, 0)
    tables.set_learning_rate(torch.tensor(0.5, device=device))
    train(tables, batches(1, device))
    assert tables.weights[0].dtype is torch.float16 and not torch.equal(tables.weights[0], before[0])


def test_a_replaced_weight_is_the_one_that_is_read_and_updated(device):
    tables, [batch] = sst.EmbeddingBagCollection(SHAPES, optimizer="sgd", device=device), batches(1, device)
    tables(*batch)
    tables.weights[0].data = torch.zeros(25, device=device)[1:].view(3, 8)
    assert not tables(*batch)[:, :8].any()
    train(tables, [batch])
    assert tables.weights[0].any()


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_an_exported_collection_never_trains_another(mode, monkeypatch):
    """A new registry and count stand for another process, whose first collection is not the exported one."""

    def first_of_a_process(mode):
        monkeypatch.setattr(Tables, "_count", itertools.count())
        monkeypatch.setattr(Tables, "by_handle", {})
        return sst.EmbeddingBagCollection(SHAPES, mode, "sgd")

    [batch], file = batches(1, "cpu"), io.BytesIO()
    torch.export.save(torch.export.export(first_of_a_process("sum"), batch), file)
    other = first_of_a_process(mode)
    before = copy.deepcopy(other)
    with pytest.raises(RuntimeError, match="process"):
        train(torch.export.load(io.BytesIO(file.getvalue())).module(), [batch])
    assert_same_state(other, before)


@pytest.mark.parametrize("traced, cast", [(torch.float16, torch.float32), (torch.float32, torch.bfloat16)])
def test_an_exported_collection_follows_a_later_cast(traced, cast, device):
    tables, [batch] = sst.EmbeddingBagCollection(SHAPES, device=device, dtype=traced), batches(1, device)
    out = torch.export.export(tables, batch).module().to(cast)(*batch)
    torch.testing.assert_close(out, tables.to(cast)(*batch), rtol=0, atol=0)


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("has_values", [False, True])
def test_an_optimizer_that_is_made_after_the_lookup_is_refused(compiles, has_values, device):
    tables, [batch] = sst.EmbeddingBagCollection(SHAPES, device=device), batches(1, device)
    values = torch.ones(len(batch[0]), device=device, requires_grad=True) if has_values else None
    out = (torch.compile(tables, backend="aot_eager") if compiles else tables)(*batch[:2], values)
    sst.optim.TableOptimizer(tables)
    with pytest.raises(RuntimeError, match="TableOptimizer was made between"):
        out.sum().backward()
