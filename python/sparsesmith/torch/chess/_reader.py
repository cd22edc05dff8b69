"""The native reader as an iterator of tensors."""

import collections
import contextlib
import ctypes
import os
import struct
import weakref
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from ... import _layouts, _native
from ... import _torch_private as private
from .._core import arguments
from ._filters import Filters, native_filters, whole_number

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# One native call waits at most this long, so that neither a fork nor the interpreter's exit waits for data.
_WAIT_MS = 100
# Each read hands the interpreter's lock back and forth and takes an upload, so a block of several batches is
# read at once.
_BLOCK_POSITIONS, _MOST_BLOCK_BATCHES = 1 << 18, 16
# A state ends with the number of positions that have been given since the native state before it, and
# with that number's complement as a check.
_ENDING = struct.Struct("<qq")
_NUMBERS = ("score", "result", "ply", "piece_count")
_POSITION_BYTES = _layouts.BOARD_BYTES + 4 * len(_NUMBERS) + 1


class Positions(NamedTuple):
    """A batch. The boards are uint8 of shape [positions, 32], and the numbers are int32. The score and the
    result, which is -1, 0 or 1, are for the side to move."""

    boards: Tensor
    white_to_move: Tensor
    score: Tensor
    result: Tensor
    ply: Tensor
    piece_count: Tensor


def _columns(buffer: Tensor) -> Positions:
    """All of a block lies in one buffer, so that it takes one upload."""
    size = len(buffer) // _POSITION_BYTES
    boards, numbers, movers = buffer.split_with_sizes(
        [size * _layouts.BOARD_BYTES, size * 4 * len(_NUMBERS), size]
    )
    return Positions(
        boards.view(size, -1), movers.view(torch.bool), *numbers.view(torch.int32).view(-1, size)
    )


class NativeReader:
    """One reader of the C interface. `options` are the fields of sparsesmith_reader_options."""

    def __init__(self, paths: Paths, filters: Filters | None, **options: int) -> None:
        listed = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
        names = [os.fsencode(os.path.expanduser(path)) for path in listed]
        array = (ctypes.c_char_p * len(names))(*names)
        settings = None if filters is None else native_filters(filters)
        given = _native.sized(
            _layouts.ReaderOptions,
            paths=ctypes.addressof(array),
            path_count=len(names),
            filters=settings and ctypes.addressof(settings),
            **options,
        )
        self._handle = ctypes.c_void_p()
        _native.call_on("reader", "create", ctypes.byref(given), ctypes.byref(self._handle))
        # At exit another thread may still be reading, and the process's end frees the reader anyway.
        weakref.finalize(self, _native.destroy, "reader", self._handle).atexit = False

    def read(self, buffer: Tensor, timeout_ms: int = -1) -> int:
        """Gives the number of positions, or -1 if they were not ready in time."""
        size, start = len(buffer) // _POSITION_BYTES, buffer.data_ptr()
        numbers = start + size * _layouts.BOARD_BYTES
        room = _native.sized(
            _layouts.Positions,
            capacity=size,
            boards=start,
            white_to_move=numbers + 4 * size * len(_NUMBERS),
            **{name: numbers + 4 * size * i for i, name in enumerate(_NUMBERS)},
        )
        count = ctypes.c_int64()
        _native.call_on("reader", "read", self._handle, ctypes.byref(room), timeout_ms, ctypes.byref(count))
        return count.value

    def take(self, count: int) -> Positions:
        """Waits for up to `count` positions, and gives them on the CPU."""
        buffer = torch.empty(count * _POSITION_BYTES, dtype=torch.uint8, device="cpu")
        filled = self.read(buffer)
        return Positions(*(column[:filled] for column in _columns(buffer)))

    def save(self) -> bytes:
        state, size = ctypes.c_void_p(), ctypes.c_int64()
        _native.call_on("reader", "save", self._handle, ctypes.byref(state), ctypes.byref(size))
        return ctypes.string_at(state, size.value)

    def load(self, state: bytes) -> None:
        _native.call_on("reader", "load", self._handle, state, ctypes.c_int64(len(state)))


def _fill(native: NativeReader, buffer: Tensor) -> tuple[Tensor, int, bytes]:
    return buffer, native.read(buffer, _WAIT_MS), native.save()


