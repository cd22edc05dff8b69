"""A rank's shards as one of TorchRec's compute kernels."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torchrec.distributed import batched_embedding_kernel as kernels
from torchrec.distributed.embedding_types import GroupedEmbeddingConfig
from torchrec.modules.embedding_configs import data_type_to_dtype
from torchrec.optim.fused import FusedOptimizerModule
from torchrec.optim.keyed import KeyedOptimizer

from .. import torch as sst
from .._messages import say_once
from ..torch._collections import options
from ..torch._core.checkpoints import allow_older_checkpoints
from .settings import options_from, require_decoupled, rule_in

# These are FBGEMM's names for the fields of sparsesmith_row_settings.
_SETTINGS = dict(zip(("lr", "beta1", "beta2", "eps", "weight_decay"), options.SETTINGS, strict=True))


class _LocalShards(nn.Module):
    """A collection with those of FBGEMM's methods that TorchRec calls."""

    def __init__(self, config: GroupedEmbeddingConfig, mode: str | None, device: torch.device | None) -> None:
        super().__init__()
        shapes = [(table.local_rows, table.local_cols) for table in config.embedding_tables]
        self._rule = rule_in(config.fused_params or {})
        given = options_from(config.fused_params or {})
        given.update(
            device=device,
            dtype=data_type_to_dtype(config.data_type),
            features=[table.num_features() for table in config.embedding_tables],
        )
        self.tables = (
            sst.EmbeddingCollection(shapes, **given)
            if mode is None
            else sst.EmbeddingBagCollection(shapes, mode, **given)
        )
        # TorchRec's checkpoints have no place for the seed, so every run has the same one.
        self.tables.get_buffer("seed").zero_()
        self._homes = [weight.detach() for weight in self.tables.weights]
        self._addresses = [*map(Tensor.data_ptr, self._homes)]

    def needs_step_count(self) -> bool:
        """Adam's corrections and the rounding of 16-bit weights follow from it."""
        return self._rule[0] == "adam" or self._homes[0].dtype is not torch.float32

    def take_back_weights(self) -> None:
        """TorchRec's state dict keeps the memory that the shards first had, which a cast of the model
        leaves."""
        weights = self.tables.weights
        if [*map(Tensor.data_ptr, weights)] != self._addresses:
            say_once(
                "sharded tables keep the type and the device of their plan when the model is cast or moved"
            )
            for weight, home in zip(weights, self._homes, strict=True):
                weight.data = home.copy_(weight.detach())

    def forward(self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None) -> Tensor:
        if not torch.compiler.is_compiling():
            self.take_back_weights()
        out: Tensor = self.tables(
            indices, offsets, *(() if per_sample_weights is None else (per_sample_weights,))
        )
        return out

    def split_embedding_weights(self) -> list[Tensor]:
        self.take_back_weights()
        return [home.detach() for home in self._homes]

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        states = [dict(table.named_buffers()) for table in self.tables.children()]
        return [dict(zip(options.STATE_KEYS[tuple(state)], state.values(), strict=True)) for state in states]

    def get_learning_rate(self) -> float:
        return float(self.tables.lr)

    def set_learning_rate(self, lr: float) -> None:
        self.tables.lr = lr

    def set_optimizer_step(self, step: int) -> None:
        self.tables.get_buffer("step").fill_(step)

    def update_hyper_parameters(self, changes: dict[str, float]) -> None:
        if unknown := changes.keys() - _SETTINGS.keys():
            raise ValueError(
                f"sparsesmith's tables have no hyperparameter {min(unknown)}, only {list(_SETTINGS)}"
            )
        if changes.get("weight_decay"):
            require_decoupled(*self._rule)
        settings = self.tables._settings
        present = zip(_SETTINGS.items(), settings.values(), strict=True)
        settings.set(
            [options.setting(own, changes[name]) if name in changes else old for (name, own), old in present]
        )

    def reset_embedding_weight_momentum(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "sparsesmith's tables do not serve in-training pruning; give that collection TorchRec's sharder"
        )

    reset_cache_states = flush = reset_embedding_weight_momentum


