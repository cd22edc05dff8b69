"""The patch, on stand-ins that have the layouts of nnue-pytorch's `model` package."""

import pytest
import torch

from sparsesmith.torch._core.arguments import is_supported

FUSED_LAYOUT = {
    "definition": """
        import oracle

        def double_feature_transform(us, them, white_indices, black_indices, psqt_indices, weight, bias,
                                     max_ft_activation, l1_size, backend="auto"):
            if weight.is_meta:
                return "theirs"
            given = us, them, white_indices, black_indices, psqt_indices, weight, bias
            return [out.float() for out in oracle.double_feature_transform(*given, 1.0, l1_size)]
    """,
    "composed_feature_transformer": """
        import oracle, torch
        from .definition import double_feature_transform

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight, self.bias = map(torch.nn.Parameter, oracle.table(60, 40))

            def forward(self, *batch):
                return double_feature_transform(*batch, self.weight, self.bias, 1.0, 32, "auto")

            def expected(self, *batch):
                return oracle.double_feature_transform(*batch, self.weight, self.bias, 1.0, 32)

        def make_batch():
            return oracle.positions(5, 12, 60)
    """,
    "__init__": "from .composed_feature_transformer import Net, make_batch",
}

OLDER_LAYOUT = {
    "module": """
        import oracle, torch

        class SparseLinearFunction:
            @staticmethod
            def apply(indices, values, weight, bias):
                if weight.is_meta:
                    return "theirs"
                return oracle.sparse_linear(indices, weight, bias, values=values).float()

        class FeatureTransformer(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight, self.bias = map(torch.nn.Parameter, oracle.table(60, 40))

            def forward(self, feature_indices, feature_values):
                return SparseLinearFunction.apply(feature_indices, feature_values, self.weight, self.bias)

        class DoubleFeatureTransformer(FeatureTransformer):
            def forward(self, feature_indices_0, feature_values_0, feature_indices_1, feature_values_1):
                table = self.weight, self.bias
                first = SparseLinearFunction.apply(feature_indices_0, feature_values_0, *table)
                second = SparseLinearFunction.apply(feature_indices_1, feature_values_1, *table)
                return first if isinstance(first, str) else (first, second)

            def expected(self, *batch):
                table = self.weight, self.bias
                return [oracle.sparse_linear(batch[i], *table, values=batch[i + 1]) for i in (0, 2)]

        def make_batch():
            return [x for _ in range(2) for x in (oracle.ragged_indices(5, 12, 60), oracle.on_grid(5, 12))]
    """,
    "__init__": "from .module import DoubleFeatureTransformer as Net, make_batch",
}

TRAIN = """
    import sys, model, sparsesmith.torch as sst
    model.Net()(*model.make_batch())
    sys.stdout.write(" ".join(["ours" if sst.explain() else "theirs", *sys.argv[1:]]) + "\\n")
"""


def write_trainer(scripts, layout):
    scripts.write("model/__init__.py", "from .modules.feature_transformer import Net, make_batch")
    scripts.write("model/modules/__init__.py", "")
    for name, source in layout.items():
        scripts.write(f"model/modules/feature_transformer/{name}.py", source)
    scripts.write("train.py", TRAIN)


