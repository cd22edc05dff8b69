"""composed-transformer: the double transformer over several tables, with virtual rows and rounding."""

from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _layouts, _native
from ..._layouts import MAX_TABLES
from .._core import arguments, deferral
from .._core.arguments import FLOATS
from .._core.kept_gradients import keeper
from .._core.launch import FUTURE_TENSOR, Launcher, address, dense, recordings
from .._core.ops import Op, Size
from . import transformer
from .transformer import OutputRounding, Results

_NATIVE = _native.Operation("composed_transformer")
_TABLE_NAMES = tuple(f"{kind}{i}" for i in range(MAX_TABLES) for kind in ("weight", "virtual"))
_tables_in = attrgetter(*_TABLE_NAMES)


class ForwardInputs(NamedTuple):
    """`numbers` holds the maximum activation and the scales of the weights, PSQT weights and bias."""

    us: Tensor
    them: Tensor
    white_indices: Tensor
    black_indices: Tensor
    psqt_indices: Tensor
    bias: Tensor | None
    weight0: Tensor
    virtual0: Tensor | None
    weight1: Tensor | None
    virtual1: Tensor | None
    weight2: Tensor | None
    virtual2: Tensor | None
    weight3: Tensor | None
    virtual3: Tensor | None
    l1: Size
    numbers: tuple[float, ...]
    deterministic: bool
    save: bool
    l0_rounding: tuple[float, ...] = ()
    gradient_at_bounds: bool = False


class BackwardInputs(NamedTuple):
    """`rows` has a count for each of _TABLE_NAMES, which is 0 for a table that is absent."""

    grad_l0: Tensor
    grad_white_psqt: Tensor
    grad_black_psqt: Tensor
    us: Tensor
    them: Tensor
    white_indices: Tensor
    black_indices: Tensor
    psqt_indices: Tensor
    saved: Tensor
    rows: tuple[Size, ...]
    width: Size
    has_bias: bool
    numbers: tuple[float, ...]
    deterministic: bool
    l0_rounding: tuple[float, ...] = ()
    gradient_at_bounds: bool = False


def _row_counts(given: ForwardInputs) -> tuple[int, ...]:
    return tuple([0 if table is None else table.shape[0] for table in _tables_in(given)])


def _in_pairs(items: Sequence[Any]) -> "zip[tuple[Any, Any]]":
    """Gives each table's item with its virtual table's."""
    return zip(items[::2], items[1::2], strict=True)


def _settings() -> Hashable:
    return torch.are_deterministic_algorithms_enabled(), keeper.get() is None


def _launcher(
    direction: int,
    given: ForwardInputs | BackwardInputs,
    rows: tuple[int, ...],
    l1: int,
    width: int,
    *selectors: bool,
) -> Launcher:
    template = _native.sized(
        _layouts.ComposedTransformerArgs,
        **transformer.shape_fields(given, l1, width, given.deterministic, given.l0_rounding),
    )
    template.max_activation, template.weight_scale, template.psqt_scale, template.bias_scale = given.numbers
    for table, counts in zip(template.tables, _in_pairs(rows), strict=True):
        table.rows, table.virtual_rows = counts
        template.table_count += table.rows > 0
    shape = (
        template.positions,
        template.max_active,
        rows,
        width,
        l1,
        template.weight_scale,
    )
    return Launcher(
        _NATIVE, direction, template, given.white_indices, torch.float32, (shape, selectors, _settings())
    )


def _lender(args: Any) -> Callable[[int], Tensor] | None:
    return kept.lend_workspace if args.touched_rows and (kept := keeper.get()) else None


def _needs_state(us: Tensor, them: Tensor, parameters: Sequence[Tensor | None]) -> bool:
    transformer.refuse_gradients(us, them)
    return arguments.wants_gradient(*parameters)


