import contextlib
import os
import random
import runpy
import subprocess
import sys
import tempfile
import textwrap
from unittest import mock

import pytest
import torch

# Set before the runtime exists, so that no test touches the user's cache.
_cache_folder = tempfile.TemporaryDirectory(prefix="sparsesmith-test-")
os.environ["SPARSESMITH_DB"] = os.path.join(_cache_folder.name, "tuning.db")
os.environ["XDG_CACHE_HOME"] = _cache_folder.name
os.environ.pop("SPARSESMITH_MODE", None)
os.environ.pop("SPARSESMITH_LOG", None)

# PyTorch's latest releases have no TorchScript.
for _name in {"script", "trace"} - set(vars(torch.jit)):
    setattr(torch.jit, _name, lambda *args, **kwargs: pytest.skip("needs TorchScript"))


def pytest_addoption(parser):
    parser.addoption("--shuffle", type=int, metavar="SEED", help="run the tests in a random order")


def pytest_collection_modifyitems(config, items):
    if (seed := config.getoption("shuffle")) is not None:
        random.Random(seed).shuffle(items)


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU")
    if torch.cuda.is_available():
        config.small_card = runpy.run_path(str(config.rootpath / "scripts/peers/small_card.py"))
        config.small_card["enter"]()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


def process_wide_settings():
    return {
        "environment": {name: value for name, value in os.environ.items() if name.startswith("SPARSESMITH")},
        "folder": os.getcwd(),
        "determinism": torch.are_deterministic_algorithms_enabled(),
        "precision": torch.get_float32_matmul_precision(),
        "default type": torch.get_default_dtype(),
        "gradients": torch.is_grad_enabled(),
        "process group": torch.distributed.is_initialized(),
    }


@pytest.fixture(autouse=True)
def same_start():
    """Each test starts from the same state, whichever ran before it, and must leave the settings as they
    were."""
    from sparsesmith import _messages, _native
    from sparsesmith.torch._core.kept_gradients import Keeper

    torch.manual_seed(0)
    _messages._said.clear()
    _native._process.is_deterministic = Keeper.wants_squares = False
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
    before = process_wide_settings()
    yield
    assert process_wide_settings() == before


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def graph_device(device):
    """A device with CUDA graphs, which are emulated on the CPU."""
    import emulated_graphs

    with emulated_graphs.emulation() if device == "cpu" else contextlib.nullcontext():
        yield device


@pytest.fixture
def said():
    """Gives all that has been said once since the test began."""
    from sparsesmith import _messages

    return lambda: " | ".join(sorted(_messages._said))


@pytest.fixture
def replays(graph_device):
    """Gives the number of graphs that have been replayed since the test began, apart from backward's."""
    from sparsesmith.torch._graphs import capture

    kind = capture.Capturer
    with mock.patch.object(kind, "replay", autospec=True, side_effect=kind.replay) as replay:
        yield lambda: replay.call_count


class Scripts:
    """Runs Python in fresh processes that share a cold cache."""

    def __init__(self, folder):
        self.folder = folder
        self.db = folder / "cache" / "tuning.db"

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return str(path)

    def start(self, *arguments, **variables):
        folders = [
            os.path.dirname(__file__),
            *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)),
        ]
        path = os.pathsep.join(map(os.path.abspath, folders))
        environment = {**os.environ, "SPARSESMITH_DB": str(self.db), "PYTHONPATH": path, **variables}
        return subprocess.Popen(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def run(self, *arguments, status=0, **variables):
        process = self.start(*arguments, **variables)
        try:
            out, err = process.communicate(timeout=400)
        finally:
            process.kill()
        assert process.returncode == status, out + err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def run_ranks(self, count, *arguments, after=()):
        """Each process gets its rank between `arguments` and `after`. Gives what each printed."""
        ranks = [self.start(*arguments, str(rank), *after, OMP_NUM_THREADS="1") for rank in range(count)]
        try:
            said = [rank.communicate(timeout=400) for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
        assert [rank.returncode for rank in ranks] == [0] * count, "".join(out + err for out, err in said)
        return [out for out, _ in said]

    def run_source(self, source, *arguments, **variables):
        return self.run(self.write("script.py", source), *arguments, **variables)


@pytest.fixture
def scripts(tmp_path):
    return Scripts(tmp_path)
