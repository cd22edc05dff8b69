"""Tables whose weights do not change: one in a tuned layout, and one that is larger than the GPU."""

import ctypes
import math
import os
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor, nn

from ... import _layouts, _native, _program
from ... import _torch_private as private
from .._core import arguments
from .._core.eager import require_memory
from .._core.launch import with_row_stride
from . import lookups
from .table_handle import Handle, LookupInputs, checked_lookup, look_up

_LAYOUTS = (None, "row_major", "padded", "column_sliced", "column_major")


@dataclass(frozen=True)
class TableStatistics:
    """The counts are a tiered table's, since it was ranked or they were reset.

    Of the `lookups`, the device served `hits`, host memory `host_hits`, and the file the rest. `disk_reads`
    counts a row once for each batch that needed it from the file.
    """

    device_rows: int
    device_bytes: int
    host_bytes: int
    lookups: int
    hits: int
    host_rows: int
    host_hits: int
    disk_reads: int

    @property
    def hit_rate(self) -> float:
        """The share of lookups that the device served; 0 before the first."""
        return self.hits / max(self.lookups, 1)


def _readable(name: str, tensor: Tensor) -> Tensor:
    """For a tensor that reaches the library without passing through an op."""
    require_memory(name, tensor)
    return tensor.resolve_neg()


class _ServedTable(nn.Module):
    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        mode: str | None,
        padding_idx: int | None,
        include_last_offset: bool,
    ) -> None:
        super().__init__()
        (self.num_embeddings, self.embedding_dim), self.dtype, self.mode = shape, dtype, mode
        self._pooling = _layouts.NO_POOLING if mode is None else lookups.pooling_of(mode)
        self._options = (self._pooling, bool(include_last_offset), lookups.padding_row(padding_idx, shape))

    def _adopt(self, handle: Handle) -> None:
        self._handle, self._number = handle, handle.number

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """As `embedding` with no mode, and otherwise as `embedding_bag`. There is no gradient."""
        return look_up(self._inputs(self._number, input, offsets, per_sample_weights))

    def _inputs(
        self, number: int, indices: Tensor, offsets: Tensor | None, values: Tensor | None
    ) -> LookupInputs:
        indices, offsets, values = lookups.bag_inputs(indices, offsets, values, self._pooling)
        table = (number, self.num_embeddings, self.embedding_dim, self.dtype)
        return LookupInputs(indices, offsets, values, *table, *self._options)

    def statistics(self, reset: bool = False) -> TableStatistics:
        """A tiered table waits for the GPU."""
        found = _native.sized(_layouts.TableStatistics)
        self._handle.call("statistics", int(reset), ctypes.byref(found))
        return TableStatistics(*(getattr(found, field.name) for field in fields(TableStatistics)))

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, mode={self.mode!r}"


class PreparedTable(_ServedTable):
    """A copy of `weight` in the layout and row order that won for lookups like `sample`.

    `sample`, `offsets` and `per_sample_weights` are the arguments of a typical call. `tune` is a time budget
    for tuning first, if there is no winner. `layout` and `reorder` overrule the tuner.
    """

    def __init__(
        self,
        weight: Tensor,
        sample: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
        *,
        mode: str | None = None,
        padding_idx: int | None = None,
        include_last_offset: bool = False,
        layout: str | None = None,
        reorder: bool | None = None,
        tune: str | float | None = None,
    ) -> None:
        arguments.require_tensors(weight=weight, sample=sample)
        device = arguments.require_table(weight)
        if weight.is_meta:
            raise ValueError("weight is on the meta device, and has no values to copy")
        if layout not in _LAYOUTS:
            raise ValueError(f"layout is {layout!r}; use one of {_LAYOUTS}")
        super().__init__(weight.shape, weight.dtype, mode, padding_idx, include_last_offset)
        given = self._inputs(0, sample, offsets, per_sample_weights)
        lookup = checked_lookup(given, device)
        offsets = None if given.offsets is None else _readable("offsets", given.offsets)
        args, _alive = lookup.args_for(
            given._replace(indices=_readable("sample", given.indices), offsets=offsets)
        )
        weight, args.weight_stride = with_row_stride(_readable("weight", weight))
        args.weight = weight.data_ptr()

        def create(layout: int, row_order: int) -> tuple[Handle, _native.Choice]:
            handle, found = (
                Handle("prepared", device, args, layout, row_order),
                _native.sized(_layouts.Choice),
            )
            handle.call("choice", ctypes.byref(found))
            return handle, _native.remember(found, args.device, _layouts.FORWARD)

        if tune is not None and (untuned := create(0, 0)[1]).route != "winner":
            _program.tune(missed=untuned.problem, device=untuned.device, budget=tune)
        handle, self.choice = create(_LAYOUTS.index(layout), 0 if reorder is None else 1 + bool(reorder))
        self._adopt(handle)


