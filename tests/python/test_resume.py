"""A resumed run equals the uninterrupted one."""

import copy
import io
import weakref
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from resumed_runs import RELEASED, RULES, Run
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import sparsesmith.torch as sst

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
OLD = Path(__file__).parent / "checkpoints-0.2"


def through_a_file(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


def by_torch_save(whole, resumed, folder):
    resumed.load_state_dict(through_a_file(whole.state_dict()))


def by_pickle(whole, resumed, folder):
    vars(resumed).update(through_a_file(whole.parts(), weights_only=False))


def by_deepcopy(whole, resumed, folder):
    vars(resumed).update(copy.deepcopy(whole.parts()))


def by_distributed_checkpoint(whole, resumed, folder):
    def state_of(run):
        return dict(zip("mo", get_state_dict(run.model, run.optimizer or []), strict=True))

    dcp.save(state_of(whole), checkpoint_id=folder)
    dcp.load(state := state_of(resumed), checkpoint_id=folder)
    set_state_dict(
        resumed.model, resumed.optimizer or [], model_state_dict=state["m"], optim_state_dict=state["o"]
    )


def in_place(whole, resumed, folder):
    dcp.save(whole.state_dict(), checkpoint_id=folder)
    resumed.train(range(2))
    dcp.load(resumed.state_dict(), checkpoint_id=folder)


def after_offloading(whole, resumed, folder):
    for place in ("cpu", whole.device):
        for state in whole.optimizer.state.values() if whole.optimizer else ():
            for tensor in filter(torch.is_tensor, state.values()):
                tensor.data = tensor.data.to(place, copy=True)
    by_torch_save(whole, resumed, folder)


ROUTES = [by_torch_save, by_pickle, by_deepcopy, by_distributed_checkpoint, in_place, after_offloading]


def assert_same_run(first, second):
    """Ranger sums its variances anew after a load, and a GPU adds a sparse layer's gradient in any order."""
    for one, other in zip(first, second, strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=0 if one.dtype is torch.bfloat16 else 2e-6)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", [*RELEASED, *RULES])
def test_every_optimizer_resumes_by_every_route(name, route, device, tmp_path):
    resumed, whole = Run(name, device), Run(name, device, sst.SparseLinear)
    if route is in_place:
        resumed = Run(name, device, sst.SparseLinear)
    whole.train(range(7))
    if whole.optimizer is None:
        whole.model.lr = 0.03
    route(whole, resumed, tmp_path)
    assert_same_run(resumed.train(range(7, 13)), whole.train(range(7, 13)))
    assert whole.optimizer or resumed.model.lr == 0.03


@pytest.mark.parametrize("route", [by_torch_save, by_distributed_checkpoint, in_place])
@pytest.mark.parametrize("layer", [nn.Linear, sst.SparseLinear])
def test_a_column_major_weights_state_resumes_under_a_fused_optimizer(layer, route, device, tmp_path):
    whole, resumed = Run("fused", device, sst.SparseLinear), Run("fused", device, layer)
    whole.train(range(1))
    route(whole, resumed, tmp_path)
    assert_same_run(resumed.train(range(1, 5)), whole.train(range(1, 5)))


@pytest.mark.parametrize("kind", ["state_dicts", "objects", "distributed"])
@pytest.mark.parametrize("name", RELEASED)
def test_the_checkpoints_of_the_last_release_go_on_as_they_did_there(name, kind, tmp_path):
    run = Run(name)
    if kind == "state_dicts":
        run.load_state_dict(torch.load(OLD / "state_dicts.pt")[name])
    elif kind == "objects":
        vars(run).update(torch.load(OLD / "objects.pt", weights_only=False)[name])
    elif name.endswith("eval mode"):
        run.train(range(1))
        with pytest.raises(dcp.CheckpointException, match="dcp_to_torch_save"):
            dcp.load({name: run.state_dict()}, checkpoint_id=OLD / "distributed")
        dcp_to_torch_save(OLD / "distributed", tmp_path / "converted.pt")
        saved = torch.load(tmp_path / "converted.pt", weights_only=False)[name]
        saved["optimizer"]["state"] = {int(key): state for key, state in saved["optimizer"]["state"].items()}
        run.load_state_dict(saved)
    else:
        run.train(range(1))
        dcp.load(state := {name: run.state_dict()}, checkpoint_id=OLD / "distributed")
        run.load_state_dict(state[name])
    expected = torch.load(OLD / "later_weights.pt")[name]
    # That release's eval mode left the clamp.
    assert_same_run(run.train(range(7, 13)), [w.clamp(-0.2, 0.2) if "eval" in name else w for w in expected])


def test_rangers_eval_mode_keeps_the_clamp_and_changes_no_training(device):
    torch.manual_seed(0)
    plain = Run("Ranger", device)
    torch.manual_seed(0)
    validated = Run("Ranger in eval mode", device)
    for step in range(12):
        assert max(weight.abs().max() for weight in validated.train([step])) <= 0.2
    validated.optimizer.train()
    torch.testing.assert_close(list(validated.model.parameters()), plain.train(range(12)), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["SGD", "AdamW", "Ranger", "adam", "adam in backward"])
@pytest.mark.parametrize("replaces", [False, True])
def test_offloaded_state_frees_its_memory_at_once(name, replaces, device):
    runs = []
    for offloads in (False, True):
        torch.manual_seed(0)
        runs.append(run := Run(name, device))
        run.train(range(3))
        run.state_dict()
        states = run.optimizer.state.values() if run.optimizer else [t._buffers for t in run.model.children()]
        for state, key in [(s, k) for s in states for k in s if k != "step"] if offloads else ():
            memory = weakref.ref(state[key].untyped_storage())
            if replaces:
                state[key] = state[key].clone()
            else:
                state[key].data = state[key].clone()
            assert memory() is None
    assert_same_run(*[run.train(range(3, 6)) for run in runs])