class _Forward(Op[ForwardInputs]):
    name, results, trained = "composed_transformer", transformer.RESULTS, ("bias", *_TABLE_NAMES)

    def check(self, given: ForwardInputs) -> None:
        first = given.weight0
        arguments.require_like("weights[0]", first, FLOATS, arguments.require_table(first, "weights[0]"))
        transformer.require_forward(given, first, given.bias, given.l1)
        for i, pair in enumerate(_in_pairs(_tables_in(given))):
            for name, table in zip((f"weights[{i}]", f"virtual_weights[{i}]"), pair, strict=True):
                if table is not None:
                    arguments.require_matrix(name, table, FLOATS, first.device, "[rows, width]")
                    arguments.require_shape(
                        name, table, FLOATS, first.device, (table.shape[0], first.shape[1])
                    )

    def allocate(self, given: ForwardInputs) -> Results:
        return transformer.allocate(given.weight0, given.white_indices.shape[0], given.l1, given.save)

    def global_settings(self, inputs: ForwardInputs) -> Hashable:
        return _settings()

    def plan(self, given: ForwardInputs) -> Launcher:
        width = given.weight0.shape[1]
        return _launcher(
            _layouts.FORWARD, given, _row_counts(given), given.l1, width, given.bias is None, given.save
        )

    def run(self, launcher: Launcher, given: ForwardInputs) -> Results:
        results, args = self.allocate(given), launcher.new_args()
        bias, tables = dense(given.bias), [*map(dense, _tables_in(given))]
        args.bias, fields = address(bias), args.tables
        for i, (weight, virtual) in enumerate(_in_pairs(tables)):
            if weight is not None:
                table = fields[i]
                table.weight, table.virtual_weight = weight.data_ptr(), address(virtual)
        _alive = transformer.add_positions(args, given)
        transformer.add_results(args, results)
        if given.save and (kept := keeper.get()):
            rows = tuple(filter(None, _row_counts(given)[::2]))
            args.touched_rows = kept.flags_for(rows, given.weight0.shape[1], given.weight0)
        deferral.launch_layer(launcher, args, given.weight0, _lender(args))
        if given.save and recordings.get():
            args.grad_bias = 0 if bias is None else FUTURE_TENSOR
            for table in fields:
                table.grad_weight = table.grad_virtual_weight = FUTURE_TENSOR
            launcher.prepare_backward(args, *transformer.GRADIENT_FIELDS)
        return results

    def decide(self, given: ForwardInputs) -> ForwardInputs:
        return given._replace(save=_needs_state(given.us, given.them, (given.bias, *_tables_in(given))))

    def remember(self, ctx: Any, given: ForwardInputs, results: Results) -> None:
        transformer.remember(ctx, given, results)
        ctx.settings = (
            _row_counts(given),
            given.weight0.shape[1],
            given.bias is not None,
            given.numbers,
            given.deterministic,
            given.l0_rounding,
            given.gradient_at_bounds,
        )

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> list[Tensor | None]:
        given = BackwardInputs(*transformer.backward_tensors(ctx, gradients), *ctx.settings)
        present = iter(_backward(given))
        return [next(present) if count != 0 else None for count in (given.has_bias, *given.rows)]


