"""embedding and embedding-bag: one op, whose pooling may be none."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.nn import functional
from torch.overrides import handle_torch_function

from ... import _torch_private as private
from ..._layouts import BACKWARD, DENSE_GRADIENT, FORWARD, NO_GRADIENT, NO_POOLING, SPARSE_GRADIENT
from .._core import arguments
from .._core.launch import gradient_rows, recordings, table_with_stride
from .._core.ops import Op, Size
from . import lookups, pytorch_route, table_gradient
from .lookups import NO_PADDING, Lookup


class ForwardInputs(NamedTuple):
    indices: Tensor
    weight: Tensor
    offsets: Tensor | None
    per_sample_weights: Tensor | None
    pooling: int
    include_last_offset: bool
    padding_idx: int
    gradient: int
    weights_gradient: bool
    negative_is_bad: bool = False


class BackwardInputs(NamedTuple):
    """The table is given only where the per-sample weights get a gradient."""

    grad_out: Tensor
    indices: Tensor
    offsets: Tensor | None
    per_sample_weights: Tensor | None
    weight: Tensor | None
    inputs: Size
    pooling: int
    include_last_offset: bool
    padding_idx: int
    gradient: int


def _is_trained(values: Tensor | None) -> bool:
    return values is not None and values.requires_grad


class _Forward(Op[ForwardInputs]):
    name, results, trained = "embedding", "Tensor", ("weight", "per_sample_weights")

    def check(self, given: ForwardInputs) -> None:
        lookups.require_lookup(given, arguments.require_table(given.weight))

    def allocate(self, given: ForwardInputs) -> Tensor:
        return given.weight.new_empty((*lookups.batch_shape(given), given.weight.shape[1]))

    def plan(self, given: ForwardInputs) -> Lookup:
        lookup = Lookup(
            FORWARD, given, given.weight.shape, given.weight.dtype, given.gradient, given.weights_gradient
        )
        lookup.template.negative_is_bad = given.negative_is_bad
        return lookup

    def run(self, lookup: Lookup, given: ForwardInputs) -> Tensor:
        args, _alive = lookup.args_for(given)
        weight, args.weight_stride = table_with_stride(given.weight)
        out = weight.new_empty(*lookup.shape)
        args.weight, args.out = weight.data_ptr(), out.data_ptr()
        lookup.launch(args, out)
        if recordings.get() and (args.gradient != NO_GRADIENT or given.weights_gradient):
            lookup.prepare_backward(args, "grad_out", "grad_weight")
        return out

    def decide(self, given: ForwardInputs) -> ForwardInputs:
        gradient = lookups.gradient_now(given.weight, given.gradient)
        return given._replace(gradient=gradient, weights_gradient=_is_trained(given.per_sample_weights))

    def remember(self, ctx: Any, given: ForwardInputs, results: Tensor) -> None:
        weight, gradient = given.weight, lookups.native_gradient(given.gradient)
        ctx.save_for_backward(
            given.indices, given.offsets, given.per_sample_weights, weight if given.weights_gradient else None
        )
        ctx.settings = (
            weight.shape[0],
            given.pooling,
            given.include_last_offset,
            given.padding_idx,
            gradient,
        )

    def differentiate(self, ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None]:
        given = BackwardInputs(gradients[0], *ctx.saved_tensors, *ctx.settings)
        is_sparse = given.gradient == SPARSE_GRADIENT
        if not torch.is_grad_enabled() and (lookup := _backward.planned_if_plain(given)):
            return _backward.gradients(lookup, given, ctx)
        if torch.is_grad_enabled() or private.is_batched(given.grad_out):
            form = None if given.gradient == NO_GRADIENT else is_sparse
            return pytorch_route.gradients(given, given.grad_out, given.weight, given.inputs, form)
        grad_weight, grad_values = _backward.call_for_sparse_result(given) if is_sparse else _backward(given)
        return (
            None if given.gradient == NO_GRADIENT else grad_weight,
            None if given.weight is None else grad_values,
        )


class _Backward(Op[BackwardInputs]):
    name, results = "embedding_backward", "(Tensor, Tensor)"

    def check(self, given: BackwardInputs) -> None:
        grad_out = given.grad_out
        device, width = grad_out.device, grad_out.shape[-1]
        lookups.require_lookup(given, device)
        shape = (*lookups.batch_shape(given), width)
        arguments.require_shape("grad_out", grad_out, tuple(arguments.TABLE_TYPES), device, shape)
        arguments.require_shape("weight", given.weight, (grad_out.dtype,), device, (given.inputs, width))

    def allocate(self, given: BackwardInputs) -> tuple[Tensor, Tensor]:
        like, rows = given.grad_out, given.inputs if given.gradient == DENSE_GRADIENT else 0
        values_shape = (0,) if given.weight is None else given.indices.shape
        return like.new_empty(rows, like.shape[-1]), like.new_empty(values_shape, dtype=torch.float32)

    def plan(self, given: BackwardInputs) -> Lookup:
        table = (given.inputs, given.grad_out.shape[-1])
        return Lookup(BACKWARD, given, table, given.grad_out.dtype, given.gradient, given.weight is not None)

    def run(self, lookup: Lookup, given: BackwardInputs) -> tuple[Tensor, Tensor]:
        """An op cannot return None, so a gradient that is not wanted is empty."""
        like = given.grad_out
        of_weight, of_values = self.gradients(lookup, given)
        return (
            like.new_empty(0, like.shape[-1]) if of_weight is None else of_weight,
            like.new_empty(0, dtype=torch.float32) if of_values is None else of_values,
        )

    def gradients(
        self, lookup: Lookup, given: BackwardInputs, ctx: Any = None
    ) -> tuple[Tensor | None, Tensor | None]:
        args, _alive = lookup.args_for(given)
        grad_out, args.grad_out_stride = gradient_rows(given.grad_out)
        args.grad_out, grad_values = grad_out.data_ptr(), None
        grad_weight = table_gradient.allocate(args, grad_out, lookup.entries)
        if given.weight is not None:
            weight, args.weight_stride = table_with_stride(given.weight)
            allocate = grad_out.new_empty if lookup.entries else grad_out.new_zeros
            grad_values = allocate(given.indices.shape, dtype=torch.float32)
            args.weight, args.grad_per_sample_weights = weight.data_ptr(), grad_values.data_ptr()
        lookup.launch(args, grad_out)
        return None if given.gradient == NO_GRADIENT else table_gradient.finish(grad_weight, ctx), grad_values


_forward, _backward = _Forward(ForwardInputs), _Backward(BackwardInputs)


def look_up_rows(
    indices: Tensor,
    weight: Tensor,
    padding_idx: int | None,
    max_norm: float | None,
    norm_type: float,
    scale_grad_by_freq: bool,
    sparse: bool,
    negative_is_bad: bool = False,
) -> Tensor:
    options = (padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
    if isinstance(indices, Proxy) or isinstance(weight, Proxy):
        node: Tensor = handle_torch_function(
            look_up_rows, (indices, weight), indices, weight, *options, negative_is_bad
        )
        return node
    arguments.require_tensors(indices=indices, weight=weight)
    if pytorch_route.is_needed(indices, weight, None, max_norm, scale_grad_by_freq):
        return (functional.embedding if negative_is_bad else pytorch_route.embedding)(
            indices, weight, *options
        )
    padding = NO_PADDING if padding_idx is None else lookups.padding_row(padding_idx, weight.shape)
    gradient = lookups.gradient_of(weight, sparse)
    return table_gradient.look_up(
        _forward,
        ForwardInputs(
            indices, weight, None, None, NO_POOLING, False, padding, gradient, False, negative_is_bad
        ),
    )


def _look_up_bags(
    indices: Tensor,
    weight: Tensor,
    offsets: Tensor | None,
    options: tuple[float | None, float, bool, str, bool],
    values: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Tensor:
    tensors = (indices, weight, offsets, values)
    if isinstance(indices, Proxy) or isinstance(weight, Proxy):
        node: Tensor = handle_torch_function(
            embedding_bag,
            tensors,
            indices,
            weight,
            offsets,
            *options,
            values,
            include_last_offset,
            padding_idx,
        )
        return node
    arguments.require_tensors(indices=indices, weight=weight, offsets=offsets, per_sample_weights=values)
    max_norm, _, scale_grad_by_freq, mode, sparse = options
    if pytorch_route.is_needed(indices, weight, values, max_norm, scale_grad_by_freq, mode):
        if (
            values is not None
            and values.dtype in arguments.TABLE_TYPES
            and weight.dtype in arguments.TABLE_TYPES
        ):
            values = values.to(weight.dtype)
        return functional.embedding_bag(
            indices, weight, offsets, *options, values, include_last_offset, padding_idx
        )
    pooling = lookups.pooling_of(mode)
    padding = NO_PADDING if padding_idx is None else lookups.padding_row(padding_idx, weight.shape)
    gradient = lookups.gradient_of(weight, sparse)
    indices, offsets, values = lookups.bag_inputs(indices, offsets, values, pooling)
    return table_gradient.look_up(
        _forward,
        ForwardInputs(
            indices,
            weight,
            offsets,
            values,
            pooling,
            bool(include_last_offset),
            padding,
            gradient,
            _is_trained(values),
        ),
    )


def embedding(
    indices: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """torch.nn.functional.embedding, except that a negative index gives zeros."""
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        return pytorch_route.embedding(
            indices, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        )
    return look_up_rows(indices, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)


def embedding_bag(
    indices: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """torch.nn.functional.embedding_bag."""
    options = (max_norm, norm_type, scale_grad_by_freq, mode, sparse)
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        return functional.embedding_bag(
            indices, weight, offsets, *options, per_sample_weights, include_last_offset, padding_idx
        )
    return _look_up_bags(
        indices, weight, offsets, options, per_sample_weights, include_last_offset, padding_idx
    )