def _host_matrix(weight: Any) -> tuple[Any, int, int, tuple[int, ...], torch.dtype]:
    """What keeps it alive, and its address, row stride, shape and type. A file gives only its header."""
    if isinstance(weight, Tensor):
        if weight.device.type != "cpu":
            raise ValueError(f"weight is on {weight.device}; a tiered table is filled from host memory")
        arguments.require_table(weight)
        weight, stride = with_row_stride(_readable("weight", weight))
        return weight, weight.data_ptr(), stride, weight.shape, weight.dtype
    import numpy

    array = numpy.load(weight, mmap_mode="r") if isinstance(weight, str) else weight
    if not isinstance(array, numpy.ndarray):
        raise TypeError(f"weight must be a .npy file, an array or a tensor, not {type(array).__name__}")
    if array.dtype not in (numpy.float32, numpy.float16):
        raise TypeError(f"weight must be float32 or float16 in native byte order, not {array.dtype}")
    if array.ndim != 2 or not array.flags.c_contiguous:
        raise ValueError(f"weight must be [inputs, width] in C order; its shape is {list(array.shape)}")
    return array, array.ctypes.data, 0, array.shape, torch.float32 if array.itemsize == 4 else torch.float16


def _budget(name: str, size: float) -> ctypes.c_int64:
    if not size >= 0:
        raise ValueError(f"{name} is {size}; it must be 0 or more")
    return ctypes.c_int64(int(min(size, 1 << 62)))


class TieredTable(_ServedTable):
    """The rows that `sample` names most on the device, within `budget_bytes`; the rest in pinned host memory.

    `weight` is the path of a .npy file, or a NumPy array or CPU tensor. With `host_budget_bytes` it must be a
    path, and rows that fit neither budget are read from the file for each batch. `sample` is indices of any
    shape. `device` is by default the sample's, or with no sample the current GPU.
    """

    def __init__(
        self,
        weight: Any,
        budget_bytes: int,
        sample: Tensor | None = None,
        *,
        host_budget_bytes: int | None = None,
        device: torch.device | str | int | None = None,
        mode: str | None = None,
        padding_idx: int | None = None,
        include_last_offset: bool = False,
    ) -> None:
        arguments.require_tensors(sample=sample)
        path = os.path.expanduser(os.fsdecode(weight)) if isinstance(weight, str | os.PathLike) else None
        if path is None and host_budget_bytes is not None:
            raise TypeError(
                "host_budget_bytes leaves rows in a file, so weight must be the path of a .npy file"
            )
        source, address, stride, shape, dtype = _host_matrix(weight if path is None else path)
        super().__init__(shape, dtype, mode, padding_idx, include_last_offset)
        budget = _budget("budget_bytes", budget_bytes)
        host_budget = _budget(
            "host_budget_bytes", math.inf if host_budget_bytes is None else host_budget_bytes
        )
        if sample is None:
            sample = torch.empty(0, dtype=torch.int64, device="cuda" if device is None else device)
        elif device is not None:
            sample = sample.to(device)
        if not arguments.is_supported(sample.device):
            raise ValueError(f"the device is {sample.device}; sparsesmith runs on NVIDIA GPUs and on the CPU")
        sample = _readable("sample", sample).contiguous()
        args = self._ranking_args(sample)
        if path is None:
            args.weight, args.weight_stride = address, stride
            self._adopt(Handle("tiered", sample.device, args, budget))
        else:
            place = os.fsencode(path), ctypes.c_int64(source.offset)
            self._adopt(Handle("file", sample.device, args, *place, budget, host_budget))

    def _ranking_args(self, sample: Tensor) -> Any:
        """`sample` is contiguous, and each of its indices counts as a lookup."""
        arguments.require_like("sample", sample, arguments.INDICES, sample.device)
        table = (0, self.num_embeddings, self.embedding_dim, self.dtype)
        given = LookupInputs(sample, None, None, *table, _layouts.NO_POOLING, False, lookups.NO_PADDING)
        args, _ = checked_lookup(given, sample.device).args_for(given)
        return args

    @property
    def hit_rate(self) -> float:
        """The share of lookups that the device has served since the rows were ranked. Waits for the GPU."""
        return self.statistics().hit_rate

    @private.never_traced
    def prefetch(self, indices: Tensor) -> None:
        """Starts to read the rows that a later call with the same indices needs from the file.

        Indices on the CPU spare it a wait for the GPU.
        """
        arguments.require_tensors(indices=indices)
        if indices.device not in (self._handle.device, torch.device("cpu")):
            raise ValueError(f"indices is on {indices.device}, but the table is on {self._handle.device}")
        indices = _readable("indices", indices).contiguous()
        self._handle.call("prefetch", ctypes.byref(self._ranking_args(indices)))

    def rerank(self, sample: Tensor | None = None) -> None:
        """Moves up the tiers the rows that `sample` names most, or with none those of recent lookups."""
        arguments.require_tensors(sample=sample)
        if sample is not None:
            sample = _readable("sample", sample).to(self._handle.device).contiguous()
        self._handle.call("rerank", None if sample is None else ctypes.byref(self._ranking_args(sample)))