class _Backward(Op[BackwardInputs]):
    name, results = "composed_transformer_backward", "Tensor[]"

    def check(self, given: BackwardInputs) -> None:
        transformer.require_backward(given)
        arguments.require_like("grad_l0", given.grad_l0, FLOATS, given.grad_l0.device)

    def allocate(self, given: BackwardInputs, kept: Sequence[Tensor] = ()) -> list[Tensor]:
        """The gradients of the bias and of the tables, without those that are absent."""
        like, width = given.grad_l0, given.width
        tables = [
            kept[i // 2] if kept and i % 2 == 0 else like.new_empty(count, width)
            for i, count in enumerate(given.rows)
            if count != 0
        ]
        return [like.new_empty(width), *tables] if given.has_bias else tables

    def global_settings(self, inputs: BackwardInputs) -> Hashable:
        return _settings()

    def plan(self, given: BackwardInputs) -> Launcher:
        return _launcher(
            _layouts.BACKWARD, given, given.rows, given.grad_l0.shape[1], given.width, given.has_bias
        )

    def run(self, launcher: Launcher, given: BackwardInputs) -> list[Tensor]:
        args, kept = launcher.new_args(), keeper.get()
        if kept:
            args.touched_rows = kept.flags_for(
                tuple(filter(None, given.rows[::2])), given.width, given.grad_l0
            )
            args.gradient_squares = args.touched_rows and kept.wants_squares and kept.squares.data_ptr()
        gradients = self.allocate(given, kept.take() if kept and args.touched_rows else ())
        addresses, fields = map(Tensor.data_ptr, gradients), args.tables
        if given.has_bias:
            args.grad_bias = next(addresses)
        for i, (rows, virtual_rows) in enumerate(_in_pairs(given.rows)):
            if rows:
                table = fields[i]
                table.grad_weight, table.grad_virtual_weight = (
                    next(addresses),
                    virtual_rows and next(addresses),
                )
        _alive = transformer.add_gradients(args, given)
        launcher.launch(args, given.grad_l0, _lender(args))
        if kept and args.touched_rows:
            kept.seal()
        return gradients


_forward, _backward = _Forward(ForwardInputs), _Backward(BackwardInputs)


def tables_in_call(target: object, given: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Splits the arguments of a traced call into the tables whose rows it catches up, and the others."""
    if target is not _forward.dispatched:
        return [], list(given)
    named = ForwardInputs(*given)._asdict()
    return [table for name in _TABLE_NAMES[::2] if (table := named.pop(name)) is not None], [*named.values()]


def _padded_tables(
    weights: Sequence[Tensor], virtual_weights: Sequence[Tensor | None]
) -> list[Tensor | None]:
    if isinstance(weights, Tensor) or not 1 <= len(weights) <= MAX_TABLES:
        raise ValueError(f"weights must be a list of 1 to {MAX_TABLES} tables")
    if isinstance(virtual_weights, Tensor) or len(virtual_weights) != len(weights):
        raise ValueError("virtual_weights must be a list with a table, or None, for each of the weights")
    tables: list[Tensor | None] = []
    for i, weight in enumerate(weights):
        arguments.require_tensors(weights=weight, virtual_weights=virtual_weights[i])
        if weight is None or any(
            table is not None and table.numel() == 0 for table in (weight, virtual_weights[i])
        ):
            raise ValueError(f"weights[{i}] or virtual_weights[{i}] has no rows")
        tables += (weight, virtual_weights[i])
    return tables + [None] * (2 * MAX_TABLES - len(tables))


def composed_feature_transform(
    us: Tensor,
    them: Tensor,
    white_indices: Tensor,
    black_indices: Tensor,
    psqt_indices: Tensor,
    weights: Sequence[Tensor],
    bias: Tensor | None,
    max_ft_activation: float,
    l1_size: int,
    *,
    virtual_weights: Sequence[Tensor | None] | None = None,
    weight_scale: float | None = None,
    psqt_scale: float | None = None,
    bias_scale: float | None = None,
    deterministic: bool = False,
    l0_rounding: OutputRounding | None = None,
    gradient_at_bounds: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """`double_feature_transform` over `weights` laid end to end, without building that table.

    Row i of a table has row i, modulo their number, of its virtual weights added. Where a scale is given,
    the result is rounded to multiples of 1 / scale, and gradients pass straight through. The PSQT part of the
    bias counts as zero.
    """
    us, them = transformer.sides_from(us, them, white_indices, black_indices, psqt_indices)
    arguments.require_tensors(bias=bias)
    arguments.require_positive("max_ft_activation", max_ft_activation)
    if not torch.compiler.is_compiling() and deferral.process.scopes and not isinstance(weights, Tensor):
        weights = deferral.for_layer(weights)
    parameters = [
        bias,
        *_padded_tables(weights, [None] * len(weights) if virtual_weights is None else virtual_weights),
    ]
    numbers = (
        float(max_ft_activation),
        float(weight_scale or 0),
        float(psqt_scale or 0),
        float(bias_scale or 0),
    )
    save = _needs_state(us, them, parameters)
    values: tuple[Any, ...] = (
        us,
        them,
        white_indices,
        black_indices,
        psqt_indices,
        *parameters,
        l1_size,
        numbers,
        deterministic,
        save,
        transformer.rounding_numbers(l0_rounding),
        gradient_at_bounds,
    )
    l0, white_psqt, black_psqt, _ = _forward(ForwardInputs(*values))
    return l0, white_psqt, black_psqt
