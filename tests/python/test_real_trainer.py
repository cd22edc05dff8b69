"""Small edits to the real nnue-pytorch, each of which must train under the drop-in as it does without.

SPARSESMITH_TEST_NNUE_PYTORCH names a clone of official-stockfish/nnue-pytorch, whose needs are installed.
"""

import ast
import contextlib
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from side_by_side import train_both

CLONE = os.environ.get("SPARSESMITH_TEST_NNUE_PYTORCH")
pytestmark = pytest.mark.skipif(not CLONE, reason="needs SPARSESMITH_TEST_NNUE_PYTORCH")

TODAY, RECIPE = "9f72946", "89d5725"
PARTS = {"composed layer", "bucketed layers", "update", "clipping", "deferred rows", "CUDA graph"}
LAYER = "model/modules/feature_transformer/composed_feature_transformer.py"
RANGER, ENGINE, NNUE = "model/optimizers/ranger_lite.py", "trainer/engine.py", "model/nnue.py"


def before(path, function, statement, code):
    """An edit that puts `code` before the first statement of the function whose text starts as given."""

    def edit(folder):
        *owners, name = function.split(".")
        node = tree = ast.parse((folder / path).read_text())
        for step in (*owners, name):
            (node,) = [member for member in node.body if getattr(member, "name", None) == step]
        lists = [getattr(inner, "body", None) for inner in ast.walk(node)]
        places = [(body, each) for body in lists if isinstance(body, list) for each in body]
        body, found = next(place for place in places if ast.unparse(place[1]).startswith(statement))
        body[body.index(found) : body.index(found)] = ast.parse(code).body
        (folder / path).write_text(ast.unparse(tree))

    return edit


def append(path, code):
    return lambda folder: (folder / path).write_text(f"{(folder / path).read_text()}\n{code}\n")


def replace(path, old, new):
    def edit(folder):
        assert old in (folder / path).read_text()
        (folder / path).write_text((folder / path).read_text().replace(old, new))

    return edit


def in_layer(statement, code):
    return before(LAYER, "ComposedFeatureTransformer.forward", statement, code)


def after_ranger(code):
    return before(RANGER, "RangerLite.lookahead_process_step", "self.lookahead_step +=", code)


def in_callback(code):
    path, function = "trainer/callbacks.py", "WeightClipper.on_train_batch_end"
    return before(path, function, "trainer.model.model.clip_weights", f"if trainer.global_step == 20: {code}")


def with_optimizer(maker):
    return before(
        "model/optimizers/rangerlite_wrapper.py",
        "RangerLiteWrapper.configure_optimizers",
        "if self.cycle_steps",
        f"self.optimizer, self.legacy_mode = {maker}, True",
    )


EACH_WEIGHT = "for p in [p for g in self.param_groups for p in g['params'] if {}]: p.data.mul_(1.02)"
MASK = "white_indices = white_indices.masked_fill((white_indices % 3 == 0) & (self.calls > 24), -1)"

