"""Put on PYTHONPATH by `sparsesmith run`: starts the drop-in as soon as PyTorch has been imported.

Nothing heavy is imported before then, since launchers set thread counts that must precede PyTorch.
"""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

HERE = os.path.dirname(os.path.abspath(__file__))


def load(name: str, folders: list[str]) -> ModuleType | None:
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def after_import() -> None:
    # A trainer may start a Python of another environment, which has no sparsesmith.
    if hasattr(sys.modules.get("torch"), "compile") and importlib.util.find_spec("sparsesmith"):
        from sparsesmith.trainers import drop_in

        drop_in.follow_run()


if sys.version_info >= (3, 10) and (imports := load("_imports", [os.path.dirname(HERE)])):
    imports.call_after_imports(after_import)
    if run_log := load("_run_log", [os.path.dirname(HERE)]):
        run_log.own_unless_owned()
# The system may have its own, which this file hides.
load("sitecustomize", [folder for folder in sys.path if os.path.abspath(folder) != HERE])
