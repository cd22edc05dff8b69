"""Sharders that make TorchRec's DistributedModelParallel run our kernels.

TorchRec places the shards, moves the batches and writes the checkpoints. Each rank's shards are a collection.
docs/collections.md is the manual.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torchrec.distributed import batched_embedding_kernel as kernels
from torchrec.distributed import embedding, embedding_lookup, embeddingbag
from torchrec.distributed.embedding_types import EmbeddingComputeKernel, GroupedEmbeddingConfig
from torchrec.distributed.types import ParameterSharding, ShardingType
from torchrec.modules.embedding_configs import PoolingType, data_type_to_dtype
from torchrec.optim.fused import FusedOptimizerModule

from . import torch as sst

__all__ = ["EmbeddingBagCollectionSharder", "EmbeddingCollectionSharder"]

_SHARDING_TYPES = (ShardingType.TABLE_WISE.value, ShardingType.ROW_WISE.value)
_FUSED = EmbeddingComputeKernel.FUSED.value
# Checkpoints call the optimizers' states by FBGEMM's names.
_STATE_NAMES = {("variance",): ("sum",), ("moment", "variance"): ("exp_avg", "exp_avg_sq"), (): ()}


def _options_from(fused_params: dict[str, Any] | None) -> dict[str, Any]:
    """Turns FBGEMM's settings into a collection's, with FBGEMM's defaults."""
    given = dict(fused_params or {})
    optimizer = str(given.pop("optimizer", "sgd"))
    decay, decay_mode = (
        given.pop("weight_decay", 0.0),
        getattr(given.pop("weight_decay_mode", None), "name", "NONE"),
    )
    is_rowwise = "row" in optimizer
    if is_rowwise and decay and decay_mode not in ("NONE", "DECOUPLE"):
        raise ValueError(
            f"weight_decay_mode is {decay_mode}, but sparsesmith's decay is decoupled; use DECOUPLE"
        )
    output_dtype = given.pop("output_dtype", None)
    options = {
        "optimizer": optimizer,
        "lr": given.pop("learning_rate", 0.01),
        "eps": given.pop("eps", 1e-8),
        "betas": (given.pop("beta1", 0.9), given.pop("beta2", 0.999)),
        # FBGEMM's other optimizers ignore the decay.
        "weight_decay": decay if optimizer == "adam" or (is_rowwise and decay_mode == "DECOUPLE") else 0.0,
        "output_dtype": torch.float32 if output_dtype is None else output_dtype.as_dtype(),
    }
    if given.get("stochastic_rounding"):
        del given["stochastic_rounding"]
    if given:
        raise ValueError(f"sparsesmith's tables cannot follow these fused parameters: {given}")
    return options


class _LocalShards(nn.Module):
    """A collection with those of FBGEMM's methods that TorchRec calls."""

    def __init__(self, config: GroupedEmbeddingConfig, mode: str | None, device: torch.device | None) -> None:
        super().__init__()
        shapes = [(table.local_rows, table.local_cols) for table in config.embedding_tables]
        options = _options_from(config.fused_params)
        options.update(
            device=device,
            dtype=data_type_to_dtype(config.data_type),
            features=[table.num_features() for table in config.embedding_tables],
        )
        self.tables = (
            sst.EmbeddingCollection(shapes, **options)
            if mode is None
            else sst.EmbeddingBagCollection(shapes, mode, **options)
        )

    def forward(self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None) -> Tensor:
        out: Tensor = self.tables(
            indices, offsets, *(() if per_sample_weights is None else (per_sample_weights,))
        )
        return out

    def split_embedding_weights(self) -> list[Tensor]:
        return [weight.detach() for weight in self.tables.weights]

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        states = [dict(table.named_buffers()) for table in self.tables.children()]
        return [dict(zip(_STATE_NAMES[tuple(state)], state.values(), strict=True)) for state in states]

    def get_learning_rate(self) -> float:
        return float(self.tables.lr)

    def set_learning_rate(self, lr: float) -> None:
        self.tables.lr = lr

    def set_optimizer_step(self, step: int) -> None:
        self.tables.get_buffer("step").fill_(step)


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
        self.init_parameters()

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


class _BagKernel(_ComputeKernel, kernels.BaseBatchedEmbeddingBag):  # type: ignore[misc]
    def __init__(
        self, config: GroupedEmbeddingConfig, pg: Any, device: torch.device | None, sharding_type: Any
    ) -> None:
        super().__init__(config, pg, device, sharding_type)
        self._build(self._pooling.name.lower(), device)

    def forward(self, features: Any, *args: Any, **kwargs: Any) -> Any:
        self._require_fixed_stride(features)
        return super().forward(features, *args, **kwargs)


class _RowKernel(_ComputeKernel, kernels.BaseBatchedEmbedding):  # type: ignore[misc]
    def __init__(self, config: GroupedEmbeddingConfig, pg: Any, device: torch.device | None) -> None:
        super().__init__(config, pg, device)
        self._build(None, device)

    def forward(self, features: Any) -> Any:
        self._require_fixed_stride(features)
        return super().forward(features)


