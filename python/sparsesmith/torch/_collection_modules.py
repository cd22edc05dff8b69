"""Many embedding tables as one module. docs/collections.md is their manual.

Pickled models name this module, so it stays at this path.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .._layouts import NO_POOLING, ROWS_GRADIENT
from ._collections import autograd, batches, options
from ._collections.binding import state_shapes
from ._collections.in_backward import InBackward, refuse_misuse
from ._collections.options import Features
from ._collections.recorded_gradient import RecordedGradient
from ._collections.row_update import RowSettings
from ._collections.tables import Layout, Tables
from ._core import arguments
from ._core.checkpoints import allow_older_checkpoints
from ._embeddings.lookups import pooling_of

Own = TypeVar("Own", bound="Collection")

_live: "weakref.WeakSet[Collection]" = weakref.WeakSet()


class _Table(nn.Module):
    """One table's weight, and its optimizer's state as buffers."""

    forward_keeps_buffers = True

    def __init__(self, weight: Tensor, shapes: dict[str, tuple[int, ...]]) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)
        for name, shape in shapes.items():
            self.register_buffer(name, weight.new_empty(shape, dtype=torch.float32))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "_Table":
        def keeping_state_type(tensor: Tensor) -> Tensor:
            return (
                _without_cast(fn, tensor)
                if any(tensor is state for state in self._buffers.values())
                else fn(tensor)
            )

        if isinstance(self.weight.grad, RecordedGradient):
            self.weight.grad = self.weight.grad.plain()
        super()._apply(keeping_state_type, recurse)  # type: ignore[no-untyped-call]
        return self

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))


def _without_cast(convert: Callable[[Tensor], Tensor], state: Tensor) -> Tensor:
    """An optimizer's state follows a module to another device, but stays float32."""
    probe = convert(state.new_empty(0))
    return convert(state) if probe.dtype == state.dtype else state.to(probe.device)


def _follow_loaded(collection: "Collection", _: object) -> None:
    collection._tables.follow()


