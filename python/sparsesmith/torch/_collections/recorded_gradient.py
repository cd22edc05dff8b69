"""A table's `.grad` that holds records of lookups in place of elements.

So `zero_grad`, GradScaler, clipping and DDP find the gradient where they look for it. Zeroing, scaling and
norms work on the records. Any other operation gets the elements, so that none can give a wrong result.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ... import _torch_private as private
from ..._messages import say_once
from .records import Record, refuse_outside_graph, row_sums

if TYPE_CHECKING:
    from .ledger import Ledger

aten = torch.ops.aten


class Sum:
    """The gradient is `scale` times the sum of the records. Once `dense` is set, it is that alone.

    Its list of records may be one that the ledger adds to for all the tables, so only `change` changes it.
    """

    __slots__ = ("dense", "ledger", "number", "records", "scale")

    def __init__(self, ledger: "Ledger", number: int, records: Sequence[Record]) -> None:
        self.ledger, self.number, self.records = ledger, number, records
        self.scale: Tensor | None = None
        self.dense: Tensor | None = None

    def change(
        self, records: Sequence[Record] = (), scale: Tensor | None = None, dense: Tensor | None = None
    ) -> None:
        self.ledger.stop_sharing(self.records)
        self.records, self.scale, self.dense = records, scale, dense


class RecordedGradient(Tensor):
    """Its aliases, such as `.data`, share its `summed`."""

    summed: Sum
    __torch_function__ = private.without_torch_function

    def __new__(cls, summed: Sum, like: Tensor) -> "RecordedGradient":
        made: RecordedGradient = private.make_wrapper(cls, like.shape, dtype=like.dtype, device=like.device)
        made.summed = summed
        return made

    def rows(self) -> tuple[Tensor, Tensor]:
        """Gives the rows that the records name, and their gradients in float32."""
        summed, empty = self.summed, torch.empty(0, self.shape[1], dtype=torch.float32, device=self.device)
        if not summed.records:
            return empty.new_empty(0, dtype=torch.int64), empty
        rows, sums = row_sums(summed.ledger.layout, summed.records, summed.number)
        return rows, sums if summed.scale is None else sums * summed.scale

    def plain(self) -> Tensor:
        """Gives the gradient as an ordinary tensor, which is sparse where it can be."""
        if self.summed.dense is not None:
            return self.summed.dense
        rows, sums = self.rows()
        return private.coalesced_sparse(rows[None], sums.to(self.dtype), (self.shape[0], self.shape[1]))

    def elements(self, cause: object, keeps: bool = False) -> Tensor:
        """With `keeps`, the result becomes the gradient, so that writes to it count."""
        if self.summed.dense is not None:
            return self.summed.dense
        say_once(
            f"{cause} needs a table's gradient in dense form, which takes as much time and memory as the "
            "table. If another optimizer has the collection's weights, it trains them too"
        )
        dense = self.plain().to_dense()
        if keeps:
            self.summed.change(dense=dense)
        return dense

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if getattr(value, "summed", None) is not self.summed:
            dense = torch.empty(self.shape, dtype=self.dtype, device=self.device).copy_(value.detach())
            self.summed.change(dense=dense)

    # These methods do not go through the dispatcher.

    def __repr__(self) -> str:  # type: ignore[override]
        return f"RecordedGradient({self.plain()})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.elements("saving").__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def tolist(self) -> list[Any]:
        return self.elements("tolist").tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self.elements("numpy", keeps=True).numpy(force=force)

    def data_ptr(self) -> int:
        return self.elements("data_ptr", keeps=True).data_ptr()

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if op is aten.detach.default:
            return cls(args[0].summed, args[0])
        shortcut = _SHORTCUTS.get(op)
        if shortcut is not None and (result := shortcut(*args, **kwargs)) is not NotImplemented:
            return result
        # The schemas of collectives do not say that they write.
        touched = private.written_or_aliased(op, args, kwargs) if op.namespace == "aten" else (args, kwargs)
        kept = {*map(id, private.tree_leaves(touched))}

        def unwrapped(value: Any) -> Any:
            return value.elements(op, id(value) in kept) if isinstance(value, cls) else value

        return op(*private.tree_map(unwrapped, args), **private.tree_map(unwrapped, kwargs))


def has_records(value: Any) -> bool:
    return type(value) is RecordedGradient and value.summed.dense is None


def _zero(gradient: RecordedGradient) -> Any:
    if not has_records(gradient):
        return NotImplemented
    refuse_outside_graph(gradient.summed.records, "assign", "add")
    gradient.summed.change()
    return gradient


def _multiply(gradient: RecordedGradient, factor: Any) -> Any:
    if not has_records(gradient) or (isinstance(factor, Tensor) and factor.numel() != 1):
        return NotImplemented
    scale = gradient.summed.scale
    if scale is None:
        scale = torch.ones((), dtype=torch.float32, device=gradient.device)
    scale = scale * (factor.reshape(()).float() if isinstance(factor, Tensor) else factor)
    gradient.summed.change(gradient.summed.records, scale)
    return gradient


def _divide(gradient: RecordedGradient, divisor: Any) -> Any:
    is_scalar = divisor.numel() == 1 if isinstance(divisor, Tensor) else divisor != 0
    return _multiply(gradient, 1 / divisor) if is_scalar else NotImplemented


def _norm(
    gradient: RecordedGradient, order: float = 2, dim: Any = None, keepdim: bool = False, **more: Any
) -> Any:
    if not has_records(gradient) or dim or keepdim or order < 0:
        return NotImplemented
    # The zero stands for the other rows, since an empty tensor has no maximum.
    elements = torch.nn.functional.pad(gradient.rows()[1].flatten(), (0, 1))
    return torch.linalg.vector_norm(elements, order).to(more.get("dtype") or gradient.dtype)


def _unscale(gradients: list[Tensor], found_inf: Tensor, inverse: Tensor) -> None:
    recorded: list[Any] = [*filter(has_records, gradients)]
    others = [g.plain() if isinstance(g, RecordedGradient) else g for g in gradients if not has_records(g)]
    records = dict.fromkeys(record for gradient in recorded for record in gradient.summed.records)
    # The largest magnitude is finite only if every element is, and it stands for them in PyTorch's check.
    factors = [factor for record in records for factor in (record.gradient, record.batch.values)]
    largest = [torch.linalg.vector_norm(f, math.inf).float() for f in factors if f is not None and f.numel()]
    for tensors in filter(None, (others, largest)):
        aten._amp_foreach_non_finite_check_and_unscale_(tensors, found_inf, inverse)
    shared = inverse.reshape(()).clone()
    for summed in [gradient.summed for gradient in recorded]:
        summed.change(summed.records, shared if summed.scale is None else summed.scale * shared)


def _for_each(single: Any) -> Callable[..., Any]:
    """A list that has one such gradient must not make it dense, so each tensor gets the operation alone."""

    def run(tensors: list[Tensor], *args: Any, **kwargs: Any) -> Any:
        results = [single(tensor, *args, **kwargs) for tensor in tensors]
        return results if single is torch.linalg.vector_norm else None

    return run


_SHORTCUTS: dict[Any, Callable[..., Any]] = {
    aten.zero_.default: _zero,
    aten.mul_.Tensor: _multiply,
    aten.mul_.Scalar: _multiply,
    aten.div_.Tensor: _divide,
    aten.div_.Scalar: _divide,
    aten.linalg_vector_norm.default: _norm,
    aten._amp_foreach_non_finite_check_and_unscale_.default: _unscale,
    aten._foreach_zero_.default: _for_each(Tensor.zero_),
    aten._foreach_mul_.Tensor: _for_each(Tensor.mul_),
    aten._foreach_mul_.Scalar: _for_each(Tensor.mul_),
    aten._foreach_div_.Scalar: _for_each(Tensor.div_),
    aten._foreach_norm.Scalar: _for_each(torch.linalg.vector_norm),
}