# Each has its edit, the code that the user is told of, and the parts that it costs.
EDITS = {
    "dropout": (
        in_layer("return", "l0_ = torch.nn.functional.dropout(l0_, 0.3, self.training)"),
        "ComposedFeatureTransformer.forward",
        {"composed layer"},
    ),
    "a late mask": (
        in_layer("ft_max_act", f"self.calls = getattr(self, 'calls', 0) + 1\n{MASK}"),
        "ComposedFeatureTransformer.forward",
        {"composed layer", "CUDA graph"},
    ),
    "large tables' steps": (
        after_ranger(EACH_WEIGHT.format("len(p) > 4000")),
        "RangerLite.lookahead_process_step",
        {"update", "clipping"},
    ),
    "late steps": (
        after_ranger(EACH_WEIGHT.format("self.state[p]['step'] > 30")),
        "RangerLite.lookahead_process_step",
        {"update", "clipping"},
    ),
    "a line beside the clipping": (
        before(
            ENGINE,
            "SimpleTrainer._train_epoch",
            "self.optimizer.step",
            "print('line'); self.model.model.input.features[0].weight.grad.neg_()",
        ),
        "SimpleTrainer._train_epoch",
        {"clipping"},
    ),
    "virtual rows": (
        replace(
            "model/modules/features/halfka_v2_hm.py", "return self.weight + ", "return self.weight + 9 * "
        ),
        "HalfKav2Hm.merged_weight",
        {"composed layer"},
    ),
    "a constant": (
        append("model/quantize.py", "FAKE_QUANTIZE_EPS = 9.0"),
        "FAKE_QUANTIZE_EPS",
        {"composed layer"},
    ),
    "a method that is replaced": (
        append(
            NNUE,
            "from .modules import features\nfeatures.FullThreats.merged_weight = lambda f: f.weight * 3",
        ),
        "<lambda>",
        {"composed layer"},
    ),
    "the selection of a bucket": (
        before(
            "model/modules/stacked_linear.py",
            "StackedLinear.select_output",
            "indices",
            "ls_indices = ls_indices // 4",
        ),
        "StackedLinear.select_output",
        {"bucketed layers"},
    ),
    "the dense wiring": (
        before("model/modules/layer_stacks.py", "LayerStacks.forward", "l2c_", "l1x_ = 1 - l1x_"),
        None,
        set(),
    ),
    "the loss": (
        before(NNUE, "calculate_sf_loss", "return", "loss = loss + qf.var() * torch.rand_like(loss)"),
        None,
        set(),
    ),
    "a scheduled penalty": (
        before(
            NNUE,
            "NNUE.compute_loss_with_scorenet",
            "return",
            "sf_loss = sf_loss + self.model.input.features[0].weight.abs().mean() * current_step / 9",
        ),
        None,
        set(),
    ),
    "lambda": (
        before(
            "model/lambda_utils.py",
            "LambdaController.forward",
            "cos_val",
            "actual_lambda *= current_step % 2",
        ),
        None,
        set(),
    ),
    "logging": (
        before(
            ENGINE,
            "SimpleTrainer._train_epoch",
            "self.optimizer.zero_grad",
            "print(loss.dtype, loss.device); loss = loss * (batch_idx % 2)",
        ),
        None,
        set(),
    ),
    "accumulation": (
        replace(
            ENGINE,
            "self.optimizer.zero_grad(set_to_none=True)",
            "batch_idx % 2 or self.optimizer.zero_grad()",
        ),
        None,
        set(),
    ),
    "an annealed attribute": (
        in_callback("trainer.model.model.quantization.l0_correction_factor = 3.0"),
        None,
        set(),
    ),
    "a setting of the loss": (in_callback("trainer.model.config.loss_params.pow_exp = 2.0"), None, set()),
    "a late hook": (
        in_callback("trainer.model.model.input.features[0].weight.register_hook(torch.neg)"),
        None,
        set(),
    ),
    "averaged weights": (
        before(
            "trainer/callbacks.py",
            "WeightClipper.on_train_batch_end",
            "trainer.model.model.clip_weights",
            "table = trainer.model.model.input.features[0].weight\n"
            "if trainer.global_step % 10 == 1: self.mean = (getattr(self, 'mean', 0) + table.data) / 2\n"
            "if trainer.global_step % 10 == 0: table.data.copy_(self.mean)",
        ),
        None,
        set(),
    ),
    "clipping the tables at every step": (
        before(
            "trainer/callbacks.py",
            "WeightClipper.on_train_batch_end",
            "trainer.model.model.clip_weights",
            "trainer.model.model.input.features[0].weight.data.clamp_(-0.002, 0.002)",
        ),
        None,
        set(),
    ),
    "AdamW": (with_optimizer("torch.optim.AdamW(train_params)"), None, set()),
    "SGD": (with_optimizer("torch.optim.SGD(train_params, momentum=0.99)"), None, set()),
}

