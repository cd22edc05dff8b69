"""Warming up for a CUDA graph, capturing it, and bounding how often that happens."""

import contextlib
import gc
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ... import _native
from .._core.launch import refresh

Result = TypeVar("Result")


class CaptureError(Exception):
    """The work cannot be captured. None of it has run on the GPU."""


class CaptureBudget:
    """Allows a burst of captures, and then one for every few hundred steps, so they never dominate a run."""

    BURST, STEPS_FOR_ONE = 8, 256

    def __init__(self) -> None:
        self._credit = self.BURST * self.STEPS_FOR_ONE

    def count_step(self) -> None:
        self._credit = min(self._credit + 1, self.BURST * self.STEPS_FOR_ONE)

    def spend(self) -> bool:
        allowed = self._credit >= self.STEPS_FOR_ONE
        self._credit -= self.STEPS_FOR_ONE * allowed
        return allowed


def global_settings() -> Hashable:
    """The switches that choose which kernels a step launches. It first takes up any new winners."""
    if _native.is_refresh_due():
        refresh()
    return (
        _native.reloads(),
        torch.is_grad_enabled(),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
        torch.are_deterministic_algorithms_enabled(),
    )


def layout_of(tensor: Tensor) -> Hashable:
    return tensor.shape, tensor.dtype, tensor.device


def copy_inputs(places: Sequence[Tensor], tensors: Sequence[Tensor]) -> None:
    if places:
        torch._foreach_copy_(list(places), list(tensors), non_blocking=True)


class Capturer:
    """A graph needs a stream other than the default one. Warm-up runs there too, because autograd ties each
    parameter to the stream on which it was last used, and libraries keep a workspace for each stream."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device)

    @contextlib.contextmanager
    def on_own_stream(self) -> Iterator[None]:
        current = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(current)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            current.wait_stream(self._stream)

    def capture(self, work: Callable[[], Result], pool: Any = None) -> tuple[torch.cuda.CUDAGraph, Result]:
        """Other threads may use the GPU meanwhile, as a data loader's does."""
        graph = torch.cuda.CUDAGraph()
        pool = pool or torch.cuda.graph_pool_handle()
        # A graph that the collector destroyed during the capture would spoil it.
        gc.collect()
        torch.cuda.synchronize(self.device)
        torch.cuda.empty_cache()
        # Autocast's cache would hand the graph weights that were cast before it, and never cast them again.
        torch.clear_autocast_cache()
        with self.on_own_stream():
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                try:
                    result = work()
                except BaseException:
                    self._abandon(graph, pool)
                    raise
                self._end(graph, pool)
            except _native.BadIndexError:
                raise
            except Exception as error:
                raise CaptureError(str(error).strip().partition("\n")[0] or type(error).__name__) from error
            finally:
                torch.clear_autocast_cache()
        return graph, result

    def _abandon(self, graph: torch.cuda.CUDAGraph, pool: Any) -> None:
        with contextlib.suppress(RuntimeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._end(graph, pool)

    def _end(self, graph: torch.cuda.CUDAGraph, pool: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # PyTorch's allocator is still capturing, as is its generator, which an empty capture resets.
            with contextlib.suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(self._stream.device_index, pool)
                torch._C._cuda_releasePool(self._stream.device_index, pool)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                empty = torch.cuda.CUDAGraph()
                empty.capture_begin(capture_error_mode="thread_local")
                empty.capture_end()
            raise

    def replay(self, graph: torch.cuda.CUDAGraph) -> None:
        """Raises for a bad index that an earlier replay met, as a launch would."""
        _native.check_thread(self._stream.device_index)
        graph.replay()