@functools.cache
def allow_state_without_counts() -> None:
    """TorchRec refuses a state that lacks an entry, and neither FBGEMM nor release 0.2 saves the step
    count."""
    load = KeyedOptimizer.load_state_dict

    @functools.wraps(load)
    def load_completed(optimizer: Any, state_dict: Mapping[str, Any]) -> None:
        states, own = dict(state_dict["state"]), optimizer.state
        for key, weight in optimizer.params.items():
            for name, value in own.get(weight, {}).items() if key in states else ():
                if str(name).endswith(".iter") and type(value) is Tensor and name not in states[key]:
                    say_once(
                        "the checkpoint has no `iter` for some tables, so those keep their present value"
                    )
                    states[key] = {**states[key], name: value}
        load(optimizer, {**state_dict, "state": states})

    KeyedOptimizer.load_state_dict = load_completed


class _ComputeKernel(FusedOptimizerModule):  # type: ignore[misc]
    """What the pooled and the unpooled kernel add to TorchRec's base classes."""

    def _build(self, mode: str | None, device: torch.device | None) -> None:
        self._shards = _LocalShards(self._config, mode, device)
        self._optimizer = kernels.EmbeddingFusedOptimizer(self._config, self._shards, self._pg)
        for table, weight in zip(self._config.embedding_tables, self._shards.tables.weights, strict=True):
            own = kernels.EmbeddingFusedOptimizer(
                self._config,
                self._shards,
                self._pg,
                create_for_table=table.name,
                param_weight_for_table=weight,
            )
            # This mark keeps a parameter from DistributedDataParallel and from the dense optimizer.
            vars(weight)["_in_backward_optimizers"] = [own]
            self._param_per_table[table.name] = weight
        if self._shards.needs_step_count():
            for name, weight in self._optimizer.params.items():
                self._optimizer.state[weight][name.removesuffix("weight") + "iter"] = self._shards.tables.step
        self.init_parameters()

    def flush(self) -> None:
        """TorchRec calls it before it makes a state dict."""
        allow_older_checkpoints()
        self._shards.take_back_weights()

    def purge(self) -> None:
        """TorchRec calls it before it loads a state dict."""
        self._shards.take_back_weights()

    @property
    def _emb_module(self) -> NoReturn:
        raise ValueError(
            "sparsesmith's tables do not serve managed collisions, delta tracking or weight stashing, which "
            "need FBGEMM's own module; give that collection TorchRec's sharder"
        )

    @property
    def emb_module(self) -> _LocalShards:
        return self._shards

    @property
    def fused_optimizer(self) -> Any:
        return self._optimizer

    def named_buffers(self, *_: Any, **__: Any) -> Iterator[tuple[str, Tensor]]:
        return iter(())

    def named_parameters(self, prefix: str = "", *_: Any, **__: Any) -> Iterator[tuple[str, Tensor]]:
        for name, weight in self._param_per_table.items():
            yield ".".join(filter(None, (prefix, name, "weight"))), weight

    def _require_fixed_stride(self, features: Any) -> None:
        if features.variable_stride_per_key():
            raise ValueError(
                "the batch has a variable stride, but sparsesmith's tables need a bag for each sample"
            )


class BagKernel(_ComputeKernel, kernels.BaseBatchedEmbeddingBag):  # type: ignore[misc]
    def __init__(
        self, config: GroupedEmbeddingConfig, pg: Any, device: torch.device | None, sharding_type: Any
    ) -> None:
        super().__init__(config, pg, device, sharding_type)
        self._build(self._pooling.name.lower(), device)

    def forward(self, features: Any, *args: Any, **kwargs: Any) -> Any:
        self._require_fixed_stride(features)
        return super().forward(features, *args, **kwargs)


class RowKernel(_ComputeKernel, kernels.BaseBatchedEmbedding):  # type: ignore[misc]
    def __init__(self, config: GroupedEmbeddingConfig, pg: Any, device: torch.device | None) -> None:
        super().__init__(config, pg, device)
        self._build(None, device)

    def forward(self, features: Any) -> Any:
        self._require_fixed_stride(features)
        return super().forward(features)
