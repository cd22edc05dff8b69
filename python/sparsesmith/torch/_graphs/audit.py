"""Runs a function's real Python without launching anything, to catch a change that the guards missed."""

import itertools
from collections.abc import Callable, Container, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _torch_private as private
from ..._imports import users_line
from . import capture
from .trace import Obstacle


class Operation(NamedTuple):
    text: str
    addresses: Hashable
    place: str


def is_due(replays: int) -> bool:
    """An audit takes as long as a few dozen replays of the smallest step, so these cost under 1% of a run."""
    return replays in (64, 512) or (replays > 0 and replays % 16384 == 0)


def _is_real(value: Any) -> bool:
    return type(value) in (Tensor, torch.nn.Parameter) and value.layout is torch.strided and not value.is_meta


class _Recorder(private.TorchDispatchMode):
    def __init__(self, fakes: Any, arguments: Container[int]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._fakes, self._arguments = fakes, arguments
        self.operations: list[Operation] = []

    def _fake(self, value: Any) -> Any:
        return self._fakes.from_tensor(value) if type(value) in (Tensor, torch.nn.Parameter) else value

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The operation that follows `torch.tensor(number)` is given a new real tensor, whose value matters.
        is_constant = op is torch.ops.aten.lift_fresh.default and _is_real(args[0])
        fake_args, fake_kwargs = private.tree_map(self._fake, (args, kwargs or {}))
        result = op(*args) if is_constant else op(*fake_args, **fake_kwargs)
        if op.namespace == "prim":
            return result
        if torch.Tag.nondeterministic_seeded in op.tags and not capture.is_on_gpu(
            private.tree_leaves(result)[0]
        ):
            raise Obstacle("it draws random numbers on the CPU")
        given = private.tree_leaves((args, kwargs or {}))
        texts = [str(list(value.shape)) if isinstance(value, Tensor) else repr(value) for value in given]
        if is_constant:
            with private.real_tensors():
                texts, given = [str(given[0].tolist())], []
        addresses = [
            value.data_ptr() for value in given if _is_real(value) and id(value) not in self._arguments
        ]
        self.operations.append(Operation(f"{op}({', '.join(texts)})", tuple(addresses), users_line()))
        return result


def operations_of(work: Callable[[], Any], arguments: list[Any]) -> list[Operation]:
    """The tensors in `arguments` may lie anywhere. Of every other, the address is noted."""
    with (
        torch.compiler.set_stance("force_eager"),
        private.fake_tensors() as fakes,
        _Recorder(fakes, {*map(id, arguments)}) as recorder,
    ):
        try:
            work()
        finally:
            torch.clear_autocast_cache()
    operations: list[Operation] = recorder.operations
    return operations


def difference(captured: list[Operation], now: list[Operation]) -> str | None:
    for old, new in itertools.zip_longest(captured, now, fillvalue=Operation("nothing", (), "its end")):
        if old.text != new.text:
            return f"at {new.place} it now runs {new.text}, where its graph has {old.text}"
        if old.addresses != new.addresses:
            return f"at {new.place}, {new.text} now reads another tensor than its graph does"
    return None
