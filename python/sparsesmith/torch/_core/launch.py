"""From tensors to launches on the current stream."""

import math
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from ... import _layouts, _native
from ... import _torch_private as private
from ..._messages import say_once
from .arguments import TABLE_TYPES

# Each `prepare` that this thread is inside has a list here, to which forward passes add their choices.
recordings: ContextVar[tuple[list[_native.Choice], ...]] = ContextVar("recordings", default=())

# It is set while `tune` calls its function, whose batch is the one to tune on.
is_tuning: ContextVar[bool] = ContextVar("is_tuning", default=False)


# It is set while `graphed` reads a step's autograd graphs, to find the weights that the step trains.
is_surveyed: ContextVar[bool] = ContextVar("is_surveyed", default=False)


class Participant:
    """It has work to do on the host before each replay of a graph that it is part of."""

    def wants_plain_call(self) -> bool:
        """Whether the function must run as it is this time, in place of a replay."""
        return False

    def before_replay(self) -> Hashable:
        """Brings what its launches read up to date. A graph is stale once the result differs from what it was
        at the capture."""
        return None


# While a graph is being prepared, each participant that launches adds itself here.
participants: ContextVar[dict[Participant, None] | None] = ContextVar("participants", default=None)

# This address stands for a tensor that a prepared backward pass will have. It is never read, and it is
# aligned as PyTorch's tensors are.
FUTURE_TENSOR = 256


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def with_row_stride(matrix: Tensor) -> tuple[Tensor, int]:
    """The matrix itself if its rows are dense and apart, or else a copy. Stride 0 means contiguous."""
    if matrix.is_contiguous():
        return matrix, 0
    row_stride, column_stride = matrix.stride()
    if column_stride == 1 and matrix.shape[1] <= row_stride < 1 << 30:
        return matrix, row_stride
    return matrix.contiguous(), 0


def table_with_stride(table: Tensor) -> tuple[Tensor, int]:
    """`with_row_stride` for a table, whose copy may take longer than the kernels."""
    usable, stride = with_row_stride(table)
    if usable is not table and not _native.is_self_check():
        say_once(
            f"a table of shape {list(table.shape)} has strides {list(table.stride())}, and is copied at each "
            "call. Keep its rows dense, as SparseLinear does for a linear layer's weight"
        )
    return usable, stride


def gradient_rows(gradient: Tensor) -> tuple[Tensor, int]:
    """`with_row_stride` for a gradient of any shape, whose last axis is the row.

    A view that is less aligned than its width allows, as `torch.cat`'s backward gives, is copied. Backward
    then keeps its wide loads, and is the problem that was prepared and tuned with forward.
    """
    if gradient.is_contiguous() and gradient.data_ptr() % 16 == 0:
        return gradient, 0
    rows, stride = with_row_stride(gradient.flatten(0, -2) if gradient.dim() > 1 else gradient[None])
    size = rows.element_size()
    if (rows.data_ptr() | stride * size) % math.gcd(rows.shape[1] * size, 16) == 0:
        return rows, stride
    return rows.clone(memory_format=torch.contiguous_format), 0


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def refresh() -> None:
    """New kernels may come at any forward pass, since every backward pass reads every saved state."""
    if not is_capturing():
        if torch.are_deterministic_algorithms_enabled():
            _native.keep_kernels()
        _native.refresh()


class Launcher:
    """Launches one pass of one shape. The host's time can exceed the kernels', so the fields that follow from
    the shape are set once, in `template`, and each call copies them and adds its addresses.

    `batch` is a tensor of the indices or records, and `dtype` is None for an operation without floats.
    `selectors` is whatever else selects the kernels. It only saves asking for the workspace size. An NNUE
    layer names its exact batch there, since with a smaller batch's workspace a slower plan might run unseen.
    """

    _threads = 0

    def __init__(
        self,
        operation: _native.Operation,
        direction: int,
        template: _layouts.Struct,
        batch: Tensor,
        dtype: torch.dtype | None,
        selectors: Hashable,
    ) -> None:
        self._operation, self._direction, self.template = operation, direction, template
        self._ordinal = template.device = batch.get_device()
        if dtype is not None:
            template.dtype = TABLE_TYPES[dtype]
            template.index_type = _layouts.INT64 if batch.dtype is torch.int64 else _layouts.INT32
        self._copy = type(template).from_buffer_copy
        if is_deterministic := getattr(template, "deterministic", False):
            _native.keep_kernels()
        types = (dtype, batch.dtype, is_deterministic)
        self._key = hash((operation, direction, self._ordinal, types, selectors))

    def new_args(self) -> Any:
        """The argument struct for one call on the current stream."""
        args = self._copy(self.template)
        if self._ordinal >= 0:
            args.stream = private.current_raw_stream(self._ordinal)
        elif torch.get_num_threads() != Launcher._threads:
            Launcher._threads = torch.get_num_threads()
            _native.limit_threads(Launcher._threads)
        return args

    def launch(
        self, args: _layouts.Struct, like: Tensor, lend: Callable[[int], Tensor] | None = None
    ) -> None:
        """The workspace is made on the device of `like`, unless `lend` gives one of so many bytes."""
        if self._direction == _layouts.FORWARD and _native.is_refresh_due():
            refresh()
        size = _native.known_workspace(self._key)
        while True:
            if size is None or recordings.get():
                size = self._prepare(self._direction, args, self._key)
            if size:
                workspace = lend(size) if lend else like.new_empty(size, dtype=torch.uint8)
                args.workspace, args.workspace_bytes = workspace.data_ptr(), size
            if self._operation.launch(self._direction, args):
                return
            size = None

    def prepare_backward(self, args: _layouts.Struct, *future_tensors: str) -> None:
        """Makes ready the backward pass that goes with a forward one's `args`. It will have tensors in the
        named fields."""
        for name in future_tensors:
            setattr(args, name, FUTURE_TENSOR)
        self._prepare(_layouts.BACKWARD, args, None)

    def _prepare(self, direction: int, args: _layouts.Struct, key: Hashable) -> int:
        choice = self._operation.prepare(
            direction, args, key, is_tuning.get() and direction == _layouts.FORWARD
        )
        for recording in recordings.get():
            recording.append(choice)
        return choice.workspace_bytes


def bucket_of(count: int) -> int:
    """A number that is the same for all counts that share a bucket."""
    return (count - 1).bit_length()
