"""From tensors to launches on the current stream, and from functions to custom ops."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _native
from ._arguments import TABLE_TYPES

_LIBRARY = torch.library.Library("sparsesmith", "DEF")

_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter, type(None)})
_passed: dict[Hashable, Any] = {}
_Result = TypeVar("_Result")

# While `prepare` runs a function, it puts a list here, and forward passes add their choices to it.
recordings: list[list[_native.Choice]] = []

# Stands for a tensor that a prepared backward pass will have: never read, and aligned as PyTorch's are.
FUTURE_TENSOR = 256

Shapes = Sequence[tuple[int, ...]]

# The fields that every argument struct starts with.
Head = tuple[int, int, int, int, int, int]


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


def as_rows(tensor: Tensor) -> tuple[Tensor, int]:
    """`with_row_stride` for a tensor of any shape, whose last axis is the row."""
    return (tensor, 0) if tensor.is_contiguous() else with_row_stride(tensor.reshape(-1, tensor.shape[-1]))


def stream_of(ordinal: int) -> int:
    return 0 if ordinal < 0 else torch._C._cuda_getCurrentRawStream(ordinal)


def head_for(indices: Tensor, table: Tensor, deterministic: bool, accumulate: bool = False) -> Head:
    ordinal = indices.get_device()
    return (
        ordinal,
        TABLE_TYPES[table.dtype],
        indices.dtype is torch.int64,
        accumulate,
        deterministic or torch._C._get_deterministic_algorithms(),
        stream_of(ordinal),
    )


def launch(
    operation: _native.Operation,
    direction: int,
    head: Head,
    indices: Tensor,
    shape: Hashable,
    tail: _native.Tail,
) -> None:
    """`shape` is what else selects the kernels. It only saves asking for the workspace size."""
    rows, max_active = indices.shape
    key = (operation, direction, head[:5], (rows - 1).bit_length(), max_active, shape)
    launch_by_key(operation, direction, head, indices, key, tail)


def launch_by_key(
    operation: _native.Operation,
    direction: int,
    head: Head,
    indices: Tensor,
    key: Hashable,
    tail: _native.Tail,
) -> None:
    """`key` is all that selects the kernels."""
    size = _native.known_workspace(key)
    while True:
        if size is None or recordings:
            choice = operation.prepare(direction, head, tail, key)
            size = choice.workspace_bytes
            for recording in recordings:
                recording.append(choice)
        workspace = indices.new_empty(size, dtype=torch.uint8) if size else None
        if operation.launch(direction, head, address(workspace), size, tail):
            return
        size = None


def prepare_backward(operation: _native.Operation, head: Head, tail: _native.Tail) -> None:
    choice = operation.prepare(_native.BACKWARD, head, tail, None)
    for recording in recordings:
        recording.append(choice)


def is_plain_eager(*tensors: Tensor | None) -> bool:
    """Whether nothing is tracing or intercepting, so that a call may skip the dispatcher, which would take
    longer than the kernels of a small net."""
    if torch.compiler.is_compiling() or not _PLAIN_TYPES.issuperset(map(type, tensors)):
        return False
    core = torch._C
    intercepted = core._len_torch_dispatch_stack() or core._are_functorch_transforms_active()
    if intercepted and any(t is not None and forward_ad.unpack_dual(t).tangent is not None for t in tensors):
        # A custom op would give zeros.
        raise NotImplementedError("sparsesmith's operations have no forward-mode derivative")
    return not (intercepted or core._is_tracing() or (tensors[0] is not None and tensors[0].is_meta))


def is_plain_backward(gradient: Tensor) -> bool:
    """Whether a backward pass may skip its op: nothing traces it or records a second derivative."""
    return is_plain_eager(gradient) and not torch.is_grad_enabled()


def eager_function(
    run: Callable[..., Any], remember: Callable[..., None], differentiate: Callable[..., Any]
) -> Callable[..., Any]:
    """An op's own parts as an autograd function, which gives all of `run`'s results but the saved state."""

    class Sparsesmith(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            output = run(*inputs)
            remember(ctx, inputs, output)
            return output[:-1]

        backward = staticmethod(differentiate)

    return bare_apply(Sparsesmith)


def bare_apply(function: Any) -> Callable[..., Any]:
    """`apply` without its Python wrapper, which only serves transforms that `is_plain_eager` rules out."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply


def check_once(
    check: Callable[..., _Result], tensors: Sequence[Tensor | None], *settings: Hashable
) -> _Result:
    """Gives `check(*tensors, *settings)`, which is not called again for tensors just like these."""
    key = (check, settings, *[None if t is None else (t.shape, t.dtype, t.device) for t in tensors])
    result: _Result
    try:
        result = _passed[key]
        return result
    except KeyError:
        pass
    result = check(*tensors, *settings)
    if len(_passed) > 4096:
        _passed.clear()
    _passed[key] = result
    return result


def define_op(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    name = schema[: schema.index("(")]
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"sparsesmith::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.sparsesmith, name).default


def define_backward_op(
    schema: str, run: Callable[..., Any], check: Callable[..., Shapes], last_dtype: torch.dtype | None = None
) -> Callable[..., Any]:
    """Gives a function for autograd, which skips the op and its checks wherever it can.

    `check` takes the op's arguments, and gives the shapes of its results. They have the type of the first
    argument, unless the last is given another.
    """

    def check_and_run(*arguments: Any) -> Any:
        check(*arguments)
        return run(*arguments)

    def fake(gradient: Tensor, *rest: Any) -> Sequence[Tensor]:
        results = [gradient.new_empty(shape) for shape in check(gradient, *rest)]
        results[-1] = results[-1].to(last_dtype or gradient.dtype)
        return results if schema.endswith("[]") else tuple(results)

    def refuse(ctx: Any, *gradients: Any) -> None:
        raise NotImplementedError("sparsesmith's operations have no second derivative")

    op = define_op(schema, check_and_run, fake)
    torch.library.register_autograd(op, refuse, lib=_LIBRARY)

    def call(gradient: Tensor, *rest: Any) -> Any:
        return (run if is_plain_backward(gradient) else op)(gradient, *rest)

    return call


def table_shapes(inputs: int, width: int, has_bias: bool) -> Shapes:
    return (inputs, width), (width if has_bias else 0,)


def table_gradients(like: Tensor, inputs: int, width: int, has_bias: bool) -> tuple[Tensor, Tensor]:
    """An op cannot return None, so a layer without a bias gets an empty gradient."""
    return like.new_empty(inputs, width), like.new_empty(width if has_bias else 0)
