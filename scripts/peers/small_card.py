"""Keeps PyTorch to the multiprocessors that SPARSESMITH_PROCESSORS names, as the tuner is kept."""

import ctypes
import importlib
import os
from typing import Any

import torch

_STREAMS_IN_POOL = 32
_contexts: list[Any] = []


def enter() -> None:
    """Makes a stream of a green context the current one. It must come before PyTorch makes any stream."""
    if _contexts or not (processors := int(os.environ.get("SPARSESMITH_PROCESSORS", 0))):
        return
    from torch.cuda.green_contexts import GreenContext

    torch.zeros(1, device="cuda")
    driver, primary = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    driver.cuCtxGetCurrent(ctypes.byref(primary))
    _contexts.append(GreenContext.create(num_sms=processors, device_id=torch.cuda.current_device()))
    _contexts[0].set_context()
    # A stream belongs to the context in which it was made, and graphs are captured on streams of this pool.
    pool: list[Any] = [torch.cuda.Stream() for _ in range(_STREAMS_IN_POOL)]
    driver.cuCtxSetCurrent(primary)
    torch.cuda.set_stream(pool[-1])


def enter_with_cupy() -> None:
    """nnue-pytorch launches on CuPy's current stream, which only the calling thread has."""
    enter()
    if _contexts:
        importlib.import_module("cupy").cuda.ExternalStream(torch.cuda.current_stream().cuda_stream).use()
        torch.autograd.set_multithreading_enabled(False)
