"""Sharders that make TorchRec's DistributedModelParallel run our kernels.

TorchRec places the shards, moves the batches and writes the checkpoints. Each rank's shards are a collection.
docs/collections.md is the manual.
"""

import dataclasses
from typing import Any

import torch
from torch import nn
from torchrec.distributed import embedding, embedding_lookup, embeddingbag
from torchrec.distributed.embedding_types import EmbeddingComputeKernel, GroupedEmbeddingConfig
from torchrec.distributed.types import ParameterSharding, ShardingEnv2D, ShardingType
from torchrec.modules.embedding_configs import PoolingType

from ._torchrec.kernels import BagKernel, RowKernel, allow_state_without_counts
from ._torchrec.settings import refuse_pytorchs_decay

__all__ = ["EmbeddingBagCollectionSharder", "EmbeddingCollectionSharder"]

_SHARDING_TYPES = (ShardingType.TABLE_WISE.value, ShardingType.ROW_WISE.value)
_FUSED = EmbeddingComputeKernel.FUSED.value


class _BagLookup(embedding_lookup.GroupedPooledEmbeddingsLookup):  # type: ignore[misc]
    def _create_embedding_kernel(
        self, config: GroupedEmbeddingConfig, device: Any, pg: Any, sharding_type: Any, env: Any
    ) -> Any:
        return BagKernel(config, pg, device, sharding_type)


class _RowLookup(embedding_lookup.GroupedEmbeddingsLookup):  # type: ignore[misc]
    def _create_embedding_kernel(
        self, config: GroupedEmbeddingConfig, pg: Any, device: Any, env: Any = None
    ) -> Any:
        return RowKernel(config, pg, device)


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


def _checked_plan(
    module: nn.Module, plan: dict[str, ParameterSharding], env: Any
) -> dict[str, ParameterSharding]:
    """TorchRec leaves a customized kernel's tables out of its checkpoints, so ours are called fused."""
    if isinstance(env, ShardingEnv2D):
        raise ValueError(
            "sparsesmith's tables do not serve the 2D parallelism of DMPCollection, whose sync() averages "
            "only FBGEMM's; use DistributedModelParallel, or TorchRec's sharders"
        )
    refuse_pytorchs_decay(module)
    allow_state_without_counts()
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
            _checked_plan(module, params, env),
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
            _checked_plan(module, params, env),
            env,
            self.fused_params,
            device,
            qcomm_codecs_registry=self.qcomm_codecs_registry,
            use_index_dedup=self._use_index_dedup,
            module_fqn=module_fqn,
        )