class Collection(nn.Module):
    """What the pooled and the unpooled collection share."""

    forward_keeps_buffers = True

    def __init__(
        self,
        tables: Iterable[Sequence[int]],
        pooling: int,
        optimizer: str | None,
        lr: float | Tensor,
        device: torch.device | str | int | None,
        dtype: torch.dtype | None,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        features: Features | None = None,
        output_dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        shapes, dtype = options.shapes_of(tables), dtype or torch.get_default_dtype()
        if pooling == NO_POOLING and len({width for _, width in shapes}) > 1:
            raise ValueError(
                f"the widths are {sorted({width for _, width in shapes})}, "
                "but only pooled tables may differ in width"
            )
        if dtype not in arguments.TABLE_TYPES or output_dtype not in (None, dtype, torch.float32):
            raise TypeError(
                f"dtype is {dtype} and output_dtype is {output_dtype}; tables are float32, "
                "float16 or bfloat16, and the output has their type or float32"
            )
        counts, self.feature_names = options.features_of(features, len(shapes))
        self.optimizer = optimizer
        self._layout = Layout(
            shapes, counts, pooling, options.rule_of(optimizer), output_dtype is torch.float32
        )
        beta1, beta2 = betas
        settings = [*map(options.setting, options.SETTINGS, (float(lr), beta1, beta2, eps, weight_decay))]
        for number, shape in enumerate(shapes):
            self.add_module(
                str(number),
                _Table(
                    torch.empty(shape, device=device, dtype=dtype), state_shapes(self._layout.rule, *shape)
                ),
            )
        for name in ("step", "seed") if self._layout.rule != ROWS_GRADIENT else ():
            self.register_buffer(name, torch.empty((), dtype=torch.int64, device=device))
        self.reset_parameters()
        self._connect(settings)
        self.register_load_state_dict_post_hook(_follow_loaded)  # type: ignore[no-untyped-call]

    @staticmethod
    def live() -> list["Collection"]:
        return list(_live)

    @classmethod
    def _like(cls: type[Own], modules: Sequence[nn.Embedding | nn.EmbeddingBag], **given: Any) -> Own:
        for number, module in enumerate(modules):
            if module.padding_idx is not None or module.max_norm is not None or module.scale_grad_by_freq:
                raise ValueError(
                    f"module {number} has a padding_idx, max_norm or scale_grad_by_freq, "
                    "which a collection lacks"
                )
        weights = [module.weight for module in modules]
        if len(set(map(id, weights))) < len(weights):
            raise ValueError("two modules share a weight; give its module once, with several features")
        placement = {"device": weights[0].device, "dtype": weights[0].dtype} if weights else {}
        made = cls([weight.shape for weight in weights], **{**placement, **given})
        for own, weight in zip(made.weights, weights, strict=True):
            own.requires_grad_(weight.requires_grad).detach().copy_(weight.detach())
        return made

    def reset_parameters(self) -> None:
        """Draws the weights from a standard normal, as nn.Embedding does, and starts the optimizer afresh."""
        for weight in self.weights:
            nn.init.normal_(weight)
        for name, state in self.named_buffers():
            state.random_() if name == "seed" else state.zero_()

    @property
    def weights(self) -> list[Tensor]:
        """A [rows, width] parameter for each table."""
        return [table._parameters["weight"] for table in self._modules.values()]  # type: ignore[misc,union-attr]

    @property
    def lr(self) -> float | Tensor:
        """The rate of `optimizer=` in the next backward pass, also in a graph that is already captured."""
        return self._settings.values()[0]

    @lr.setter
    def lr(self, value: float | Tensor) -> None:
        if self._tables.records and self.optimizer is None:
            raise RuntimeError("a TableOptimizer trains this collection; set the rate in its param_groups")
        if isinstance(value, Tensor) and not value.is_cpu:
            value = value.detach().reshape(()).clone()
        elif self.weights[0].is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("a CUDA graph would repeat this learning rate; set it outside the graph")
        else:
            value = options.setting("lr", float(value))
        self._settings.set([value, *self._settings.values()[1:]])

    def set_learning_rate(self, lr: float | Tensor) -> None:
        """It is FBGEMM's name for setting `lr`."""
        self.lr = lr

    def _connect(self, settings: Sequence[float | Tensor]) -> None:
        children, self._settings = list(self.children()), RowSettings(settings)
        self._tables = tables = Tables(self._layout, [table._parameters for table in children])
        if tables.records:
            states = [table._buffers for table in children]
            tables.in_backward = InBackward(tables, states, self._buffers, self._settings)
        tables.follow()
        _live.add(self)

    def _apply(self: Own, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Own:
        self._tables.ledger.forget()
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._tables.follow()
        return self

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        del state["_tables"]
        state["_lr"], *state["_constants"] = state.pop("_settings").values()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._connect([vars(self).pop("_lr"), *vars(self).pop("_constants")])

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """The rate is the device's own, so that a checkpoint can be loaded into it in place."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.optimizer is not None:
            allow_older_checkpoints()
            destination[prefix + "lr"] = self._settings.on(self.weights[0].device)[0]

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        """Weights that come with no optimizer state, as from PyTorch's modules, start theirs afresh.

        A state dict with no rate leaves the present one.
        """
        if self.optimizer is not None and (lr := state_dict.pop(prefix + "lr", None)) is not None:
            self.lr = float(lr)
        states = dict(self.named_buffers())
        loaded = {
            name: state_dict[key] for name in self._modules if (key := f"{prefix}{name}.weight") in state_dict
        }
        if loaded and not any(prefix + name in state_dict for name in states):
            assigns = metadata.get("assign_to_params_buffers", False)
            for name, state in states.items():
                table = name.rpartition(".")[0]
                if table not in loaded and (table or len(loaded) < len(self._modules)):
                    continue
                device = next(iter(loaded.values())).device if assigns else state.device
                fresh = torch.zeros((), dtype=state.dtype, device=device).expand_as(state)
                state_dict[prefix + name] = (
                    fresh.random_() if name == "seed" else fresh.contiguous() if assigns else fresh
                )
        super()._load_from_state_dict(state_dict, prefix, metadata, *rest)

    def _look_up(self, indices: Any, offsets: Tensor | None, values: Tensor | None) -> Tensor:
        tables = self._tables
        if not isinstance(indices, Tensor):
            if offsets is not None or values is not None:
                raise TypeError(
                    "indices must be a tensor where offsets or weights are given, "
                    f"not {type(indices).__name__}"
                )
            indices, offsets, values = batches.from_keyed(indices, tables.features, self.feature_names)
        indices, offsets, values = batches.checked(
            indices, offsets, values if tables.pools else None, tables.features
        )
        weights = self.weights
        if self.optimizer is not None and torch.is_grad_enabled() and any([w.requires_grad for w in weights]):
            refuse_misuse(self, indices.device.type)
        return autograd.look_up(tables, weights, indices, offsets, values)

    def extra_repr(self) -> str:
        return "" if self.optimizer is None else f"optimizer={self.optimizer!r}, lr={self.lr}"


class EmbeddingBagCollection(Collection):
    """Pooled lookups in any number of tables, each given as (rows, width).

    Train it with sst.optim.TableOptimizer. With an `optimizer` ("sgd", "adagrad", "rowwise_adagrad" or
    "adam"), each backward pass ends with a step instead. `more` may have `betas`, `eps`, `weight_decay`,
    `features` and `output_dtype`.
    """

    def __init__(
        self,
        tables: Iterable[Sequence[int]],
        mode: str = "sum",
        optimizer: str | None = None,
        lr: float | Tensor = 0.01,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        **more: Any,
    ) -> None:
        super().__init__(tables, pooling_of(mode), optimizer, lr, device, dtype, **more)
        self.mode = mode

    @classmethod
    def from_modules(cls, modules: Iterable[nn.EmbeddingBag], **given: Any) -> "EmbeddingBagCollection":
        """Copies the modules' weights, and takes their mode, device and type unless these are given."""
        bags = list(modules)
        modes = {given["mode"]} if "mode" in given else {getattr(bag, "mode", "sum") for bag in bags}
        if len(modes) > 1:
            raise ValueError(f"the modules have the modes {sorted(modes)}; make a collection for each")
        return cls._like(bags, **{**given, "mode": min(modes, default="sum")})

    def forward(
        self, indices: Any, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Takes flat indices, feature after feature, with features x batch + 1 offsets, or a
        KeyedJaggedTensor. Gives [batch, the sum of the features' widths]."""
        return self._look_up(indices, offsets, per_sample_weights)


class EmbeddingCollection(Collection):
    """Lookups of single rows in tables of one width. Its arguments are EmbeddingBagCollection's."""

    def __init__(
        self,
        tables: Iterable[Sequence[int]],
        optimizer: str | None = None,
        lr: float | Tensor = 0.01,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        **more: Any,
    ) -> None:
        super().__init__(tables, NO_POOLING, optimizer, lr, device, dtype, **more)

    @classmethod
    def from_modules(cls, modules: Iterable[nn.Embedding], **given: Any) -> "EmbeddingCollection":
        """Copies the modules' weights, and takes their device and type unless these are given."""
        return cls._like(list(modules), **given)

    def forward(self, indices: Any, offsets: Tensor | None = None) -> Tensor:
        """Gives [len(indices), width]. The offsets say only where each feature's indices start."""
        return self._look_up(indices, offsets, None)