@pytest.mark.parametrize("layout", [FUSED_LAYOUT, OLDER_LAYOUT], ids=["fused", "older"])
def test_a_patched_model_trains_copies_saves_forks_and_falls_back(scripts, layout):
    write_trainer(scripts, layout)
    source = """
        import copy, io, multiprocessing, model, oracle, torch, sparsesmith.torch as sst

        def forward_only(net):  # PyTorch forbids autograd in a forked child.
            batch = model.make_batch()
            oracle.assert_close(net(*batch)[0], net.expected(*batch)[0])

        def check(net):
            sst.patch_nnue_pytorch()
            batch = model.make_batch()
            oracle.assert_same(net(*batch), net.expected(*batch), list(net.parameters()))

        if __name__ == "__main__":
            torch.set_num_threads(1)
            net = model.Net()
            keys = list(net.state_dict())
            net(*model.make_batch())
            assert not sst.explain()
            check(net)
            check(copy.deepcopy(net))
            saved = io.BytesIO()
            torch.save(net, saved)
            assert b"sparsesmith" not in saved.getvalue() and list(net.state_dict()) == keys
            check(torch.load(io.BytesIO(saved.getvalue()), weights_only=False))
            batch = model.make_batch()
            compiled = torch.compile(net, fullgraph=True, backend="aot_eager")
            oracle.assert_same(compiled(*batch), net.expected(*batch), list(net.parameters()))
            for method, work in (("fork", forward_only), ("spawn", check)):
                child = multiprocessing.get_context(method).Process(target=work, args=(net,))
                child.start()
                child.join()
                assert child.exitcode == 0, method

            elsewhere = copy.deepcopy(net).to("meta")
            assert [elsewhere(*batch), elsewhere(*batch)] == ["theirs", "theirs"]
    """
    messages = scripts.run_source(source).stderr
    assert messages.count("agree with the trainer's") == 2, "once here and once in the spawned process"
    assert messages.count("on meta, so the trainer keeps its own kernels") == 1


def test_rocm_is_not_mistaken_for_cuda(monkeypatch):
    assert is_supported(torch.device("cuda"))
    monkeypatch.setattr(torch.version, "hip", "6.2")
    assert not is_supported(torch.device("cuda"))
    assert not is_supported(torch.device("mps"))


def test_run_patches_with_no_edit_through_exec_and_torchrun(scripts):
    write_trainer(scripts, FUSED_LAYOUT)
    scripts.write(
        "launcher.py",
        """
        import os, sys
        assert "torch" not in sys.modules
        os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
        """,
    )
    run = ("-m", "sparsesmith", "run")
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1")
    assert scripts.run(*run, "train.py", "--flag", "a b").stdout == "ours --flag a b\n"
    under_torchrun = scripts.run(*torchrun, *run, "launcher.py", "train.py")
    assert under_torchrun.stdout == "ours\n" * 2
    around_torchrun = scripts.run(*run, *torchrun, "train.py")
    assert around_torchrun.stdout == "ours\n" * 2
    for messages in (under_torchrun.stderr, around_torchrun.stderr):
        assert "none of" not in messages and messages.count("sparsesmith: ran double-transformer") == 1


def test_mode_off_leaves_the_trainer_alone(scripts):
    write_trainer(scripts, FUSED_LAYOUT)
    result = scripts.run("-m", "sparsesmith", "run", "train.py", SPARSESMITH_MODE="off")
    assert result.stdout == "theirs\n"
    assert not scripts.db.exists()


def test_run_says_when_there_is_nothing_to_run_or_patch(scripts):
    assert (
        "no script or program 'absent.py'"
        in scripts.run("-m", "sparsesmith", "run", "absent.py", status=2).stderr
    )
    assert (
        "nothing was patched"
        in scripts.run("-m", "sparsesmith", "run", scripts.write("other.py", "import torch")).stderr
    )


def test_a_run_has_one_summary_for_all_of_its_processes(scripts):
    write_trainer(scripts, FUSED_LAYOUT)
    scripts.write("convert.py", "import torch\ntorch.nn.Linear(2, 2)")
    source = """
        import subprocess, sys, torch
        for script in ("train.py", "convert.py", "train.py"):
            subprocess.run([sys.executable, "-u", script], check=True)
    """
    lines = scripts.run("-m", "sparsesmith", "run", scripts.write("recipe.py", source)).stderr.splitlines()
    assert [line for line in lines if "ran " in line or "none of" in line] == lines[-1:]
    assert lines[-1].startswith("sparsesmith: ran double-transformer on cpu (default kernels)")
