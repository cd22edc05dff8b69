"""The loop reads the loss three times a step: for its mean, its log and its NaN check. Each read would wait
for all the work that is queued. Here they wait only for forward, so the loop's Python overlaps the update."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ... import _torch_private as private
from ...torch._graphs.passes import back_propagate
from .. import known, summary
from ..digests import Code
from .graph import is_for_graphs

_MOST_WAITING = 1024


class _HostCopy:
    """The value of a loss, which is sent to the host before backward is queued.

    It takes over the pinned memory and the event of the step before, since new ones take longer to make.
    """

    def __init__(self, loss: Tensor, earlier: "_HostCopy | None") -> None:
        api: Any = torch.cuda if loss.is_cuda else torch.cpu
        self._form, self.version = (loss.device, loss.dtype), private.version_of(loss)
        self._value: float | None = None
        if earlier is not None and earlier._form == self._form:
            earlier.read()
            self._place: Tensor = earlier._place
            self._arrived: Any = earlier._arrived
        else:
            self._place = torch.empty_like(loss, device="cpu", pin_memory=loss.is_cuda)
            self._arrived = api.Event()
        self._place.copy_(loss.detach(), non_blocking=True)
        self._arrived.record(api.current_stream(loss.device))

    def read(self) -> float:
        if self._value is None:
            self._arrived.synchronize()
            self._value = float(self._place)
        return self._value


class _Loss(Tensor):
    """It acts as a plain tensor on the GPU, except that `float` and `item` read the host's copy."""

    __torch_function__ = private.without_torch_function
    host_copy: _HostCopy

    def item(self) -> float:
        is_unchanged = private.version_of(self) == self.host_copy.version
        return self.host_copy.read() if is_unchanged else float(Tensor.item(self))

    __float__ = item

    def backward(self, *args: Any, **kwargs: Any) -> None:
        if args or kwargs:
            super().backward(*args, **kwargs)  # type: ignore[no-untyped-call]
        else:
            back_propagate(self)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.as_subclass(Tensor))

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()


def patch_step(definer: Any) -> None:
    original = definer._training_step
    copy: _HostCopy | None = None

    @functools.wraps(original)
    def training_step(*args: Any, **kwargs: Any) -> Any:
        nonlocal copy
        outputs = original(*args, **kwargs)
        loss: Any = outputs.get("loss") if type(outputs) is dict else None
        if is_for_graphs(loss) and loss.dim() == 0 and summary.is_active("graph"):
            copy = _HostCopy(loss, copy)
            for value in outputs.values():
                if type(value) is Tensor and value.is_set_to(loss) and value.dtype is loss.dtype:
                    value.__class__, value.host_copy = _Loss, copy  # type: ignore[attr-defined]
        return outputs

    definer._training_step = training_step


def _try_nan_check(check: Any) -> None:
    values = [0.0, -1e38, 3.5, math.inf, -math.inf, math.nan]
    torch.testing.assert_close(
        [check(torch.tensor(value)) for value in values], [*map(math.isfinite, values)]
    )


known.pieces["nan check"] = known.Piece(
    "graph",
    "that check waits for each step to end",
    lambda check: Code().add("_is_finite", check),
    _try_nan_check,
)


def patch_nan_check(definer: Any) -> None:
    original = definer._is_finite
    if not isinstance(vars(definer).get("_is_finite"), staticmethod):
        return

    @functools.wraps(original)
    def is_finite(value: Any, *args: Any, **kwargs: Any) -> Any:
        if type(value) is _Loss and known.holds("nan check", original):
            return math.isfinite(value.item())
        return original(value, *args, **kwargs)

    definer._is_finite = staticmethod(is_finite)


def update_in_bulk(metric: Any) -> None:
    """The MeanMetric of torchmetrics then gets its values together, before it is next computed."""
    update, compute = metric.update, metric.compute
    waiting: list[Tensor] = []

    def flush() -> None:
        # The first value after a reset goes in at once, so a count of 0 means that the others are outdated.
        if waiting and metric.update_count > 0:
            update(torch.stack(waiting))
        waiting.clear()

    @private.never_traced
    def update_later(value: Any, *args: Any, **kwargs: Any) -> None:
        is_loss = is_for_graphs(value) and value.dim() == 0 and not args and not kwargs
        if is_loss and metric.update_count > 0 and len(waiting) < _MOST_WAITING:
            waiting.append(value.detach().clone())
        else:
            flush()
            update(value, *args, **kwargs)

    @functools.wraps(compute)
    def compute_with_all() -> Any:
        flush()
        return compute()

    vars(metric).update(update=update_later, compute=compute_with_all)


def patch_metric(definer: Any) -> None:
    original = definer.on_train_epoch_start

    @functools.wraps(original)
    def on_train_epoch_start(self: Any, *args: Any, **kwargs: Any) -> Any:
        metric: Any = dict(self.named_modules()).get("loss_metrics.train_loss_epoch")
        is_mean = (
            f"{type(metric).__module__}.{type(metric).__name__}" == "torchmetrics.aggregation.MeanMetric"
        )
        if is_mean and metric.nan_strategy in ("warn", "ignore") and metric.update.__name__ == "update":
            update_in_bulk(metric)
        return original(self, *args, **kwargs)

    definer.on_train_epoch_start = on_train_epoch_start
