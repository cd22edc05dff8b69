"""composed-transformer: the double transformer over several tables, with virtual rows and rounding."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._native import BACKWARD, COMPOSED_TRANSFORMER, FORWARD, MAX_TABLES
from . import _arguments as arguments
from . import _launch, _ops, _transformer
from ._arguments import FLOATS
from ._eager import check_once
from ._launch import FUTURE_TENSOR, address, dense

# The op takes the five tensors of the positions, and then a bias, and a weight and a virtual weight for each
# table. Those are its parameters, and any but the first weight may be None.
_TENSORS = 6 + 2 * MAX_TABLES

_NO_PASS = (0,) * 5


def _require_inputs(*given: Any) -> None:
    bias, first, *_ = given[5:]
    arguments.require_like("weights[0]", first, FLOATS, arguments.require_table(first, "weights[0]"))
    _transformer.require_forward(given[:5], first, bias, given[_TENSORS])
    for number, table in enumerate(given[6:_TENSORS]):
        name = f"{('weights', 'virtual_weights')[number % 2]}[{number // 2}]"
        if table is not None:
            arguments.require_matrix(name, table, FLOATS, first.device, "[rows, width]")
            arguments.require_shape(name, table, FLOATS, first.device, (table.shape[0], first.shape[1]))


def _fake_forward(*inputs: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    l1, *_, save = inputs[_TENSORS:]
    _require_inputs(*inputs)
    return _transformer.allocate(inputs[6], inputs[2].shape[0], l1, save)


def _row_counts(tables: Sequence[Tensor | None]) -> list[int]:
    return [0 if table is None else table.shape[0] for table in tables]


def _inputs(
    saved: Tensor, positions: list[Tensor], rows: Sequence[int], l1: int, width: int, numbers: Sequence[float]
) -> tuple[float, ...]:
    tables = MAX_TABLES - rows[::2].count(0)
    sizes = (address(saved), saved.numel(), *positions[2].shape, tables, l1, width - l1)
    return *sizes, *numbers, *map(Tensor.data_ptr, positions)


def _table_fields(rows: Sequence[int], addresses: Sequence[int], direction: int) -> list[int]:
    fields: list[int] = []
    for i in range(0, 2 * MAX_TABLES, 2):
        pair = addresses[i], addresses[i + 1]
        fields += (rows[i], rows[i + 1], *((*pair, 0, 0) if direction == FORWARD else (0, 0, *pair)))
    return fields


def _forward(*given: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    l1, numbers, deterministic, save = given[_TENSORS:]
    check_once(_require_inputs, given[:_TENSORS], l1)
    positions = [tensor.contiguous() for tensor in given[:5]]
    bias, *tables = map(dense, given[5:_TENSORS])
    first, white, rows = given[6], positions[2], _row_counts(tables)
    outputs = l0, white_psqt, black_psqt, saved = _transformer.allocate(first, white.shape[0], l1, save)
    inputs = _inputs(saved, positions, rows, l1, first.shape[1], numbers)
    written = (address(bias), address(l0), 0, address(white_psqt), address(black_psqt))
    tail = (*inputs, *written, *_NO_PASS, *_table_fields(rows, [*map(address, tables)], FORWARD))
    head = _launch.head_for(white, first, deterministic)
    shape = (*rows, first.shape[1], l1, numbers[1], bias is None, save)
    _launch.launch(COMPOSED_TRANSFORMER, FORWARD, head, white, shape, tail)
    if _launch.recordings.get() and save:
        read = (*_transformer.FUTURE_GRADIENTS, 0 if bias is None else FUTURE_TENSOR)
        future = _table_fields(rows, [FUTURE_TENSOR] * len(rows), BACKWARD)
        _launch.prepare_backward(COMPOSED_TRANSFORMER, head, (*inputs, *_NO_PASS, *read, *future))
    return outputs


def _gradient_shapes(rows: Sequence[int], width: int, has_bias: bool) -> _launch.Shapes:
    """Of the parameters that are not None, in their order."""
    return [(width,)] * has_bias + [(count, width) for count in rows if count != 0]


def _check_backward(*given: Any) -> _launch.Shapes:
    _transformer.require_backward(given[:3], given[3:8], given[8])
    return _gradient_shapes(*given[9:12])


def _backward(shapes: _launch.Shapes, *given: Any) -> list[Tensor]:
    rows, width, has_bias, numbers, deterministic = given[9:]
    grad_white, grad_black, *positions, saved = (tensor.contiguous() for tensor in given[1:9])
    grad_l0, stride = _launch.with_row_stride(given[0])
    gradients = [grad_l0.new_empty(shape) for shape in shapes]
    addresses = map(address, gradients)
    read = (
        address(grad_l0),
        stride,
        address(grad_white),
        address(grad_black),
        next(addresses) if has_bias else 0,
    )
    tables = _table_fields(rows, [next(addresses) if count else 0 for count in rows], BACKWARD)
    l1 = grad_l0.shape[1]
    tail = (*_inputs(saved, positions, rows, l1, width, numbers), *_NO_PASS, *read, *tables)
    head = _launch.head_for(positions[2], grad_l0, deterministic)
    _launch.launch(
        COMPOSED_TRANSFORMER, BACKWARD, head, positions[2], (*rows, width, l1, numbers[1], has_bias), tail
    )
    return gradients


_POSITIONS = "Tensor us, Tensor them, Tensor white_indices, Tensor black_indices, Tensor psqt_indices"
_PARAMETERS = ", ".join(f"Tensor? weight{i}, Tensor? virtual{i}" for i in range(MAX_TABLES))
_run_backward = _ops.BackwardOp(
    "composed_transformer_backward(Tensor grad_l0, Tensor grad_white_psqt, Tensor grad_black_psqt, "
    f"{_POSITIONS}, Tensor saved, SymInt[] rows, SymInt width, bool has_bias, float[] numbers, "
    "bool deterministic) -> Tensor[]",
    _backward,
    _check_backward,
)


def _decide(*inputs: Any) -> tuple[Any, ...]:
    us, them, *_ = inputs
    _transformer.refuse_gradients(us, them)
    is_trained = any(parameter is not None and parameter.requires_grad for parameter in inputs[5:_TENSORS])
    return *inputs[:-1], is_trained and torch.is_grad_enabled()


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.l1, numbers, deterministic, _ = inputs[_TENSORS:]
    ctx.save_for_backward(*inputs[:5], output[3])
    ctx.present = [parameter is not None for parameter in inputs[5:_TENSORS]]
    ctx.settings = (
        tuple(_row_counts(inputs[6:_TENSORS])),
        inputs[6].shape[1],
        ctx.present[0],
        tuple(numbers),
        deterministic,
    )
    ctx.dtype = torch.float32
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
    us, *rest = ctx.saved_tensors
    given = _transformer.output_gradients(ctx, grad_outputs, us)
    gradients = iter(_run_backward(*given, us, *rest, *ctx.settings))
    return *(None,) * 5, *[next(gradients) if present else None for present in ctx.present], *(None,) * 4


# `numbers` holds the maximum activation, and the scales of the weights, the PSQT weights and the bias.
_apply = _ops.define_op(
    f"composed_transformer({_POSITIONS}, Tensor? bias, {_PARAMETERS}, SymInt l1, float[] numbers, "
    "bool deterministic, bool save) -> (Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _fake_forward,
    _decide,
    _remember,
    _differentiate,
)


def _parameters(weights: Sequence[Tensor], virtual_weights: Sequence[Tensor | None]) -> list[Tensor | None]:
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
) -> tuple[Tensor, Tensor, Tensor]:
    """`double_feature_transform` over `weights` laid end to end, without building that table.

    Row i of a table has row i, modulo their number, of its virtual weights added. Where a scale is given,
    the result is rounded to multiples of 1 / scale, and gradients pass straight through. The PSQT part of the
    bias counts as zero.
    """
    positions = _transformer.positions_from(us, them, white_indices, black_indices, psqt_indices)
    arguments.require_tensors(bias=bias)
    arguments.require_positive("max_ft_activation", max_ft_activation)
    parameters = [
        bias,
        *_parameters(weights, [None] * len(weights) if virtual_weights is None else virtual_weights),
    ]
    numbers = [float(max_ft_activation), *[float(s or 0) for s in (weight_scale, psqt_scale, bias_scale)]]
    outputs = _apply(*positions, *parameters, l1_size, numbers, deterministic, False)
    return outputs[0], outputs[1], outputs[2]
