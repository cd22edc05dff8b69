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
from torch._compile import _disable_dynamo
from torch.nn import functional as F
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import _imports, _native
from .._messages import called_while_tracing, say_once
from .._switches import parts_turned_off
from . import discovery, summary


class _State:
    def __init__(self) -> None:
        self.turned_off: frozenset[str] = frozenset()
        self.has_started = self.is_under_run = self.has_stepped = False
        self.model_classes: set[type] = set()
        self.scanning = threading.Lock()


_state = _State()


def _on_layer(module: ModuleType) -> None:
    if module.__name__.startswith("model.modules."):
        from . import nnue_pytorch

        nnue_pytorch.patch(module, _state.turned_off)


def _scan() -> None:
    """The trials of a scan import modules and build layers, which must not start another."""
    if _state.scanning.acquire(blocking=False):
        try:
            discovery.scan_new_modules(_on_layer)
        finally:
            _state.scanning.release()


def _on_parameter(owner: nn.Module, *_: Any) -> None:
    """No import follows the definition of a layer in the main script, but the making of its model does."""
    if type(owner) not in _state.model_classes:
        _state.model_classes.add(type(owner))
        _scan()


@called_while_tracing
def _check_first_step() -> bool:
    if not _state.has_stepped and not _native.is_self_check():
        _state.has_stepped = True
        if not _native.history() and not discovery.is_off():
            why = summary.why_nothing_ran(discovery.has_found_any())
            say_once(f"warning: this process trains, and has launched none of sparsesmith's kernels: {why}")
    return True


def _after_step(*_: Any) -> None:
    _check_first_step()


def _should_have_launched() -> bool:
    """Launchers and loaders' workers build no model. A process that has taken a step has been warned."""
    if hasattr(sys, "last_value"):  # The user should see the exception that ended the process.
        return False
    if not _state.is_under_run:
        return bool(_state.model_classes) and not _state.has_stepped
    script = sys.argv[0] if sys.argv else ""
    is_helper = "torch.distributed.run" in sys.modules or sys.modules["__main__"].__name__ != "__main__"
    is_script = script.endswith(".py") and not discovery.is_installed(script) and not is_helper
    return bool(_state.model_classes) or is_script


def _at_exit() -> None:
    if ran := _native.history():
        if _state.is_under_run and os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0")) == "0":
            say_once(summary.what_ran(ran, _native.mode()))
    elif _should_have_launched() and not discovery.is_off():
        why = summary.why_nothing_ran(discovery.has_found_any())
        say_once(f"this process ran none of sparsesmith's kernels: {why}")


@_disable_dynamo
def _on_sparse_batch(layer: nn.Linear, batch: Tensor) -> Tensor:
    if "linear" in _state.turned_off or discovery.is_off():
        return F.linear(batch, layer.weight, layer.bias)
    from . import linear_layers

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
        _state.turned_off |= parts_turned_off()
        if not _state.has_started:
            _start()
    _scan()


def patch(without: str | Iterable[str] = ()) -> None:
    """`sparsesmith.torch.patch_nnue_pytorch` is the public name of this function, and describes it."""
    _state.turned_off |= parts_turned_off(without)
    if discovery.is_off():
        return
    _scan()
    if _state.has_started:
        return
    from .survey import may_have_sparse_layer

    if not discovery.has_found_any() and not may_have_sparse_layer():
        raise RuntimeError(
            "sparsesmith does not know this trainer's layout: no function on sys.path takes indices, a "
            f"weight and a bias, and none makes a sparse batch. Run from the trainer's folder. "
            f"{summary.BY_HAND}"
        )
    _start()
    _imports.call_after_imports(_scan)
