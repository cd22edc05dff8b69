"""A collection's ops: the lookup, its dense backward pass, and the record that compiled code makes."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ... import _torch_private as private
from ..._layouts import BACKWARD, FORWARD, ROWS_FROZEN
from .._core.eager import are_plain, may_skip_dispatcher
from .._core.launch import address, dense, gradient_rows, participants, recordings
from .._core.ops import CUDAGRAPH_UNSAFE, Op, Size, refuse_transform
from .binding import Batch
from .links import COMMON_ANCHOR, needs_links, new_anchor
from .recording import record_linked, record_traced, record_unlinked
from .records import Record, copy_of
from .tables import Tables

# An Op's autograd function has three inputs of its own, and then a lookup has the values and two anchors.
_UNLINKED_INPUTS = 6
_LATE_OPTIMIZER = (
    "a collection's TableOptimizer was made between a lookup, or its trace, and its backward pass"
)


class LookupInputs(NamedTuple):
    """A lookup that records has an anchor: the collection's under a tracer, and else its own, which links.py
    explains. `trained` has a flag for each table."""

    weights: tuple[Tensor, ...]
    anchor: Tensor | None
    indices: Tensor
    offsets: Tensor
    values: Tensor | None
    handle: Size
    trained: tuple[bool, ...]
    of_values: bool
    rows: Size
    columns: Size
    dtype: torch.dtype


class BackwardInputs(NamedTuple):
    """Empty `weights` stand for the module's own. The dense gradients have `size` elements of `dtype` in
    all."""

    gradient: Tensor
    weights: tuple[Tensor, ...]
    indices: Tensor
    offsets: Tensor
    values: Tensor | None
    handle: Size
    trained: tuple[bool, ...]
    of_values: bool
    size: Size
    dtype: torch.dtype


class RecordInputs(NamedTuple):
    """`serial` keeps a compiler from merging two equal lookups' records."""

    gradient: Tensor
    indices: Tensor
    offsets: Tensor
    values: Tensor | None
    handle: Size
    trained: tuple[bool, ...]
    serial: int


Inputs = TypeVar("Inputs", LookupInputs, BackwardInputs, RecordInputs)


def _batch_of(given: Inputs) -> Batch:
    return Batch(given.indices.contiguous(), given.offsets.contiguous(), dense(given.values))


class _CollectionOp(Op[Inputs]):
    """Its plan is the collection's `Tables`, whose binding checks the tensors whenever they have changed."""

    _kernel = private.never_traced(Op._kernel)

    def planned(self, given: Inputs) -> Tables:
        if (tables := Tables.by_handle.get(given.handle)) is None:
            raise RuntimeError(
                "a traced or exported collection runs only while its module lives in this process"
            )
        return tables


