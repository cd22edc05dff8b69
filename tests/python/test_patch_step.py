"""The drop-in's parts on a small trainer, beside the same trainer unpatched."""

import re
import subprocess
from pathlib import Path

import pytest
import torch
from conftest import Scripts
from side_by_side import RUN, train_both
from small_trainer import write_small_trainer
from torchmetrics import MeanMetric

from sparsesmith.trainers.nnue_pytorch.loss_reading import update_in_bulk

PARTS = {"composed layer", "bucketed layers", "update", "clipping", "CUDA graph"}


@pytest.fixture(scope="session")
def record(tmp_path_factory):
    """The record of the small trainer, whose second commit has a feature that the stand-in does not fit."""
    scripts = Scripts(tmp_path_factory.mktemp("trainer"))
    git = "git -c user.name=Test -c user.email=test@example.invalid"
    for edit in ((), ("tile(3, 1)", "repeat_interleave(3, 0)")):
        write_small_trainer(scripts, *edit)
        subprocess.run(
            f"git init -q && git add . && {git} commit -qm Trainer",
            shell=True,
            cwd=scripts.folder,
            check=True,
        )
    recorder = Path(__file__).parents[2] / "scripts/record_trainer.py"
    said = scripts.run(str(recorder), ".", "--output", "known.json").stdout
    assert [line.split()[1] for line in said.splitlines() if "passed" not in line] == ["feature:"]
    return str(scripts.folder / "known.json")


@pytest.fixture
def train(scripts, record):
    """The function asserts that the two sides end the same, and gives our messages and the active parts."""

    def run(device, *edit, backend="", **settings):
        write_small_trainer(scripts, *edit)
        theirs, ours = train_both(scripts, "train.py", device, record, backend, **settings)
        torch.testing.assert_close(ours[0], theirs[0], rtol=2e-3, atol=2e-5)
        assert ours[1] == theirs[1] and "Warning" not in ours[2]
        return ours[2], {
            *re.findall("the ([^,\n]*)", "".join(re.findall("beyond the sparse layer:(.*)", ours[2])))
        }

    return run


@pytest.mark.parametrize(("backend", "ranks"), [("", 1), ("gloo", 2), ("nccl", 1)])
def test_the_training_is_the_same_with_every_part(train, device, backend, ranks):
    if (backend, device) == ("nccl", "cpu"):
        pytest.skip("needs a GPU")
    said, parts = train(device, backend=backend, ranks=ranks)
    assert parts == PARTS and "without a CUDA graph" not in said


@pytest.mark.parametrize(("backend", "ranks"), [("", 1), ("gloo", 2)])
def test_large_tables_rows_are_deferred_except_under_ddp(train, device, backend, ranks):
    line = "known.RECORD = pathlib.Path(record)"
    counting_as_large = f"{line}; sys.modules['sparsesmith.torch._core.kept_gradients'].LEAST_BYTES = 0"
    # The run is short, so a few uses of the tables must be enough to end the deferral and have that said.
    impatient = "sys.modules['sparsesmith.torch.optim._deferrer']._MOST_SHORT_STRETCHES = 3"
    said, parts = train(device, line, f"{counting_as_large}; {impatient}", backend=backend, ranks=ranks)
    assert parts == PARTS | ({"deferred rows"} if ranks == 1 else set())
    assert ranks > 1 or "updates every row" not in said, said


RANGER = 'RangerLite([{"params": [p]} for p in net.parameters()], 0.002, weight_decay=0.01)'
STEP = "self.optimizer.step()"
LATE_METHOD = "            net.config.loss_params.power = 2.5"


@pytest.mark.parametrize(
    ("old", "new", "code", "lost"),
    [
        (
            'group["lr"] * self',
            "(1 + (state['step'] > 13)) * group['lr'] * self",
            "PlainRanger.step",
            {"update", "clipping"},
        ),
        (
            STEP,
            f"print(self.model.model.input.bias.grad.neg_().shape); {STEP}",
            "SimpleTrainer._train_epoch",
            {"clipping"},
        ),
        (
            "if acts else l0",
            "if acts else l0 * (torch.rand_like(l0) > 0.2)",
            "ComposedFeatureTransformer.forward",
            {"composed layer"},
        ),
        ("tile(3, 1)", "repeat_interleave(3, 0)", "Factored.merged_weight", {"composed layer"}),
        ("every.unflatten", "every.cumsum(1).unflatten", "StackedLinear.select_output", {"bucketed layers"}),
        ("self.optimizer.zero_grad()", "self.global_step % 2 or self.optimizer.zero_grad()", None, set()),
        ("settings, share)", "settings, share) * (1 + step % 3)", None, set()),
        ("- actual_lambda *", "- round(actual_lambda, 1) *", None, set()),
        (RANGER, "torch.optim.AdamW(net.parameters(), 0.002)", None, set()),
        (
            LATE_METHOD,
            "            type(net.model.input.features[0]).merged_weight = lambda self: -self.weight",
            "<lambda>",
            set(),
        ),
    ],
    ids=[
        "rule",
        "clipping",
        "dropout",
        "feature",
        "selection",
        "accumulation",
        "loss",
        "lambda as a number",
        "AdamW",
        "late method",
    ],
)
def test_an_edit_takes_effect_and_costs_only_its_own_part(train, old, new, code, lost):
    said, parts = train("cpu", old, new)
    assert parts == PARTS - lost
    assert re.findall(r"`([^` ]*)[^`]*` is not a version", said) == [code] * bool(code)


def test_each_part_has_a_switch(train, scripts):
    switches = ("--without", "Update, graph", "--without=bucketed")
    assert train("cpu", switches=switches)[1] == {"composed layer"}
    assert "no part 'graphs'" in scripts.run(*RUN, "train.py", SPARSESMITH_WITHOUT="graphs", status=2).stderr


@pytest.mark.parametrize(("new", "is_trusted"), [("repeat(3, 1)", True), ("repeat_interleave(3, 0)", False)])
def test_unknown_code_is_trusted_only_after_a_trial(train, new, is_trusted):
    said, parts = train("cpu", "tile(3, 1)", new, switches=("--trust", "composed", "--without", "graph"))
    assert ("composed layer" in parts) == is_trusted
    assert ("It passed a small trial" if is_trusted else "its trial failed") in said


def test_the_mean_loss_is_right_whenever_it_is_asked_for(graph_device):
    metric = MeanMetric().to(graph_device)
    update_in_bulk(metric)
    for losses in ([1.0, 2.0, 6.0], [7.0], list(range(2001))):
        for loss in (50.0, 60.0):
            metric.update(torch.tensor(loss, device=graph_device))
        metric.reset()
        for loss in losses:
            metric.update(torch.tensor(float(loss), device=graph_device))
        assert metric.compute() == sum(losses) / len(losses)
    assert metric.update_count < 9