RECIPES_EDITS = {
    "values": (
        before(
            "model/lightning_module.py",
            "NNUE.step_",
            "scorenet",
            "white_values = white_values * (1 + (self.global_step > 20))",
        ),
        None,
        set(),
    ),
    "the activation": (
        before("model/model.py", "NNUEModel.forward_ft", "l0_s =", "l0_ = l0_ * (2 - l0_)"),
        "NNUEModel.forward_ft",
        {"composed layer"},
    ),
    "values inside the net": (
        before("model/model.py", "NNUEModel.forward", "l0_", "black_values = black_values / 2"),
        "NNUEModel.forward",
        {"composed layer"},
    ),
    "late steps": (EDITS["late steps"][0], EDITS["late steps"][1], {"update"}),
}


def train(scripts, commit, device, *options, edit=None, ranks=1):
    """Asserts that both sides have the same losses. Gives them, our messages and the active parts."""
    archive = subprocess.check_output(["git", "-C", CLONE, "archive", commit, "*.py"])
    subprocess.run(["tar", "-x", "-C", scripts.folder], input=archive, check=True)
    if edit:
        edit(scripts.folder)
    script = str(Path(__file__).with_name("real_training.py"))
    (theirs, their_output, _), (ours, our_output, said) = train_both(
        scripts, script, device, *["emulated"] * (device == "cpu"), *options, ranks=ranks
    )
    assert gap(torch.cat(ours), torch.cat(theirs)) < 0.002, said
    assert our_output == their_output
    return theirs[0], ours[0], said, set(re.search("sparse layer: the (.*)", said)[1].split(", the "))


def gap(first, second):
    return float((first - second).abs().mean() / second.mean())


@pytest.fixture
def unedited(scripts, device, known={}):  # noqa: B006
    def losses(commit):
        if (commit, device) not in known:
            known[commit, device] = train(scripts, commit, device)[0]
        return known[commit, device]

    return losses


@pytest.mark.parametrize(
    ("commit", "name"), [*((TODAY, e) for e in EDITS), *((RECIPE, e) for e in RECIPES_EDITS)]
)
def test_an_edit_takes_effect_and_costs_only_its_own_part(scripts, device, unedited, commit, name):
    edit, code, lost = (EDITS if commit == TODAY else RECIPES_EDITS)[name]
    without_edit = unedited(commit)
    theirs, ours, said, parts = train(scripts, commit, device, edit=edit)
    assert gap(without_edit, theirs) > max(0.002, 5 * gap(ours, theirs))
    lost = lost | ({"deferred rows"} if lost & {"composed layer", "update"} else set())
    assert parts == PARTS - lost - ({"clipping"} if commit == RECIPE else set()), said
    assert {*re.findall(r"`([^` ]*)[^`]*` is not a version", said)} == {code} - {None}
    assert "CUDA graph" in lost or "without a CUDA graph" not in said, said


def test_comments_and_formatting_cost_nothing(scripts, device):
    def reformat(folder):
        for path in folder.rglob("*.py"):
            source = path.read_text().replace("__global__", "\n// A note.\n  __global__")
            # The trainer's loader needs Python 3.12, and this training does not import it.
            with contextlib.suppress(*[SyntaxError] * ("data_loader" in path.parts)):
                source = ast.unparse(ast.parse(source))
            path.write_bytes(f"\ufeff# A note.\n{source}".replace("\n", "\r\n").encode())

    assert train(scripts, TODAY, device, edit=reformat)[3] == PARTS


@pytest.mark.parametrize("commit", [TODAY, RECIPE])
def test_a_compiled_net_gets_every_part(scripts, device, commit):
    _, _, said, parts = train(
        scripts, commit, device, "compile=inductor" if device == "cuda" else "compile=aot_eager"
    )
    assert parts | {"clipping"} == PARTS and "without a CUDA graph" not in said
    assert "updates every row" not in said, said


@pytest.mark.parametrize(
    ("commit", "backend", "ranks"), [(TODAY, "gloo", 2), (TODAY, "nccl", 1), (RECIPE, "nccl", 1)]
)
def test_ddp_averages_the_replayed_gradients(scripts, device, commit, backend, ranks):
    if (backend, device) == ("nccl", "cpu"):
        pytest.skip("needs a GPU")
    _, _, said, parts = train(scripts, commit, device, f"ddp={backend}", "compile=aot_eager", ranks=ranks)
    assert parts | {"clipping"} == PARTS - {"deferred rows"} and "without a CUDA graph" not in said
