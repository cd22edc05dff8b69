"""Starts the drop-in, and keeps it looking for sparse layers as the trainer imports and builds its model."""

import atexit
import functools
import os
import sys
import threading
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import _imports, _native, _run_log
from .._messages import say_once
from .._switches import parts_named
from .._torch_private import called_while_tracing, never_traced
from . import known, nnue_pytorch, summary
from .recognise import discovery

# By this step, each part has either run or been declined.
_STEPS_TO_SETTLE = 6


class _State:
    def __init__(self) -> None:
        self.turned_off: frozenset[str] = frozenset()
        self.has_started = self.is_under_run = False
        self.steps = 0
        self.unpatched: dict[ModuleType, None] = {}
        self.model_classes: set[type] = set()
        self.scanning = threading.Lock()


_state = _State()


def _scan() -> None:
    """A scan imports our own modules, which must not start another."""
    if not _state.scanning.acquire(blocking=False):
        return
    try:
        _state.unpatched |= dict.fromkeys(discovery.scan_new_modules())
        # A class with one of the trainer's names counts only in a process that has a sparse layer.
        while _state.unpatched and discovery.has_found_any():
            nnue_pytorch.install(_state.unpatched.popitem()[0], _state.turned_off)
        if discovery.has_found_any():
            _fuse_pytorchs_optimizers()
    finally:
        _state.scanning.release()


@functools.cache
def _fuse_pytorchs_optimizers() -> None:
    if "update" not in _state.turned_off:
        from .nnue_pytorch import update

        update.patch_pytorchs()


def _on_parameter(owner: nn.Module, *_: Any) -> None:
    """No import follows the definition of a layer in the main script, but the making of its model does."""
    if type(owner) not in _state.model_classes:
        _state.model_classes.add(type(owner))
        _scan()


def _report() -> None:
    if _state.is_under_run and not discovery.is_off() and _native.warns():
        _run_log.append(summary.report(discovery.has_found_any(), _state.steps > 0))


@called_while_tracing
def _count_step() -> bool:
    if _native.is_self_check():
        return True
    _state.steps += 1
    known.check_again()
    if _state.steps == 1 and not _native.history() and not discovery.is_off():
        why = summary.why_nothing_ran(discovery.has_found_any())
        say_once(f"warning: this process trains, and has launched none of sparsesmith's kernels: {why}")
    if (
        _state.steps == _STEPS_TO_SETTLE
        and (parts := summary.active_parts())
        and os.environ.get("RANK", "0") == "0"
    ):
        say_once(f"active beyond the sparse layer: {', '.join(parts)}")
    # A process may be killed, or end without Python's exit handlers.
    if _state.steps in (1, _STEPS_TO_SETTLE):
        _report()
    return True


def _after_step(*_: Any) -> None:
    _count_step()


def _at_exit() -> None:
    # Launchers and loaders' workers build no model. After an exception, that is what the user should see.
    script = sys.argv[0] if sys.argv else ""
    is_script = _state.is_under_run and script.endswith(".py") and not discovery.is_installed(script)
    should_have_launched = (_state.model_classes or is_script) and not hasattr(sys, "last_value")
    if _native.history() or (should_have_launched and _state.is_under_run):
        _report()
    elif should_have_launched and _state.steps == 0 and not discovery.is_off():
        why = summary.why_nothing_ran(discovery.has_found_any())
        say_once(f"this process ran none of sparsesmith's kernels: {why}")


@never_traced
def _on_sparse_batch(layer: nn.Linear, batch: Tensor) -> Tensor:
    if "linear" in _state.turned_off or discovery.is_off():
        return F.linear(batch, layer.weight, layer.bias)
    from .recognise import linear_layers

    return linear_layers.forward(layer, batch)


def _watch_linear_layers() -> None:
    original = nn.Linear.forward

    # TorchScript compiles the original's source with this module's names, so `F` must be among them.
    @functools.wraps(original)
    def forward(self: nn.Linear, input: Tensor) -> Tensor:
        if type(input) is not Tensor or input.layout is torch.strided:
            return original(self, input)
        result: Tensor = _on_sparse_batch(self, input)
        return result

    nn.Linear.forward = forward  # type: ignore[method-assign]


def _start() -> None:
    _state.has_started = True
    nn.modules.module.register_module_parameter_registration_hook(_on_parameter)
    register_optimizer_step_post_hook(_after_step)
    atexit.register(_at_exit)
    _watch_linear_layers()


def follow_run() -> None:
    """`sparsesmith run` calls this after each import, from PyTorch's on."""
    if not _state.is_under_run:
        _state.is_under_run = True
        _state.turned_off |= parts_named("--without")
        if not _state.has_started:
            _start()
    _scan()


def patch(without: str | Iterable[str] = ()) -> None:
    """`sparsesmith.torch.patch_nnue_pytorch` is the public name of this function, and describes it."""
    _state.turned_off |= parts_named("--without", without)
    if discovery.is_off():
        return
    _scan()
    if _state.has_started:
        return
    from .recognise.survey import may_have_sparse_layer

    if not discovery.has_found_any() and not may_have_sparse_layer():
        raise RuntimeError(
            "sparsesmith does not know this trainer's layout: no function on sys.path takes indices, a "
            f"weight and a bias, and none makes a sparse batch. Run from the trainer's folder. "
            f"{summary.BY_HAND}"
        )
    _start()
    _imports.call_after_imports(_scan)
