"""Records the versions of a trainer's code that the drop-in may stand in for, in trainers/known.json.

    python scripts/record_trainer.py CHECKOUT                  # every commit up to the checkout's HEAD
    python scripts/record_trainer.py CHECKOUT --commit 6cf793e

A version is recorded only if its stand-in passes a trial beside it. A trial cannot see everything, so read
each new version that is printed before you commit the record. Trying a CUDA kernel takes a GPU and CuPy.
The data loader needs a built checkout, so record_loader.py records it.
"""

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from sparsesmith.trainers import known, nnue_pytorch
from sparsesmith.trainers.recognise import comparison, discovery, stand_ins

RECORD = Path(__file__).parents[1] / "python/sparsesmith/trainers/known.json"
OWNERS = {patch.owner for patch in nnue_pytorch.PATCHES if patch.owner} - {"NNUE", "FixedNumBatchesDataset"}
DEFINITIONS = re.compile(
    rf"^(class ({'|'.join(OWNERS)}|\w+Function)\b|def double_feature_transform)", re.MULTILINE
)

# It has a piece's name, its digests, and why its trial failed if it did.
Found = tuple[str, str, str | None]


class _AbsentPackages:
    """Old trainers import packages that are long gone, and that no recorded code calls."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.startswith(self._names) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = lambda name: getattr(mock.Mock(), name)
        return module

    def exec_module(self, module: ModuleType) -> None:
        pass


def _try_layer(layer: stand_ins.SparseLayer, options: stand_ins.Options) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    indices = torch.randint(100, (64, 8), dtype=torch.int32, device=device)
    indices[:, 6:] = -1
    view, table = (
        [indices, (indices >= 0).float()],
        [torch.randn(shape, device=device) for shape in ((100, 264), 264)],
    )
    us, buckets = view[1][:, :1].contiguous(), indices[:, 0].long() % 8
    fused = [us, 1 - us, indices, indices.flip(0), buckets, *table, 1.0, 256]
    arguments = fused if layer.kind.is_clamped else [*view * len(layer.kind.views), *table]
    if not layer.takes_values:
        arguments = [None if given is view[1] else given for given in arguments]
    layer.compare(arguments, options, layer.kind.readings(), is_first=True)


def _subjects(modules: list[ModuleType]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    named: dict[str, Any] = {
        name: value for module in modules for name, value in vars(module).items() if isinstance(value, type)
    }
    layer, model, quantization = map(
        named.get, ("ComposedFeatureTransformer", "NNUEModel", "QuantizationManager")
    )
    if hasattr(layer, "merged_weight_and_bias"):
        yield "layer", (layer, layer, quantization)
    elif layer and hasattr(model, "forward_ft"):
        yield "model", (model, model, layer, quantization)
    for feature in named["InputFeature"].__subclasses__() if "InputFeature" in named else ():
        yield "feature", (feature,)
    for name, piece in (("StackedLinear",) * 2, ("FactorizedStackedLinear",) * 2, ("RangerLite", "ranger")):
        if name in named:
            yield piece, (named[name], named[name])
    if hasattr(net := named.get("NNUE"), "compute_loss_with_scorenet"):
        yield "objective", (net, net, named["LambdaController"])
    if "SimpleTrainer" in named:
        yield "loop", (named["SimpleTrainer"]._train_epoch,)
    if hasattr(named.get("TerminateOnNaN"), "_is_finite"):
        yield "nan check", (named["TerminateOnNaN"]._is_finite,)


def _survey(folder: Path, has_cupy: bool, recorded: dict[str, dict[str, str]]) -> list[Found]:
    """It runs in a process of its own. The trainer loads other code with and without CuPy."""
    os.chdir(folder)
    sys.meta_path.append(_AbsentPackages(("cupy", "pytorch_lightning", "ranger", "adabelief", "torchviz")))
    if not has_cupy:
        sys.modules["cupy"] = None  # type: ignore[assignment]
    before = set(sys.modules)
    for path in sorted(folder.rglob("*.py")):
        if DEFINITIONS.search(path.read_text(errors="replace")) and not {"tests", "train.py"} & {*path.parts}:
            root = (
                folder
                if path.is_relative_to(folder / "model") or (folder / "trainer") in path.parents
                else path.parent
            )
            sys.path.insert(0, str(root))
            try:
                importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
            except (Exception, SystemExit) as error:
                if has_cupy:
                    print(f"  {path.relative_to(folder)} cannot be imported: {error!r}", file=sys.stderr)
    modules = [sys.modules[name] for name in sys.modules.keys() - before]
    modules = [
        module for module in modules if str(vars(module or os).get("__file__")).startswith(str(folder))
    ]
    discovery.scan_new_modules()
    trials: list[tuple[str, tuple[Any, ...], Callable[[], None] | None]] = [
        (name, subjects, trial and partial(trial, *subjects))
        for name, subjects in _subjects(modules)
        for trial in [known.pieces[name].trial]
    ]
    trials += [
        ("sparse layer", (each.original,), partial(_try_layer, each, each.defaults))
        for each in stand_ins.layers
    ]
    found: list[Found] = []
    for name, subjects, trial in trials:
        digests = " ".join(sorted(known.pieces[name].code(*subjects).digests))
        if any({*digests.split()} <= {*version.split()} for version in recorded.get(name, {}).values()):
            continue
        try:
            known.apart_from_training(trial or (lambda: None))
            found.append((name, digests, None))
        except Exception as error:
            found.append(
                (name, digests, "untried" if isinstance(error, comparison.CannotRun) else repr(error)[:200])
            )
    return found


def write_record(path: Path, recorded: dict[str, dict[str, str]]) -> None:
    path.write_text(json.dumps(dict(sorted(recorded.items())), indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--commit", action="append", help="record only this commit")
    parser.add_argument(
        "--untried", action="store_true", help="also record sparse layers that cannot run here"
    )
    parser.add_argument("--output", type=Path, default=RECORD, help="add to this record")
    args = parser.parse_args()

    def git(*arguments: str) -> bytes:
        return subprocess.check_output(["git", "-C", args.checkout, *arguments])

    for file in {patch.install.rpartition(".")[0] for patch in nnue_pytorch.PATCHES}:
        importlib.import_module(f"{nnue_pytorch.__name__}.{file}")
    importlib.import_module("torch._dynamo")  # Each child would otherwise import it again.
    for package in ("lightning", "torchmetrics", "tyro"):
        with contextlib.suppress(ImportError):
            importlib.import_module(package)
    recorded: dict[str, dict[str, str]] = json.loads(args.output.read_text()) if args.output.exists() else {}
    history = (
        git("rev-list", "--reverse", "--abbrev-commit", "--abbrev=7", "HEAD", "--", "*.py").decode().split()
    )
    seen, printed = set(), set()
    for commit in args.commit or history:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name).resolve()
            subprocess.run(["tar", "-x", "-C", folder], input=git("archive", commit, "*.py"), check=True)
            sources = [(path, path.read_text(errors="replace")) for path in sorted(folder.rglob("*.py"))]
            relevant = tuple(
                text for path, text in sources if DEFINITIONS.search(text) or folder / "model" in path.parents
            )
            if not relevant or relevant in seen:
                continue
            seen.add(relevant)
            for has_cupy in (True, False):
                with multiprocessing.get_context("fork").Pool(1) as child:
                    found = child.apply(_survey, (folder, has_cupy, recorded))
                for piece, digests, failure in dict.fromkeys(found):
                    if failure is None or (failure == "untried" and args.untried):
                        versions = recorded.setdefault(piece, {})
                        count = sum(key.startswith(commit) for key in versions)
                        versions[f"{commit} {count + 1}" if count else commit] = digests
                    if (piece, digests) not in printed:
                        printed.add((piece, digests))
                        print(f"{commit} {piece}: {failure or 'passed'}", flush=True)
    write_record(args.output, recorded)


if __name__ == "__main__":
    main()
