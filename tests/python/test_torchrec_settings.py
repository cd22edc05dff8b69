"""The sharders follow each setting and each wrapper of TorchRec's, or refuse it by name. There is one
rank."""

import copy
import importlib.util
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import sparsesmith

if not importlib.util.find_spec("torchrec"):
    pytest.skip("needs TorchRec", allow_module_level=True)

import torchrec
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm
from torchrec.distributed import embeddingbag, sharding_plan, types
from torchrec.distributed.fp_embeddingbag import FeatureProcessedEmbeddingBagCollectionSharder
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.modules import feature_processor_, fp_embedding_modules, mc_embedding_modules, mc_modules
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

from sparsesmith import torchrec as ours

pytestmark = pytest.mark.filterwarnings("ignore")
ROWWISE, ADAM = fbgemm.OptimType.EXACT_ROWWISE_ADAGRAD, fbgemm.OptimType.ADAM
DECOUPLE = {"weight_decay": 0.5, "weight_decay_mode": fbgemm.WeightDecayMode.DECOUPLE}


@pytest.fixture(autouse=True)
def one_rank(tmp_path):
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, f"file://{tmp_path}/rendezvous", world_size=1, rank=0)
    yield
    dist.destroy_process_group()


def table_of(model):
    (table,) = [value for key, value in model.state_dict().items() if key.endswith("t.weight")]
    return table.local_shards()[0].tensor if hasattr(table, "local_shards") else table


def build(library=ours, fused=None, applied=None, wrapper=None, device="cpu", data_type="FP32"):
    """Without a library, the module stays unsharded."""
    config = torchrec.EmbeddingBagConfig(12, 8, "t", torchrec.DataType[data_type], ["a"])
    place = torch.device("meta" if library else device)
    module = torchrec.EmbeddingBagCollection([config], wrapper == "positions", place)
    if applied:
        apply_optimizer_in_backward(applied[0], module.parameters(), dict(applied[1]))
    sharder = library and library.EmbeddingBagCollectionSharder(fused)
    if wrapper == "positions":
        positions = feature_processor_.PositionWeightedModuleCollection({"a": 3}, place)
        module = fp_embedding_modules.FeatureProcessedEmbeddingBagCollection(module, positions)
        sharder = FeatureProcessedEmbeddingBagCollectionSharder(sharder)
    elif wrapper == "collisions":
        remap = mc_modules.MCHManagedCollisionModule(12, place, mc_modules.DistanceLFU_EvictionPolicy(), 2)
        collisions = mc_modules.ManagedCollisionCollection({"t": remap}, [config])
        module = mc_embedding_modules.ManagedCollisionEmbeddingBagCollection(module, collisions)
        sharder = ManagedCollisionEmbeddingBagCollectionSharder(sharder)
    model = torch.nn.Sequential(module)
    if library:
        placement = (
            sharding_plan.row_wise(compute_kernel="fused")
            if wrapper == "collisions"
            else sharding_plan.table_wise(0, compute_kernel="fused")
        )
        plan = sharding_plan.construct_module_sharding_plan(module, {"t": placement}, sharder, 1, 1, device)
        model = torchrec.distributed.DistributedModelParallel(
            model,
            device=torch.device(device, 0 if device == "cuda" else None),
            plan=types.ShardingPlan({"0": plan}),
            sharders=[sharder],
        )
    table_of(model).copy_(torch.arange(96).view(12, 8).sin())
    return model


def train(model, steps):
    """Each batch names every row, so that dense and sparse rules agree."""
    for step in steps:
        batch = torchrec.KeyedJaggedTensor(
            ["a"], (torch.arange(12) * 5 + step) % 12, offsets=torch.arange(0, 13, 3)
        )
        model(batch.to(table_of(model).device)).values().float().mul(0.3).sin().sum().backward()
    return table_of(model).float()


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("weight_decay", {"fused": {"weight_decay": 0.5}}),
        ("weight_decay", {"fused": {"optimizer": ROWWISE, "weight_decay": 0.5}}),
        ("weight_decay", {"fused": {"optimizer": fbgemm.OptimType.EXACT_ADAGRAD, **DECOUPLE}}),
        ("L2", {"fused": {"optimizer": ADAM, **DECOUPLE, "weight_decay_mode": fbgemm.WeightDecayMode.L2}}),
        ("weight_decay", {"applied": (torch.optim.Adam, {"weight_decay": 0.5})}),
        ("momentum", {"applied": (torch.optim.SGD, {"momentum": 0.9})}),
        ("gradient_clipping", {"fused": {"gradient_clipping": True}}),
        ("bounds_check_mode", {"fused": {"bounds_check_mode": fbgemm.BoundsCheckMode.WARNING}}),
        ("managed collisions", {"wrapper": "collisions"}),
    ],
)
def test_what_we_cannot_follow_is_refused_by_name(words, options):
    with pytest.raises(ValueError, match=words):
        build(**options)


