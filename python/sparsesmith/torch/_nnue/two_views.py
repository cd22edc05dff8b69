"""The transformers as most engines' nets have them: without PSQT columns, and perhaps with a head."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _layouts, _native
from .._core import activations, arguments
from .._core.arguments import FLOATS, INDICES
from .._core.launch import Launcher, address, dense, gradient_rows, recordings
from .._core.ops import Op, Size, tied_to_inputs
from .._dense.bucket_groups import BucketGroups
from .._dense.bucketed_linear import bucketed_linear
from . import transformer

_PLAIN, _FACTORISED = _native.Operation("double_transformer"), _native.Operation("composed_transformer")
# As an activation, it stands for the products of each view's halves.
_PAIRWISE = -1
_MOST_HEAD_BUCKETS = 64


class ForwardInputs(NamedTuple):
    """`sides` has a row of `us` and a row of `them`."""

    sides: Tensor
    white_indices: Tensor
    black_indices: Tensor
    buckets: Tensor | None
    weight: Tensor
    virtual_weight: Tensor | None
    bias: Tensor | None
    head_weight: Tensor | None
    head_bias: Tensor | None
    activation: int
    max_activation: float
    deterministic: bool
    save: bool


class BackwardInputs(NamedTuple):
    """`shape` has the table's rows, its virtual rows and its width."""

    grad_out: Tensor
    saved: Tensor
    sides: Tensor
    white_indices: Tensor
    black_indices: Tensor
    buckets: Tensor | None
    head_weight: Tensor | None
    shape: tuple[Size, ...]
    has_bias: bool
    activation: int
    max_activation: float
    deterministic: bool


def _shape_of(given: ForwardInputs) -> tuple[int, ...]:
    rows, width = given.weight.shape
    return rows, 0 if given.virtual_weight is None else given.virtual_weight.shape[0], width


def _columns(given: ForwardInputs | BackwardInputs, width: int) -> int:
    return 1 if given.head_weight is not None else width if given.activation == _PAIRWISE else 2 * width


def _check_positions(given: ForwardInputs | BackwardInputs, width: int, device: torch.device) -> None:
    white, head = given.white_indices, given.head_weight
    arguments.require_matrix("white_indices", white, INDICES, device, "[batch, max_active]")
    arguments.require_shape("black_indices", given.black_indices, (white.dtype,), device, white.shape)
    arguments.require_shape("sides", given.sides, FLOATS, device, (2, white.shape[0]))
    arguments.require_shape(
        "buckets", given.buckets, (torch.int64,), device, white.shape[:1], (white.shape[0], 1)
    )
    if head is not None:
        arguments.require_shape("head_weight", head, FLOATS, device, (head.shape[0], 1, 2 * width))


def _launcher(
    direction: int,
    given: ForwardInputs | BackwardInputs,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    *more: bool,
) -> Launcher:
    (rows, virtual_rows, width), (positions, max_active) = shape, given.white_indices.shape
    template: Any = _native.sized(
        _layouts.ComposedTransformerArgs if virtual_rows else _layouts.DoubleTransformerArgs,
        positions=positions,
        max_active=max_active,
        l1=width,
        max_activation=given.max_activation,
        deterministic=given.deterministic or torch.are_deterministic_algorithms_enabled(),
    )
    if virtual_rows:
        template.table_count, template.tables[0].rows, template.tables[0].virtual_rows = 1, rows, virtual_rows
    else:
        template.inputs = rows
    output = template.output
    output.joined, output.activation = given.activation != _PAIRWISE, max(given.activation, 0)
    output.head.bucket_count = 0 if given.head_weight is None else given.head_weight.shape[0]
    selectors = (positions, max_active, shape, given.activation, output.head.bucket_count, more)
    native = _FACTORISED if virtual_rows else _PLAIN
    return Launcher(native, direction, template, given.white_indices, dtype, selectors)


def _add_positions(args: Any, given: ForwardInputs | BackwardInputs, saved: Tensor) -> object:
    """Gives the tensors that must outlive the launch call."""
    tensors = (given.sides, given.white_indices, given.black_indices, given.buckets, given.head_weight, saved)
    kept, head = [*map(dense, tensors)], args.output.head
    args.us, args.white_indices, args.black_indices, head.buckets, head.weight, args.saved = map(
        address, kept
    )
    args.them, args.saved_bytes = (args.us or 0) + 4 * args.positions, saved.numel()
    return kept


