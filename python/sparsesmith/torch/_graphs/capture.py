"""The calls to CUDA: warming up for a graph, capturing it and replaying it."""

import contextlib
import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from ... import _native
from ... import _torch_private as private
from .trace import Obstacle

Result = TypeVar("Result")


def is_on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def current_device() -> torch.device | None:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_initialized() else None


class _PoolMemory:
    """It offers a tensor's bytes through CUDA's array interface, and keeps the graph that owns them alive."""

    def __init__(self, tensor: Tensor, graph: torch.cuda.CUDAGraph) -> None:
        storage, self._graph = tensor.untyped_storage(), graph
        self.__cuda_array_interface__ = {
            "data": (storage.data_ptr(), False),
            "shape": (storage.nbytes(),),
            "typestr": "|u1",
            "version": 2,
        }


def unowned(tensor: Tensor, graph: torch.cuda.CUDAGraph) -> Tensor:
    """An alias of a tensor that the graph made. Later captures in its pool may use the same memory."""
    if tensor.layout is not torch.strided or tensor.numel() == 0:
        return tensor.detach()
    storage = torch.as_tensor(_PoolMemory(tensor, graph), device=tensor.device).untyped_storage()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """A graph that the garbage collector destroyed during a capture would spoil it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Capturer:
    """A graph needs a stream other than the default one. Warm-up runs there too, because autograd ties each
    parameter to the stream on which it was last used, and libraries keep a workspace for each stream."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device)
        self._ordinal = self._stream.device_index

    @contextlib.contextmanager
    def on_own_stream(self) -> Iterator[None]:
        current = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(current)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            current.wait_stream(self._stream)

    @contextlib.contextmanager
    def noting_waits(self, note: Callable[[str], None]) -> Iterator[None]:
        """Notes the lines at which this thread waits for the GPU. Other warnings are shown as usual."""
        thread, mode, show = threading.get_ident(), torch.cuda.get_sync_debug_mode(), warnings.showwarning

        def sort(message: Any, category: Any, filename: str, lineno: int, *rest: Any, **more: Any) -> None:
            if "synchroniz" not in str(message).lower():
                show(message, category, filename, lineno, *rest, **more)
            elif "called a" in str(message) and threading.get_ident() == thread:
                note(f"it waits for the GPU at {filename}:{lineno}; return the tensor, and read it outside")

        with warnings.catch_warnings():
            warnings.filterwarnings("always", ".*synchroniz")
            warnings.showwarning = sort
            torch.cuda.set_sync_debug_mode(max(mode, 1))
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode(mode)

    def free_memory(self) -> None:
        gc.collect()
        torch.cuda.synchronize(self.device)
        torch.cuda.empty_cache()

    def capture(
        self, work: Callable[[], Result], beside: torch.cuda.CUDAGraph | None
    ) -> tuple[torch.cuda.CUDAGraph, Result]:
        """The graph shares the memory pool of `beside`. If the work cannot be captured, none of it runs.

        Other threads may use the GPU meanwhile, as a data loader's does.
        """
        graph = torch.cuda.CUDAGraph()
        vars(graph)["checks_its_inputs"] = True  # Deferred rows need not catch up for its replays.
        pool = torch.cuda.graph_pool_handle() if beside is None else beside.pool()
        torch.cuda.synchronize(self.device)
        # Autocast's cache would hand the graph weights that were cast before it, and never cast them again.
        torch.clear_autocast_cache()
        with _without_collector(), self.on_own_stream():
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                try:
                    result = work()
                except BaseException:
                    self._abandon(graph, pool)
                    raise
                self._end(graph, pool)
            except (_native.BadIndexError, _native.NotFiniteError):
                raise
            except Exception as error:
                reason = str(error).strip().partition("\n")[0] or type(error).__name__
                raise Obstacle(f"its capture failed: {reason}") from error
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
            private.end_allocating_to_pool(self._ordinal, pool)
            # PyTorch's generator is still capturing too, and an empty capture resets it.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                empty = torch.cuda.CUDAGraph()
                empty.capture_begin(capture_error_mode="thread_local")
                empty.capture_end()
            raise

    def replay(self, graph: torch.cuda.CUDAGraph) -> None:
        """Raises for a bad index that an earlier replay met, as a launch would."""
        _native.check_thread(self._ordinal)
        graph.replay()
