"""The product of a COO or CSR batch and a table. Its rows run as bags, which need no padding."""

import torch
from torch import Tensor

from ... import _torch_private as private
from .._embeddings.embedding import embedding_bag


def is_sparse_batch(batch: Tensor) -> bool:
    return batch.layout in (torch.sparse_coo, torch.sparse_csr) and batch.dim() == batch.sparse_dim() == 2


def _bags_of(batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the indices, the offsets with the last, and the values."""
    if batch.layout is torch.sparse_csr:
        return batch.col_indices(), batch.crow_indices(), batch.values()
    batch = batch.coalesce()
    rows, columns = batch.indices()
    return columns, private.csr_offsets(rows.contiguous(), batch.shape[0]), batch.values()


def _sums(indices: Tensor, offsets: Tensor, values: Tensor, table: Tensor, bias: Tensor | None) -> Tensor:
    sums = embedding_bag(
        indices, table, offsets, mode="sum", per_sample_weights=values.float(), include_last_offset=True
    )
    return sums if bias is None else sums + bias


def sparse_product(batch: Tensor, table: Tensor, bias: Tensor | None) -> Tensor:
    return _sums(*_bags_of(batch), table, bias)


def sparse_product_pair(
    first: Tensor, second: Tensor, table: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Two batches of one shape run as one, with one sort and one gradient buffer."""
    (indices, offsets, values), (more_indices, more_offsets, more_values) = _bags_of(first), _bags_of(second)
    sums = _sums(
        torch.cat([indices, more_indices]),
        torch.cat([offsets[:-1], more_offsets + len(indices)]),
        torch.cat([values, more_values]),
        table,
        bias,
    )
    of_first, of_second = sums.unsafe_split_with_sizes([first.shape[0], second.shape[0]])
    return of_first, of_second
