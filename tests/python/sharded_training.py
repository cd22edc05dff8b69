"""One of two gloo ranks: python -m sharded_training RENDEZVOUS_FILE RANK.

Each trains TorchRec's modules under our sharders on half of every batch, beside one collection on all of it.
"""

import datetime
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import torchrec
from collection_oracle import assert_near, batch_for
from torchrec.distributed import comm_ops, embeddingbag, sharding_plan
from torchrec.distributed.model_parallel import DistributedModelParallel
from torchrec.distributed.planner import EmbeddingShardingPlanner, Topology
from torchrec.distributed.types import ShardingPlan
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

import sparsesmith.torch as sst
from sparsesmith import torchrec as ours

CPU, ROWS, FEATURES, SAMPLES = torch.device("cpu"), [3, 101, 40], [["a"], ["b", "c"], ["d"]], 8
KEYS = [name for names in FEATURES for name in names]
CLASSES = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "rowwise_adagrad": torchrec.optim.RowWiseAdagrad}


def sharded(mode, optimizer, placements, sharder):
    named = [
        {"name": f"t{i}", "num_embeddings": rows, "embedding_dim": 8, "feature_names": FEATURES[i]}
        for i, rows in enumerate(ROWS)
    ]
    if mode is None:
        module = torchrec.EmbeddingCollection(
            [torchrec.EmbeddingConfig(**table) for table in named], torch.device("meta")
        )
    else:
        configs = [
            torchrec.EmbeddingBagConfig(**table, pooling=torchrec.PoolingType[mode.upper()])
            for table in named
        ]
        module = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    settings = {"lr": 0.1} if optimizer == "sgd" else {"lr": 0.1, "eps": 1e-3}
    apply_optimizer_in_backward(CLASSES[optimizer], module.parameters(), settings)
    model = torch.nn.Sequential(module)
    if placements is None:
        plan = EmbeddingShardingPlanner(Topology(2, "cpu")).collective_plan(
            model, [sharder], dist.group.WORLD
        )
    else:
        by_name = {f"t{i}": placement for i, placement in enumerate(placements)}
        plan = ShardingPlan(
            {"0": sharding_plan.construct_module_sharding_plan(module, by_name, sharder, 2, 2, "cpu")}
        )
    return DistributedModelParallel(model, device=CPU, plan=plan, sharders=[sharder])


def shards_beside(model, whole):
    """Gives each local shard with the same rows of the whole table."""
    for key, table in model.state_dict().items():
        for shard in table.local_shards():
            first = shard.metadata.shard_offsets[0]
            yield (
                shard.tensor,
                whole.weights[int(key.split(".")[-2][1:])].detach()[first : first + len(shard.tensor)],
            )


def step(model, whole, lr):
    halves = []
    for _ in range(2):
        indices, offsets = batch_for([3, 101, 101, 40], SAMPLES, "cpu")
        halves.append(torchrec.KeyedJaggedTensor(KEYS, indices, offsets=offsets))
    for group in model.fused_optimizer.param_groups:
        group["lr"] = whole.lr = lr
    model.fused_optimizer.zero_grad()
    out, expected = model(halves[dist.get_rank()]).wait(), whole(halves[dist.get_rank()])
    if isinstance(out, torchrec.KeyedTensor):
        out = torch.cat([out[key] for key in KEYS], 1)
    else:
        out = torch.cat([out[key].values() for key in KEYS])
    assert_near([out], [expected], 1e-4)
    out.sin().sum().backward()
    parts = [half[key] for key in KEYS for half in halves]
    values, lengths = (
        torch.cat([part.values() for part in parts]),
        torch.cat([part.lengths() for part in parts]),
    )
    whole(torchrec.KeyedJaggedTensor(KEYS, values, lengths=lengths)).sin().sum().backward()
    for shard, rows in shards_beside(model, whole):
        assert_near([shard], [rows], 1e-4)


def check(folder, mode, optimizer, placements, resumes_on_fbgemm=False):
    torch.manual_seed(0)
    shapes, options = (
        [(rows, 8) for rows in ROWS],
        {"optimizer": optimizer, "eps": 1e-3, "features": FEATURES},
    )
    whole = (
        sst.EmbeddingBagCollection(shapes, mode, **options)
        if mode
        else sst.EmbeddingCollection(shapes, **options)
    )
    sharder = ours.EmbeddingBagCollectionSharder() if mode else ours.EmbeddingCollectionSharder()
    model = sharded(mode, optimizer, placements, sharder)
    for shard, rows in shards_beside(model, whole):
        shard.copy_(rows)
    torch.manual_seed(1)
    for lr in (0.1, 0.3):
        step(model, whole, lr)
    checkpoint.save(
        {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()}, checkpoint_id=folder
    )

    resumed = sharded(
        mode,
        optimizer,
        placements and placements[::-1],
        embeddingbag.EmbeddingBagCollectionSharder() if resumes_on_fbgemm else sharder,
    )
    state = {"model": resumed.state_dict(), "optimizer": resumed.fused_optimizer.state_dict()}
    checkpoint.load(state, checkpoint_id=folder)
    resumed.load_state_dict(state["model"])
    resumed.fused_optimizer.load_state_dict(state["optimizer"])
    torch.manual_seed(2)
    step(resumed, whole, 0.2)
    print(mode, optimizer, "agrees", flush=True)


if __name__ == "__main__":
    rendezvous, rank = sys.argv[1], int(sys.argv[2])
    dist.init_process_group("gloo", f"file://{rendezvous}", datetime.timedelta(seconds=200), 2, rank)
    comm_ops.set_gradient_division(False)
    by_rows = sharding_plan.row_wise(compute_kernel="customized_kernel")
    on = [sharding_plan.table_wise(place) for place in range(2)]
    cases = [
        ("sum", "adam", [on[0], by_rows, on[1]]),
        ("mean", "rowwise_adagrad", [by_rows, by_rows, on[0]]),
        ("sum", "rowwise_adagrad", [on[0], on[1], on[1]], True),
        (None, "adam", [on[1], by_rows, by_rows]),
        ("sum", "sgd", None),
    ]
    for number, case in enumerate(cases):
        check(f"{rendezvous}-{number}", *case)
    assert any("embedding-collection" in choice.problem for choice in sst.explain())
    dist.destroy_process_group()
