"""Put on PYTHONPATH by `sparsesmith run`: patches nnue-pytorch as soon as its `model` package is imported.

Nothing heavy is imported before then, since launchers set thread counts that must precede PyTorch.
"""

import atexit
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType


class PatchAfterImport:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "model":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            from sparsesmith.torch import patch_nnue_pytorch

            patch_nnue_pytorch()

        spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


def warn_if_unpatched() -> None:
    trained = "torch.optim" in sys.modules and sys.argv[0].endswith(".py")
    is_helper = "torch.distributed.run" in sys.modules or "site-packages" in sys.argv[0]
    if trained and not is_helper and "sparsesmith.torch" not in sys.modules:
        print(
            f"sparsesmith: {sys.argv[0]} never imported nnue-pytorch's `model`, so nothing was patched",
            file=sys.stderr,
        )


def run_hidden_sitecustomize() -> None:
    """The system may have its own, which this file hides."""
    here = os.path.dirname(os.path.abspath(__file__))
    spec = importlib.machinery.PathFinder.find_spec(
        "sitecustomize", [folder for folder in sys.path if os.path.abspath(folder) != here]
    )
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, PatchAfterImport())
atexit.register(warn_if_unpatched)
run_hidden_sitecustomize()