def _table_in(args: Any) -> Any:
    """The struct that has the fields of the table."""
    return args.tables[0] if type(args) is _layouts.ComposedTransformerArgs else args


class _Forward(Op[ForwardInputs]):
    name, results = "two_view_transformer", "(Tensor, Tensor)"
    trained = ("weight", "virtual_weight", "bias", "head_weight", "head_bias")

    def check(self, given: ForwardInputs) -> None:
        weight, virtual = given.weight, given.virtual_weight
        device, width = arguments.require_table(weight), weight.shape[1]
        if width % 2 != 0 or width == 0:
            raise ValueError(f"weight has {width} columns; their number must be even and positive")
        _check_positions(given, width, device)
        arguments.require_shape("bias", given.bias, (weight.dtype,), device, (width,))
        if virtual is not None:
            arguments.require_like("weight", weight, FLOATS, device)
            arguments.require_shape(
                "virtual_weight", virtual, FLOATS, device, (max(virtual.shape[0], 1), width)
            )
        if given.head_weight is not None:
            arguments.require_shape("head_bias", given.head_bias, FLOATS, device, given.head_weight.shape[:2])

    def allocate(self, given: ForwardInputs) -> tuple[Tensor, Tensor]:
        weight, batch = given.weight, given.white_indices.shape[0]
        saved = transformer.new_state(weight, batch, weight.shape[1], given.save)
        return weight.new_empty(batch, _columns(given, weight.shape[1])), saved

    def plan(self, given: ForwardInputs) -> Launcher:
        dtype = given.weight.dtype
        return _launcher(_layouts.FORWARD, given, _shape_of(given), dtype, given.bias is None, given.save)

    def run(self, launcher: Launcher, given: ForwardInputs) -> tuple[Tensor, Tensor]:
        (out, saved), args = self.allocate(given), launcher.new_args()
        table, head = _table_in(args), args.output.head
        weight, virtual, bias, head_bias = map(
            dense, (given.weight, given.virtual_weight, given.bias, given.head_bias)
        )
        table.weight, args.bias, head.bias, args.l0 = map(address, (weight, bias, head_bias, out))
        if virtual is not None:
            table.virtual_weight = virtual.data_ptr()
        _alive = _add_positions(args, given, saved)
        launcher.launch(args, out)
        if given.save and recordings.get():
            launcher.prepare_backward(args, "grad_l0", *["grad_bias"] * (bias is not None))
        return out, saved

    def decide(self, given: ForwardInputs) -> ForwardInputs:
        return given._replace(save=arguments.wants_gradient(*self.leaves(given, False)))

    def remember(self, ctx: Any, given: ForwardInputs, results: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(
            results[1],
            given.sides,
            given.white_indices,
            given.black_indices,
            given.buckets,
            given.head_weight,
        )
        has_bias = given.bias is not None
        ctx.settings = _shape_of(given), has_bias, given.activation, given.max_activation, given.deterministic
        ctx.head_shape = () if given.head_weight is None else given.head_weight.shape
        ctx.is_present = [tensor is not None for tensor in self.leaves(given, False)]
        ctx.set_materialize_grads(False)

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> list[Tensor | None]:
        if gradients[0] is None:
            return [None] * len(self.trained)
        given = BackwardInputs(tied_to_inputs(ctx, gradients[0]), *ctx.saved_tensors, *ctx.settings)
        arguments.require_shape("head_weight", given.head_weight, FLOATS, given.saved.device, ctx.head_shape)
        results = _backward(given)
        return [result if wanted else None for result, wanted in zip(results, ctx.is_present, strict=True)]


class _Backward(Op[BackwardInputs]):
    name, results = "two_view_transformer_backward", "(Tensor, Tensor, Tensor, Tensor, Tensor)"

    def check(self, given: BackwardInputs) -> None:
        grad_out, width = given.grad_out, given.shape[2]
        device, shape = grad_out.device, (given.white_indices.shape[0], _columns(given, width))
        _check_positions(given, width, device)
        arguments.require_shape("grad_out", grad_out, tuple(arguments.TABLE_TYPES), device, shape)
        arguments.require_like("saved", given.saved, (torch.uint8,), device)

    def allocate(self, given: BackwardInputs) -> tuple[Tensor, ...]:
        """The gradient of a tensor that is absent is empty."""
        new, (rows, virtual_rows, width) = given.grad_out.new_empty, given.shape
        count = 0 if given.head_weight is None else given.head_weight.shape[0]
        tables = new(rows, width), new(virtual_rows, width), new(width if given.has_bias else 0)
        return *tables, new(count, 1, 2 * width), new(count, 1)

    def plan(self, given: BackwardInputs) -> Launcher:
        return _launcher(_layouts.BACKWARD, given, given.shape, given.grad_out.dtype, given.has_bias)

    def run(self, launcher: Launcher, given: BackwardInputs) -> tuple[Tensor, ...]:
        results, args = self.allocate(given), launcher.new_args()
        table, head = _table_in(args), args.output.head
        table.grad_weight, virtual, args.grad_bias, head.grad_weight, head.grad_bias = map(address, results)
        if given.shape[1]:
            table.grad_virtual_weight = virtual
        grad_out = given.grad_out
        grad_out, args.grad_l0_stride = (
            (grad_out.contiguous(), 0) if head.bucket_count else gradient_rows(grad_out)
        )
        args.grad_l0 = grad_out.data_ptr()
        _alive = _add_positions(args, given, given.saved)
        launcher.launch(args, grad_out)
        return results


_forward, _backward = _Forward(ForwardInputs), _Backward(BackwardInputs)


def _can_fuse(weight: Tensor, head_weight: Tensor, kind: int) -> bool:
    return (
        kind != _PAIRWISE
        and head_weight.dim() == 3
        and head_weight.shape[1] == 1
        and 0 < head_weight.shape[0] <= _MOST_HEAD_BUCKETS
        and weight.dtype is head_weight.dtype is torch.float32
        and not (weight.device.type != "meta" and torch.is_autocast_enabled(weight.device.type))
    )


def two_view_transform(
    white_to_move: Tensor,
    white_indices: Tensor,
    black_indices: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    max_activation: float = 1.0,
    virtual_weight: Tensor | None = None,
    head_weight: Tensor | None = None,
    head_bias: Tensor | None = None,
    buckets: Tensor | BucketGroups | None = None,
    deterministic: bool = False,
) -> Tensor:
    """Gives the activated sums of the side to move and then of the other side, as [batch, 2 * width].

    `activation` is one of `sparse_linear`'s, or "pairwise", which clips each view and multiplies its halves,
    and so gives [batch, width]. Row i of `weight` has row i, modulo their number, of `virtual_weight` added.
    With `head_weight`, the result goes through `bucketed_linear`. A head with one output is fused in.
    """
    tensors = dict(white_indices=white_indices, black_indices=black_indices, weight=weight, bias=bias)
    head = dict(head_weight=head_weight, head_bias=head_bias)
    arguments.require_tensors(white_to_move=white_to_move, virtual_weight=virtual_weight, **tensors, **head)
    arguments.require_positive("max_activation", max_activation)
    kind = activations.number_of(activation, pairwise=_PAIRWISE)
    batch, device = white_indices.shape[:1], weight.device
    arguments.require_shape("white_to_move", white_to_move, (torch.bool,), device, batch, (*batch, 1))
    if head_weight is None and not (head_bias is None and buckets is None):
        raise ValueError("head_bias and buckets need head_weight")
    if head_weight is not None and buckets is None and head_weight.shape[:1] != (1,):
        raise ValueError(
            f"head_weight has the shape {list(head_weight.shape)}; several buckets need `buckets`"
        )
    chosen = buckets.buckets if isinstance(buckets, BucketGroups) else buckets
    arguments.require_tensors(buckets=chosen)
    is_fused = head_weight is not None and _can_fuse(weight, head_weight, kind)
    if chosen is not None and is_fused and chosen.dtype is torch.int32:
        chosen = chosen.long()
    sides = torch.stack([white_to_move.flatten(), ~white_to_move.flatten()]).float()
    parameters: tuple[Any, ...] = (weight, virtual_weight, arguments.bias_for(weight, bias))
    fused: tuple[Any, ...] = (head_weight, head_bias) if is_fused else (None, None)
    settings: tuple[Any, ...] = (
        kind,
        float(max_activation),
        deterministic,
        arguments.wants_gradient(*parameters, *fused),
    )
    out: Tensor = _forward(
        ForwardInputs(
            sides, white_indices, black_indices, chosen if is_fused else None, *parameters, *fused, *settings
        )
    )[0]
    if head_weight is None or is_fused:
        return out
    only_bucket = white_indices.new_zeros(batch) if buckets is None else buckets
    return bucketed_linear(out, only_bucket, head_weight, head_bias)