class Reader:
    """Batches of positions from binpack, .bin, bulletformat or viriformat files, on `device`.

    The seed fixes the order, whatever the number of threads. Give every rank the same files and seed.
    `batch_size` is for one rank. Without `cycle` the last batch may be short, and a later loop starts again.
    """

    def __init__(
        self,
        paths: Paths,
        batch_size: int,
        filters: Filters | None = None,
        shuffle: bool = True,
        cycle: bool = True,
        seed: int = 0,
        rank: int = 0,
        ranks: int = 1,
        threads: int | None = None,
        device: torch.device | str | int = "cuda",
    ) -> None:
        self.batch_size = whole_number("batch_size", batch_size)
        for name, value in dict(
            batch_size=batch_size, ranks=ranks, threads=1 if threads is None else threads
        ).items():
            arguments.require_positive(name, whole_number(name, value))
        self._native = NativeReader(
            paths,
            filters,
            shuffle=bool(shuffle),
            cycle=bool(cycle),
            seed=seed,
            rank=whole_number("rank", rank),
            ranks=ranks,
            threads=threads or 0,
            local_ranks=int(
                os.environ.get("LOCAL_WORLD_SIZE") or min(ranks, torch.cuda.device_count() or ranks)
            ),
        )
        self.device = torch.device(device)
        self._uploads: torch.cuda.Stream | None = None
        if self.device.type == "cuda":
            if not torch.cuda.is_available():
                raise ValueError("device is 'cuda', but PyTorch finds no GPU; pass device='cpu'")
            self._uploads = torch.cuda.Stream(self.device)
            self.device = self._uploads.device
        batches = min(max(_BLOCK_POSITIONS // self.batch_size, 1), _MOST_BLOCK_BATCHES)
        self._block_positions = batches * self.batch_size
        # The native states are those at the start of the stream, of this block and of the next.
        self._start = self._state = self._next_state = self._native.save()
        self._given = self._skipped = 0
        self._has_ended = False
        self._batches: collections.deque[Positions] = collections.deque()
        self._block: list[Tensor] = []
        self._consumer: int | None = None
        self._next: Future[tuple[Tensor, int, bytes]] | None = None
        self._process, self._helper = os.getpid(), ThreadPoolExecutor(1)

    def __iter__(self) -> "Reader":
        self._has_ended = False
        return self

    def __next__(self) -> Positions:
        self._make_ready()
        batch = self._batches.popleft()
        self._given += batch.boards.shape[0]
        return batch

    def peek(self, batches: int) -> Positions:
        """Gives the next batch and up to `batches - 1` more as one, without moving past them."""
        self._make_ready()
        return Positions(
            *[column[self._given : self._given + batches * self.batch_size] for column in self._block]
        )

    def _make_ready(self) -> None:
        """Raises StopIteration unless there is a batch, which the current stream may then use."""
        if self._has_ended:
            raise StopIteration
        if self._process != os.getpid():
            self._go_to(self._state, self._given)
        if not self._batches and not self._take_block():
            self._go_to(self._start, 0)
            self._has_ended = True
            raise StopIteration
        if self._uploads is not None and self._consumer != private.current_raw_stream(self.device.index):
            current = torch.cuda.current_stream(self.device)
            current.wait_stream(self._uploads)
            self._block[0].record_stream(current)
            self._consumer = current.cuda_stream

    def state_dict(self) -> dict[str, Any]:
        """Where this rank stands after the last batch that it gave."""
        return {"state": self._state + _ENDING.pack(self._given, ~self._given)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Raises ValueError, and changes nothing, unless the files, seed, filters and rank are the same."""
        if not isinstance(saved := state.get("state"), bytes):
            raise ValueError("this is not a reader's state_dict")
        given, check = _ENDING.unpack(saved[-_ENDING.size :].rjust(_ENDING.size))
        if given != ~check:
            raise ValueError("the reader's state is damaged")
        try:
            self._go_to(saved[: -_ENDING.size], given)
        except ValueError:
            self._go_to(self._state, self._given)
            raise
        self._has_ended = False

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Reader cannot be pickled or copied; make another, and load this one's state_dict()"
        )

    def _go_to(self, state: bytes, given: int) -> None:
        """Drops what was read ahead. A forked child has no helper thread to wait for."""
        if self._process != os.getpid():
            self._process, self._helper = os.getpid(), ThreadPoolExecutor(1)
        elif self._next is not None:
            self._next.exception()
        self._next = None
        self._batches.clear()
        self._native.load(state)
        self._state = self._next_state = state
        self._given = self._skipped = given

    def _order(self, skipped: int) -> Future[tuple[Tensor, int, bytes]]:
        """The helper makes no CUDA call, since one would break the capture of a graph on another thread."""
        size, is_pinned = (skipped + self._block_positions) * _POSITION_BYTES, self._uploads is not None
        buffer = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=is_pinned)
        return self._helper.submit(_fill, self._native, buffer)

    def _take_block(self) -> bool:
        """Gives False at the end of the stream. The upload has a stream of its own, so it overlaps with the
        steps that the GPU still has to run."""
        count, skipped = -1, self._skipped
        while count < 0:
            self._next = self._next or self._order(skipped)
            buffer, count, state_after = self._next.result()
            self._next = self._order(0) if count > skipped else None
        if count <= skipped:
            return False
        with torch.cuda.stream(self._uploads) if self._uploads else contextlib.nullcontext():
            block = _columns(buffer.to(self.device, non_blocking=self._uploads is not None))
        self._block = [column[:count] for column in block]
        columns = [column[skipped:].split(self.batch_size) for column in self._block]
        self._batches.extend(map(Positions, *columns))
        self._state, self._next_state = self._next_state, state_after
        self._given, self._skipped, self._consumer = skipped, 0, None
        return True
