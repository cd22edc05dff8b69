"""The C interface, through ctypes."""

import atexit
import contextlib
import ctypes
import functools
import os
import threading
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from . import _layouts
from ._paths import LIBRARY, nvrtc_folders, pin_cache_paths

_MOST_PASSES = 4096
_REFRESH_PERIOD_S = 2.0
_MODES = (None, "cached", "tune", "frozen", "off")
ROUTES = ("winner", "nearest-batch", "older-source", "default")

_Struct = TypeVar("_Struct", bound=_layouts.Struct)


class SparsesmithError(RuntimeError):
    """The library or the program failed."""


class BadIndexError(SparsesmithError, IndexError):
    """An index was past the table. On a GPU, this is raised by a call after the one that met it."""


class NotFiniteError(SparsesmithError, FloatingPointError):
    """A collection's update met a gradient that is infinite or NaN. It is raised as BadIndexError is."""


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


def sized(kind: type[_Struct], **fields: object) -> _Struct:
    """A struct with its size set, as the C interface wants it."""
    return kind(struct_size=ctypes.sizeof(kind), **fields)


def remember(found: _layouts.Choice, device: int, direction: int) -> Choice:
    """Keeps a choice for `choices`."""
    choice = Choice(
        device=device_name(device),
        direction=("forward", "backward")[direction],
        problem=found.problem.decode(),
        config=found.config.decode(),
        route=ROUTES[found.route],
        reason=found.reason.decode(errors="replace"),
        tuned_time_us=found.tuned_time_us or None,
        workspace_bytes=found.workspace_bytes,
    )
    for memory in (_process.choices, _process.history):
        _keep(memory, (choice.device, choice.problem), choice)
    return choice


_library = ctypes.CDLL(str(LIBRARY))
_library.sparsesmith_version.restype = ctypes.c_char_p
_library.sparsesmith_last_error.restype = ctypes.c_char_p
_library.sparsesmith_served_table_destroy.restype = _library.sparsesmith_limit_threads.restype = None


