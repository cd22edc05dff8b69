"""Collections beside FBGEMM's CPU operators, and under TorchRec."""

import importlib.util

import pytest
import torch
from collection_oracle import assert_near, batch_for, train

import sparsesmith.torch as sst

if not importlib.util.find_spec("torchrec"):
    pytest.skip("needs TorchRec", allow_module_level=True)

import torchrec
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

SHAPES = [(3, 8), (500, 20), (70, 132)]
# FBGEMM has no Adam on the CPU, so test_collections.py compares ours with PyTorch's SparseAdam.
FBGEMM_NAMES = {"sgd": "EXACT_SGD", "adagrad": "EXACT_ADAGRAD", "rowwise_adagrad": "EXACT_ROWWISE_ADAGRAD"}


@pytest.mark.parametrize("mode", ["sum", "mean", "weighted"])
@pytest.mark.parametrize("optimizer", FBGEMM_NAMES)
def test_the_optimizers_are_fbgemms(optimizer, mode, device):
    pooling = "mean" if mode == "mean" else "sum"
    ours = sst.EmbeddingBagCollection(SHAPES, pooling, optimizer, eps=1e-3, features=[2, 1, 1], device=device)
    theirs = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(*shape, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU) for shape in SHAPES],
        feature_table_map=[0, 0, 1, 2],
        optimizer=fbgemm.OptimType[FBGEMM_NAMES[optimizer]],
        pooling_mode=fbgemm.PoolingMode[pooling.upper()],
        eps=1e-3,
    )
    for own, other in zip(ours.weights, theirs.split_embedding_weights(), strict=True):
        other.copy_(own.detach())
    for lr in (0.1, 0.3, 0.02):
        batch = batch_for([3, 3, 500, 70], 40, "cpu")
        batch += (torch.rand(len(batch[0])),) if mode == "weighted" else ()
        for tables, place in ((ours, device), (theirs, "cpu")):
            tables.set_learning_rate(lr)
            train(tables, [[tensor.to(place) for tensor in batch]])
        assert_near(ours.weights, theirs.split_embedding_weights(), 1e-4)
    states = [state for of_table in theirs.split_optimizer_states() for state in of_table]
    assert_near([state for table in ours.children() for state in table.buffers()], states, 1e-4)


def test_a_keyed_jagged_tensor_is_read_by_name_or_else_in_order():
    indices, offsets = batch_for([3, 500, 70], 6, "cpu")
    values = torch.rand(len(indices))
    keyed = torchrec.KeyedJaggedTensor(["a", "b", "c"], indices, values, offsets=offsets)
    named, unnamed = (sst.EmbeddingBagCollection(SHAPES, features=names) for names in (["a", "b", "c"], None))
    assert torch.equal(unnamed(keyed), unnamed(indices, offsets, values))
    assert torch.equal(named(keyed.permute([2, 0, 1, 0])), named(indices, offsets, values))
    rows = sst.EmbeddingCollection([(500, 4)], features=[["c", "b"]])
    assert torch.equal(rows(keyed), rows.weights[0][torch.cat([keyed[name].values() for name in "cb"])])
    with pytest.raises(KeyError, match="no feature 'c'"):
        named(keyed.permute([0, 1]))
    with pytest.raises(ValueError, match="2 keys"):
        unnamed(keyed.permute([0, 1]))


def test_two_ranks_train_and_resume_as_one_process_does(scripts):
    printed = scripts.run_ranks(2, "-m", "sharded_training", str(scripts.folder / "rendezvous"))
    assert [out.count("agrees") for out in printed] == [5, 5]
