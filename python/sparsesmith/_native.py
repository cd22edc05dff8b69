"""The C interface, through ctypes. Argument structs are packed as bytes, the cheapest way to build them."""

import atexit
import ctypes
import os
import struct
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from ._paths import LIBRARY, nvrtc_folders, pin_cache_paths

CPU = -1
FORWARD, BACKWARD = 0, 1

_INVALID_ARGUMENT, _WORKSPACE_TOO_SMALL, _BAD_INDEX, _OUT_OF_MEMORY = 1, 2, 3, 5
_MOST_PASSES = 4096
_MODES = (None, "cached", "tune", "frozen", "off")
ROUTES = ("winner", "nearest-batch", "older-source", "default")

Tail = Sequence[float | bytes]


class SparsesmithError(RuntimeError):
    """The library or the program failed."""


class BadIndexError(SparsesmithError, IndexError):
    """An index was past the table. On a GPU, this is raised by a call after the one that met it."""


@dataclass(frozen=True)
class Choice:
    """The kernels that one pass of one problem runs, and why."""

    device: str
    direction: str
    problem: str
    config: str
    route: str
    reason: str
    tuned_time_us: float | None
    workspace_bytes: int


class _Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("db_path", ctypes.c_char_p),
        ("nvrtc_folders", ctypes.c_char_p),
        ("mode", ctypes.c_int32),
    )


class ChoiceStruct(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("workspace_bytes", ctypes.c_int64),
        ("config", ctypes.c_char_p),
        ("reason", ctypes.c_char_p),
        ("problem", ctypes.c_char_p),
        ("tuned_time_us", ctypes.c_double),
        ("route", ctypes.c_int32),
    )

    def __init__(self) -> None:
        super().__init__(ctypes.sizeof(self))

    def remember(self, device: int, direction: int) -> Choice:
        choice = Choice(
            device=device_name(device),
            direction=("forward", "backward")[direction],
            problem=self.problem.decode(),
            config=self.config.decode(),
            route=ROUTES[self.route],
            reason=self.reason.decode(errors="replace"),
            tuned_time_us=self.tuned_time_us or None,
            workspace_bytes=self.workspace_bytes,
        )
        _keep(_process.choices, (choice.device, choice.problem), choice)
        return choice


_library = ctypes.CDLL(str(LIBRARY))
_library.sparsesmith_version.restype = ctypes.c_char_p
_library.sparsesmith_last_error.restype = ctypes.c_char_p
_library.sparsesmith_served_table_destroy.restype = None