class _Lookup(_CollectionOp[LookupInputs]):
    name, results = "collection", "Tensor"

    def allocate(self, given: LookupInputs) -> Tensor:
        return given.indices.new_empty((given.rows, given.columns), dtype=given.dtype)

    def run(self, tables: Tables, given: LookupInputs, copy: Tensor | None = None) -> Tensor:
        """`copy` gets the indices and then the offsets, if there is an output."""
        binding, batch = tables.bind(given.weights, given.trained), _batch_of(given)
        if (used := participants.get()) is not None:
            used[tables] = None
        if tables.in_backward is not None:
            tables.in_backward.join_pass()
        tables.ledger.release_if_dropped(given.weights)
        # An update comes after the backward pass, so the values' gradient has a launch of its own.
        is_apart = given.of_values and tables.records
        launcher, args = binding.args_for(FORWARD, binding.rule, batch, given.of_values and not is_apart)
        # An exported program keeps its traced shape and type, though its tables may have been cast since.
        shape = args.samples if tables.pools else args.entries, tables.columns
        out = batch.indices.new_empty(shape, dtype=binding.out_dtype)
        args.out, args.batch_copy = out.data_ptr(), address(copy)
        launcher.launch(args, out)
        if recordings.get():
            if binding.rule != ROWS_FROZEN or args.weights_gradient:
                launcher.prepare_backward(args, "grad_out")
            if is_apart:
                launcher, args = binding.args_for(FORWARD, ROWS_FROZEN, batch, True)
                launcher.prepare_backward(args, "grad_out")
        return out

    def leaves(self, given: LookupInputs, is_plain: bool) -> Sequence[Tensor | None]:
        if not is_plain or given.anchor is None:
            return given.values, given.anchor, *given.weights
        is_linked = needs_links(Tables.by_handle[given.handle], given.weights)
        return given.values, given.anchor, COMMON_ANCHOR, *(given.weights if is_linked else ())

    def remember(self, ctx: Any, given: LookupInputs, results: Tensor, batch: Batch | None = None) -> None:
        ctx.save_for_backward(*(batch or given[2:5]), *(given.weights if given.of_values else ()))
        ctx.settings, ctx.plain = (given.handle, given.trained, given.of_values), None
        ctx.shapes = [weight.shape for weight in given.weights] if given.anchor is None else None
        ctx.dtype = given.weights[0].dtype

    def run_and_remember(self, ctx: Any, tables: Tables, given: LookupInputs) -> Tensor:
        copy = None
        # A loader may refill its buffers before a TableOptimizer's step, even through NumPy, which PyTorch
        # does not see.
        if tables.records and tables.in_backward is None:
            copy = given.indices.new_empty(given.indices.numel() + given.offsets.numel())
        out, batch = self.run(tables, given, copy), Batch(*given[2:5])
        self.remember(
            ctx, given, out, batch if copy is None else copy_of(batch, copy if out.numel() else None)
        )
        ctx.plain = tables, given.weights, given.anchor, tables.records
        return out

    def differentiate(self, ctx: Any, *gradients: Any) -> Sequence[Tensor | None]:
        if torch.is_grad_enabled():
            raise NotImplementedError("a collection has no second derivative; leave out create_graph=True")
        (gradient,), (handle, trained, of_values) = gradients, ctx.settings
        indices, offsets, values, *saved = ctx.saved_tensors
        tables, weights, anchor, recorded = ctx.plain or (None, (), None, False)
        if tables is not None and recorded != tables.records:
            raise RuntimeError(_LATE_OPTIMIZER)
        if tables is not None and not are_plain(gradients):
            gradient = gradient.clone()  # This gives memory to a lazy zero or negation.
        for_values = None
        if of_values or ctx.shapes:
            size = sum(shape.numel() for shape in itertools.compress(ctx.shapes or (), trained))
            own = tuple(saved or weights)
            given = BackwardInputs(
                gradient, own, indices, offsets, values, handle, trained, of_values, size, ctx.dtype
            )
            flat, for_values = _backward.run(tables, given) if tables else _backward.dispatched(*given)
            for_values = for_values if of_values else None
            if ctx.shapes:
                return for_values, None, *_by_table(flat, ctx.shapes, trained)
        if tables is None:
            for_anchor = _record.dispatched(
                gradient, indices, offsets, values, handle, trained, next(_serials)
            )
            return for_values, for_anchor, *[None] * len(trained)
        record = Record(Batch(indices, offsets, values), gradient)
        if len(ctx.needs_input_grad) > _UNLINKED_INPUTS:
            return for_values, None, None, *record_linked(ctx, tables, weights, trained, record)
        assert anchor is not None
        record_unlinked(anchor, tables, weights, trained, record)
        return for_values, None, None