def test_2d_parallelism_is_refused_by_name():
    with pytest.raises(ValueError, match="DMPCollection"):
        ours.EmbeddingCollectionSharder().shard(torch.nn.Module(), {}, mock.Mock(types.ShardingEnv2D))


def test_pytorchs_adam_is_followed_with_its_betas(device):
    applied = (torch.optim.Adam, {"lr": 0.1, "betas": (0.5, 0.7)})
    sides = [train(build(library, applied=applied, device=device), range(4)) for library in (ours, None)]
    torch.testing.assert_close(*sides)


@pytest.mark.parametrize("wrapper", [None, "positions"])
def test_changed_hyperparameters_and_position_weights_are_fbgemms(wrapper):
    def trained(library):
        model = build(library, {"optimizer": ROWWISE, "learning_rate": 0.1}, wrapper=wrapper)
        train(model, range(2))
        model.fused_optimizer.update_hyper_parameters({"lr": 0.3, "eps": 0.5})
        return train(model, range(2, 4)), [
            w.grad for name, w in model.named_parameters() if "position" in name
        ]

    torch.testing.assert_close(trained(ours), trained(embeddingbag))
    for words, changes in (("lower_bound", {"lower_bound": 1}), ("weight_decay", {"weight_decay": 0.1})):
        with pytest.raises(ValueError, match=words):
            build().fused_optimizer.update_hyper_parameters(changes)


def test_decoupled_decay_is_followed():
    model = build(fused={"optimizer": ROWWISE, "learning_rate": 0.1, "eps": 1e9, **DECOUPLE})
    torch.testing.assert_close(table_of(model) * 0.95, train(model, range(1)))


def state_of(model, has_count=True):
    state = {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()}
    for own in () if has_count else state["optimizer"]["state"].values():
        del own["t.iter"]
    return state


@pytest.mark.parametrize("has_count", [True, False], ids=["today's", "release 0.2's"])
@pytest.mark.parametrize("route", ["distributed", "state dict"])
@pytest.mark.parametrize(("optimizer", "data_type"), [(ADAM, "FP32"), (ROWWISE, "FP16")])
def test_a_resumed_run_equals_the_uninterrupted_one(optimizer, data_type, route, has_count, device, tmp_path):
    whole, resumed = (
        build(fused={"optimizer": optimizer}, device=device, data_type=data_type) for _ in range(2)
    )
    train(whole, range(4))
    state = state_of(whole, has_count)
    if route == "distributed":
        dcp.save(state, checkpoint_id=tmp_path)
        dcp.load(state := state_of(resumed), checkpoint_id=tmp_path)
    resumed.load_state_dict(state["model"])
    resumed.fused_optimizer.load_state_dict(state["optimizer"])
    if not has_count:
        resumed.fused_optimizer.set_optimizer_step(4)
    assert torch.equal(train(resumed, range(4, 7)), train(whole, range(4, 7)))


def test_a_cast_model_saves_and_loads_the_weights_that_train(device):
    plain, cast = build(device=device), build(device=device).half()
    torch.testing.assert_close(train(cast, range(3)), train(plain, range(3)), atol=2e-3, rtol=0)
    cast.bfloat16().load_state_dict({key: copy.copy(table_of(plain)) for key in plain.state_dict()})
    assert torch.equal(train(cast, range(3)), train(plain, range(3)))


def test_a_bad_index_raises_where_fbgemm_would_take_row_0():
    with pytest.raises(sparsesmith.BadIndexError, match="index 12"):
        build()(torchrec.KeyedJaggedTensor(["a"], torch.tensor([12]), offsets=torch.arange(2))).values()