class _Process:
    """One runtime and what has been prepared in it. It is never destroyed: graphs may hold its kernels."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.runtime: ctypes.c_void_p | None = None
        self.workspaces: dict[Hashable, int] = {}
        self.choices: dict[tuple[str, str], Choice] = {}


_process = _Process()
pin_cache_paths()


def _keep(memory: dict[Any, Any], key: Hashable, value: object) -> None:
    """Forgets the oldest entry beyond as many passes as the library remembers."""
    with _process.lock:
        memory[key] = value
        if len(memory) > _MOST_PASSES:
            del memory[next(iter(memory))]


def _start_afresh() -> None:
    # The parent's launches are not the child's to report, and another thread may have held our lock.
    global _process
    _process = _Process()


os.register_at_fork(after_in_child=_start_afresh)


def _raise_if_failed(status: int) -> None:
    if status != 0:
        kinds = {_INVALID_ARGUMENT: ValueError, _BAD_INDEX: BadIndexError, _OUT_OF_MEMORY: MemoryError}
        raise kinds.get(status, SparsesmithError)(_library.sparsesmith_last_error().decode(errors="replace"))


def _runtime() -> ctypes.c_void_p:
    if _process.runtime is None:
        with _process.lock:
            if _process.runtime is None:
                pin_cache_paths()
                options = _Options(ctypes.sizeof(_Options), None, os.fsencode(nvrtc_folders()))
                created = ctypes.c_void_p()
                _raise_if_failed(
                    _library.sparsesmith_runtime_create(ctypes.byref(options), ctypes.byref(created))
                )
                _process.runtime = created
    return _process.runtime


def call(name: str, *arguments: object) -> None:
    """A function of the C interface that takes the runtime first."""
    _raise_if_failed(_library[name](_runtime(), *arguments))


def call_on_table(name: str, *arguments: object) -> None:
    _raise_if_failed(getattr(_library, f"sparsesmith_served_table_{name}")(*arguments))


def destroy_table(table: ctypes.c_void_p) -> None:
    _library.sparsesmith_served_table_destroy(table)


def device_name(ordinal: int) -> str:
    return "cpu" if ordinal == CPU else f"cuda:{ordinal}"


@atexit.register
def save_activity() -> None:
    """Stores the sampled timings in the cache, for `sparsesmith report`. A normal exit does so too."""
    if _process.runtime is not None:
        call("sparsesmith_runtime_save_activity")


def version() -> str:
    return str(_library.sparsesmith_version().decode())


def mode() -> str | None:
    return _MODES[int(_library.sparsesmith_runtime_mode(_runtime()))]


def warns() -> bool:
    return bool(_library.sparsesmith_runtime_warns(_runtime()))


def reload() -> None:
    """Makes launches look for their winners again, as after a tune in another process."""
    call("sparsesmith_runtime_reload")
    with _process.lock:
        _process.workspaces.clear()
        _process.choices.clear()


def check(device: int) -> None:
    call("sparsesmith_check", device)


def check_thread(device: int) -> None:
    call("sparsesmith_check_thread", device)


def choices() -> list[Choice]:
    return list(_process.choices.values())


def known_workspace(key: Hashable) -> int | None:
    return _process.workspaces.get(key)


class Operation:
    """One operation of the C interface.

    Every argument struct starts with the same fields. `head` is device, dtype, index_type, accumulate,
    deterministic and stream; then come the workspace and its size; `tail` is the rest, from `saved` on.
    """

    def __init__(self, name: str, tail_layout: str) -> None:
        self._layout = struct.Struct("@QiiiiqPPq" + tail_layout)
        self._prepare = _library[f"sparsesmith_{name}_prepare"]
        self._passes = (_library[f"sparsesmith_{name}_forward"], _library[f"sparsesmith_{name}_backward"])

    def pack(self, head: Sequence[int], tail: Tail) -> bytes:
        """The argument struct, without a workspace."""
        return self._layout.pack(self._layout.size, *head, 0, 0, *tail)

    def prepare(self, direction: int, head: Sequence[int], tail: Tail, key: Hashable) -> Choice:
        """The indices must be ready. Remembers the workspace size under `key`."""
        found = ChoiceStruct()
        _raise_if_failed(self._prepare(_runtime(), self.pack(head, tail), direction, 1, ctypes.byref(found)))
        choice = found.remember(head[0], direction)
        _keep(_process.workspaces, key, choice.workspace_bytes)
        return choice

    def launch(self, direction: int, head: Sequence[int], workspace: int, size: int, tail: Tail) -> bool:
        """False, with nothing launched, if the workspace is too small."""
        status = self._passes[direction](
            _runtime(), self._layout.pack(self._layout.size, *head, workspace, size, *tail)
        )
        if status == _WORKSPACE_TOO_SMALL:
            return False
        _raise_if_failed(status)
        return True


SPARSE_LINEAR = Operation("sparse_linear", "Pq qqqq if PP PqPPq PqPqPP")
DOUBLE_TRANSFORMER = Operation("double_transformer", "Pq qqqqq fi PPPPP PqPPqPP PqPPPqP")
MAX_TABLES = 4
COMPOSED_TRANSFORMER = Operation(
    "composed_transformer", "Pq qqqqq ffff PPPPP PPqPP PqPPP" + " qqPPPP" * MAX_TABLES
)
# The fields from `saved` up to `indices` seldom change, and are packed apart.
EMBEDDING_SHAPE = struct.Struct("@Pq qqqq iiii qq")
EMBEDDING = Operation("embedding", f"{EMBEDDING_SHAPE.size}s PPP PqPq PqPqPPP")
EMBEDDING_LINEAR_SHAPE = struct.Struct("@Pq qqqq ii")
EMBEDDING_LINEAR = Operation("embedding_linear", f"{EMBEDDING_LINEAR_SHAPE.size}s PP PqPqPPq PqPqPPPP")