class _Backward(_CollectionOp[BackwardInputs]):
    """It gives the trained tables' gradients end to end, unless backward records those, and the values'."""

    name, results = "collection_backward", "(Tensor, Tensor)"

    def allocate(self, given: BackwardInputs) -> tuple[Tensor, Tensor]:
        new, values = given.gradient.new_empty, given.indices.numel() if given.of_values else 0
        return new(given.size, dtype=given.dtype), new(values, dtype=torch.float32)

    def run(self, tables: Tables, given: BackwardInputs) -> tuple[Tensor, Tensor]:
        binding, batch = tables.bind(given.weights or tables.weights(), given.trained), _batch_of(given)
        if given.size and tables.records:
            raise RuntimeError(_LATE_OPTIMIZER)
        rule = ROWS_FROZEN if tables.records else binding.rule
        launcher, args = binding.args_for(BACKWARD, rule, batch, given.of_values)
        binding.require_gradient(given.gradient)
        if given.size and binding.dtype is not given.dtype:
            raise TypeError("a collection's tables were cast between a lookup and its backward pass")
        for_tables, for_values = self.allocate(given)
        grad_out, args.grad_out_stride = gradient_rows(given.gradient)
        args.grad_out, args.grad_weight = grad_out.data_ptr(), for_tables.data_ptr()
        args.grad_per_sample_weights = (for_values if args.samples else for_values.zero_()).data_ptr()
        launcher.launch(args, grad_out)
        return for_tables, for_values


class _Record(_CollectionOp[RecordInputs]):
    """Its result is the gradient of the collection's anchor, which keeps a compiler from dropping it.

    It must run at every step, so inductor may not put it in a CUDA graph. Where PyTorch has no tag for that,
    an anchor on the CPU does it.
    """

    name, results, tags = "collection_record", "Tensor", CUDAGRAPH_UNSAFE

    def allocate(self, given: RecordInputs) -> Tensor:
        device = given.gradient.device if CUDAGRAPH_UNSAFE else "cpu"
        return given.gradient.new_empty((), dtype=torch.float32, device=device)

    def run(self, tables: Tables, given: RecordInputs) -> Tensor:
        # The anchor's last gradient may lie in a CUDA graph's memory, which is not to be added to.
        tables.anchor.grad = None
        record_traced(tables, given.trained, _batch_of(given), given.gradient)
        return self.allocate(given).zero_()


_lookup, _backward, _record = _Lookup(LookupInputs), _Backward(BackwardInputs), _Record(RecordInputs)
_serials = itertools.count()


def _by_table(flat: Tensor, shapes: Sequence[Sequence[int]], trained: Sequence[bool]) -> list[Tensor | None]:
    parts = flat.split([rows * width * flag for (rows, width), flag in zip(shapes, trained, strict=True)])
    return [
        part.view(shape) if flag else None for part, shape, flag in zip(parts, shapes, trained, strict=True)
    ]


def look_up(
    tables: Tables, weights: Sequence[Tensor], indices: Tensor, offsets: Tensor, values: Tensor | None
) -> Tensor:
    """The problem ignores `torch.no_grad`, so validation runs the kernels that were tuned for training."""
    trained = tuple([weight.requires_grad for weight in weights])
    records = tables.records and any(trained)
    rows = (offsets.shape[0] - 1) // tables.features if tables.pools else indices.shape[0]
    dtype = torch.float32 if tables.float_output else weights[0].dtype
    rest: Any = (
        tables.handle,
        trained,
        values is not None and values.requires_grad,
        rows,
        tables.columns,
        dtype,
    )
    if may_skip_dispatcher((indices, offsets, values)):
        anchor = new_anchor(tables, indices) if records and torch.is_grad_enabled() else None
        given = LookupInputs(
            tuple(weights), anchor, indices.contiguous(), offsets.contiguous(), dense(values), *rest
        )
        out: Tensor = _lookup.call_plainly(tables, given)
    elif not torch.compiler.is_compiling() and any(
        map(private.is_differentiated_by_transform, [*weights, values])
    ):
        refuse_transform()
    else:
        out = _lookup.dispatched(weights, tables.anchor if records else None, indices, offsets, values, *rest)
    return out
