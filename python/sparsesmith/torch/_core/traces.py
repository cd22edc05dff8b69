"""Undoing what a model's forward pass changes besides its outputs."""

import contextlib
import random
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn


@contextlib.contextmanager
def _keeping_buffers() -> Iterator[None]:
    """A module's buffers, such as BatchNorm's statistics, are copied when it is first called."""
    kept: dict[tuple[int, str], tuple[nn.Module, Tensor, Tensor]] = {}
    thread = threading.get_ident()

    def keep(called: nn.Module, _: Any = None) -> None:
        for module in called.modules() if threading.get_ident() == thread else ():
            # A collection's buffers are as large as its tables, and only backward changes them.
            if getattr(module, "forward_keeps_buffers", False):
                continue
            for name, buffer in module.named_buffers(recurse=False):
                if (id(module), name) not in kept and not nn.parameter.is_lazy(buffer):
                    kept[id(module), name] = module, buffer, buffer.detach().clone()

    with nn.modules.module.register_module_forward_pre_hook(torch.compiler.disable(keep)):
        try:
            yield
        finally:
            for (_, name), (module, buffer, before) in kept.items():
                module._buffers[name] = buffer
                if buffer.shape == before.shape:
                    buffer.data.copy_(before)
                else:
                    buffer.data = before


@contextlib.contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Restores the generators of PyTorch, Python and NumPy, and the buffers of the modules called."""
    generators: list[Any] = [(random.setstate, random.getstate())]
    if numpy := sys.modules.get("numpy"):
        generators.append((numpy.random.set_state, numpy.random.get_state()))
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices), _keeping_buffers():
            yield
    finally:
        for restore, state in generators:
            restore(state)
