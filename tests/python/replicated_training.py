"""One rank of DDP, ZeRO and FSDP: python -m replicated_training RENDEZVOUS_FILE RANK RANKS BACKEND."""

import copy
import datetime
import sys

import pytest
import torch
import torch.distributed as dist
from collection_oracle import assert_near, batch_for
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

import sparsesmith.torch as sst

SHAPES = [(3, 8), (50, 4)]


def check_table_optimizer(device, **options):
    """Each rank must end as one process does that accumulates all the ranks' batches."""
    torch.manual_seed(0)
    tables, ranks = sst.EmbeddingBagCollection(SHAPES, device=device), dist.get_world_size()
    whole = copy.deepcopy(tables)
    model = DistributedDataParallel(tables, **options)
    optimizers = [sst.optim.TableOptimizer(side, "adam", 0.1, eps=1e-2) for side in (model, whole)]
    for _ in range(3):
        batches = [batch_for([3, 50], 6, device) for _ in range(ranks)]
        model(*batches[dist.get_rank()]).sin().sum().backward()
        for batch in batches:
            (whole(*batch).sin().sum() / ranks).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        assert_near(tables.weights, whole.weights, 1e-4)


def check_refusals(device):
    def model():
        return nn.Sequential(sst.EmbeddingBagCollection(SHAPES, optimizer="sgd"), nn.Linear(12, 1)).to(device)

    with pytest.raises(RuntimeError, match="TorchRec"):
        DistributedDataParallel(model(), find_unused_parameters=True)
    (frozen := model())[0].requires_grad_(False)
    DistributedDataParallel(frozen)
    mesh = dist.init_device_mesh(device, (dist.get_world_size(),))
    fully_shard(sharded := model()[0], mesh=mesh)
    with pytest.raises(RuntimeError, match="FSDP"):
        sharded(*batch_for([3, 50], 6, device))
    if dist.get_world_size() == 1:
        return
    for kind, settings in (
        (sst.optim.AdamW, {"max_grad_norm": 1}),
        (sst.optim.Ranger, {"weight_decay": 0.1}),
    ):
        dense = nn.Linear(4, 4)
        flat = FullyShardedDataParallel(nn.Linear(4, 4), device_id=torch.device("cpu"), use_orig_params=True)
        zero = ZeroRedundancyOptimizer(dense.parameters(), kind, **settings)
        for layer, optimizer in ((dense, zero), (flat, kind(flat.parameters(), **settings))):
            layer(torch.ones(4)).sum().backward()
            with pytest.raises(ValueError, match="only a shard"):
                optimizer.step()
        kind(dense.parameters(), **settings).step()


if __name__ == "__main__":
    rendezvous, rank, ranks, backend = sys.argv[1:]
    dist.init_process_group(
        backend, f"file://{rendezvous}", datetime.timedelta(seconds=100), int(ranks), int(rank)
    )
    place = "cuda" if backend == "nccl" else "cpu"
    for given in (
        {},
        {"gradient_as_bucket_view": True},
        {"find_unused_parameters": True},
        {"static_graph": True},
    ):
        check_table_optimizer(place, **given)
    check_refusals(place)
    dist.destroy_process_group()