class _Process:
    """One runtime and what has been prepared in it. It is never destroyed: graphs may hold its kernels."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.runtime: ctypes.c_void_p | None = None
        self.workspaces: dict[Hashable, int] = {}
        self.choices: dict[tuple[str, str], Choice] = {}
        self.history: dict[tuple[str, str], Choice] = {}
        self.reloads = 0
        self.refresh_at = time.monotonic() + _REFRESH_PERIOD_S
        self.cache_names: str | None = None
        self.is_self_check = self.is_deterministic = False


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
        kinds = {
            _layouts.INVALID_ARGUMENT: ValueError,
            _layouts.BAD_INDEX: BadIndexError,
            _layouts.NOT_FINITE: NotFiniteError,
            _layouts.OUT_OF_MEMORY: MemoryError,
        }
        raise kinds.get(status, SparsesmithError)(_library.sparsesmith_last_error().decode(errors="replace"))


def _new_runtime(mode: int = _layouts.MODE_FROM_ENVIRONMENT) -> ctypes.c_void_p:
    pin_cache_paths()
    options = sized(_layouts.RuntimeOptions, nvrtc_folders=os.fsencode(nvrtc_folders()), mode=mode)
    created = ctypes.c_void_p()
    _raise_if_failed(_library.sparsesmith_runtime_create(ctypes.byref(options), ctypes.byref(created)))
    return created


@functools.cache
def _process_for_self_checks(process_id: int) -> _Process:
    process = _Process()
    process.runtime, process.is_self_check = _new_runtime(_layouts.MODE_OFF), True
    return process


@contextlib.contextmanager
def without_cache() -> Iterator[None]:
    """For self-checks: launches inside run their defaults, and note no miss."""
    global _process
    kept, _process = _process, _process_for_self_checks(os.getpid())
    try:
        yield
    finally:
        _process = kept


def is_self_check() -> bool:
    return _process.is_self_check


def _runtime() -> ctypes.c_void_p:
    if _process.runtime is None:
        with _process.lock:
            if _process.runtime is None:
                _process.runtime = _new_runtime()
                _process.cache_names = os.environ.get("SPARSESMITH_DB", "")
    return _process.runtime


def call(name: str, *arguments: object) -> None:
    """A function of the C interface that takes the runtime first."""
    _raise_if_failed(getattr(_library, name)(_runtime(), *arguments))


def call_on(kind: str, name: str, *arguments: object) -> None:
    """A function of the C interface for one kind of object, such as "reader"."""
    _raise_if_failed(getattr(_library, f"sparsesmith_{kind}_{name}")(*arguments))


def destroy(kind: str, handle: ctypes.c_void_p) -> None:
    getattr(_library, f"sparsesmith_{kind}_destroy")(handle)


def collection_directory(tables: "ctypes.Array[_layouts.CollectionTable]", features: int) -> bytearray:
    directory = bytearray(features * _layouts.DIRECTORY_BYTES_PER_FEATURE)
    room = (ctypes.c_char * len(directory)).from_buffer(directory)
    _raise_if_failed(
        _library.sparsesmith_collection_directory(
            tables, ctypes.c_int64(len(tables)), room, ctypes.c_int64(len(room))
        )
    )
    return directory


def device_name(ordinal: int) -> str:
    return "cpu" if ordinal == _layouts.CPU else f"cuda:{ordinal}"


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
    _forget_choices()


def is_refresh_due() -> bool:
    return time.monotonic() >= _process.refresh_at


def refresh() -> None:
    """Takes up the winners that a tune has stored since. No graph may be being captured."""
    _process.refresh_at, changed = time.monotonic() + _REFRESH_PERIOD_S, ctypes.c_int32()
    if _process.runtime is not None and not _process.is_deterministic:
        call("sparsesmith_runtime_refresh", ctypes.byref(changed))
    if changed.value:
        _forget_choices(keeps_explanations=True)


def keep_kernels() -> None:
    """Stops refreshing, for a deterministic run: other kernels would add in another order."""
    _process.is_deterministic = True


def cache_names() -> str | None:
    """What SPARSESMITH_DB said when this process chose its cache, or None if it has not yet."""
    return _process.cache_names


def limit_threads(threads: int) -> None:
    _library.sparsesmith_limit_threads(threads)


def _forget_choices(keeps_explanations: bool = False) -> None:
    with _process.lock:
        _process.workspaces.clear()
        if not keeps_explanations:
            _process.choices.clear()
        _process.reloads += 1


def reloads() -> int:
    """A graph that was captured before this number changed may hold kernels that are no longer the best."""
    return _process.reloads


def check(device: int) -> None:
    call("sparsesmith_check", device)


def check_thread(device: int) -> None:
    call("sparsesmith_check_thread", device)


def choices() -> list[Choice]:
    return list(_process.choices.values())


def history() -> list[Choice]:
    """The latest choice for every problem, those from before a reload included."""
    return list(_process.history.values())


def known_workspace(key: Hashable) -> int | None:
    return _process.workspaces.get(key)


class Operation:
    """The functions of one operation of the C interface."""

    def __init__(self, name: str, passes: tuple[str, ...] = ("forward", "backward")) -> None:
        self._prepare = _library[f"sparsesmith_{name}_prepare"]
        self._passes = [_library[f"sparsesmith_{name}_{direction}"] for direction in passes]

    def prepare(
        self, direction: int, args: _layouts.Struct, key: Hashable, tunes_on_it: bool = False
    ) -> Choice:
        """The indices must be ready. The workspace size is remembered under `key`."""
        found = sized(_layouts.Choice)
        ready = _layouts.TUNE_ON_THESE if tunes_on_it else 1
        _raise_if_failed(self._prepare(_runtime(), ctypes.byref(args), direction, ready, ctypes.byref(found)))
        choice = remember(found, args.device, direction)
        _keep(_process.workspaces, key, choice.workspace_bytes)
        return choice

    def launch(self, direction: int, args: _layouts.Struct) -> bool:
        """Gives False, with nothing launched, if the workspace is too small."""
        status = self._passes[direction](_process.runtime or _runtime(), ctypes.byref(args))
        if status != _layouts.OK and status != _layouts.WORKSPACE_TOO_SMALL:
            _raise_if_failed(status)
        return bool(status == _layouts.OK)