class _BagLookup(embedding_lookup.GroupedPooledEmbeddingsLookup):  # type: ignore[misc]
    def _create_embedding_kernel(
        self, config: GroupedEmbeddingConfig, device: Any, pg: Any, sharding_type: Any, env: Any
    ) -> Any:
        return _BagKernel(config, pg, device, sharding_type)


class _RowLookup(embedding_lookup.GroupedEmbeddingsLookup):  # type: ignore[misc]
    def _create_embedding_kernel(
        self, config: GroupedEmbeddingConfig, pg: Any, device: Any, env: Any = None
    ) -> Any:
        return _RowKernel(config, pg, device)


def _placement_of(sharding: Any) -> dict[str, Any]:
    return {
        "grouped_configs": sharding._grouped_embedding_configs,
        "pg": sharding._pg,
        "device": sharding._device,
        "env": sharding._env,
    }


class _ShardedBags(embeddingbag.ShardedEmbeddingBagCollection):  # type: ignore[misc]
    def _divide_only_row_wise_means(self) -> None:
        """Beside a row-wise mean, TorchRec divides each feature that it does not list as a sum."""
        listed, divided = self._pooling_type_to_rs_features, set()
        for config in self._embedding_bag_configs:
            is_row_wise = self.module_sharding_plan[config.name].sharding_type == ShardingType.ROW_WISE.value
            if is_row_wise and config.pooling is PoolingType.MEAN:
                divided.update(config.feature_names)
            elif not is_row_wise:
                listed[PoolingType.SUM.value].extend(config.feature_names)
        if shared := divided.intersection(listed[PoolingType.SUM.value]):
            raise ValueError(
                f"TorchRec cannot divide the feature {min(shared)!r} for a row-wise mean and leave it whole "
                "for another table; place that mean table_wise"
            )

    def _create_lookups(self) -> None:
        self._divide_only_row_wise_means()
        for sharding in self._embedding_shardings:
            # A row-wise shard gives sums, which TorchRec turns into means once it has them all.
            is_row_wise = isinstance(sharding, embeddingbag.RwPooledEmbeddingSharding)
            self._lookups.append(
                _BagLookup(
                    **_placement_of(sharding), sharding_type=ShardingType.ROW_WISE if is_row_wise else None
                )
            )


class _ShardedRows(embedding.ShardedEmbeddingCollection):  # type: ignore[misc]
    def _create_lookups(self) -> None:
        self._lookups.extend(
            _RowLookup(**_placement_of(sharding)) for sharding in self._sharding_type_to_sharding.values()
        )


def _as_fused(plan: dict[str, ParameterSharding]) -> dict[str, ParameterSharding]:
    """TorchRec leaves a customized kernel's tables out of its checkpoints, so ours are called fused."""
    for name, table in plan.items():
        if table.sharding_type not in _SHARDING_TYPES or table.compute_kernel not in (
            _FUSED,
            EmbeddingComputeKernel.CUSTOMIZED_KERNEL.value,
        ):
            raise ValueError(
                f"the plan makes {name} {table.sharding_type} with the kernel {table.compute_kernel}; "
                "sparsesmith's tables are table_wise or row_wise, with the kernel fused or customized_kernel"
            )
    return type(plan)(
        {name: dataclasses.replace(table, compute_kernel=_FUSED) for name, table in plan.items()}
    )


class _Placements:
    """The planner has no costs for a customized kernel, so it is offered ours as a fused one."""

    def sharding_types(self, compute_device_type: str) -> list[str]:
        return list(_SHARDING_TYPES)

    def compute_kernels(self, sharding_type: str, compute_device_type: str) -> list[str]:
        return [_FUSED]


class EmbeddingBagCollectionSharder(_Placements, embeddingbag.EmbeddingBagCollectionSharder):  # type: ignore[misc]
    """It takes the place of TorchRec's sharder of the same name, with the same arguments."""

    def shard(
        self,
        module: nn.Module,
        params: dict[str, ParameterSharding],
        env: Any,
        device: torch.device | None = None,
        module_fqn: str | None = None,
    ) -> Any:
        return _ShardedBags(
            module,
            _as_fused(params),
            env,
            self.fused_params,
            device,
            qcomm_codecs_registry=self.qcomm_codecs_registry,
            module_fqn=module_fqn,
            sharded_module_order_overwrite=self._sharded_module_order_overwrite,
        )


class EmbeddingCollectionSharder(_Placements, embedding.EmbeddingCollectionSharder):  # type: ignore[misc]
    """It takes the place of TorchRec's sharder of the same name, with the same arguments."""

    def shard(
        self,
        module: nn.Module,
        params: dict[str, ParameterSharding],
        env: Any,
        device: torch.device | None = None,
        module_fqn: str | None = None,
    ) -> Any:
        return _ShardedRows(
            module,
            _as_fused(params),
            env,
            self.fused_params,
            device,
            qcomm_codecs_registry=self.qcomm_codecs_registry,
            use_index_dedup=self._use_index_dedup,
            module_fqn=module_fqn,
        )
