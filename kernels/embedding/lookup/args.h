// The arguments that the embedding families use. Each embedding operation derives its own struct from this
// one.
#pragma once

#include "kernels/sorts/source.h"

namespace sparsesmith {

/// The offsets of bags fell, or went past the indices.
constexpr unsigned offset_fault = fault_kind<'o', 'f', 'f', 's'>;

struct LookupArgs : PairArgs {
  Tensor offsets;
  Tensor last_offset;     ///< It is null where the last bag runs to the end of the indices.
  Tensor grad_rows;       ///< The table rows of a sparse gradient.
  Tensor grad_row_count;  ///< The number of those rows.

  Scratch ranks;                     ///< Each entry's position among those of its table row.
  Scratch distinct_places;           ///< Each table row's position among the distinct ones.
  Scratch distinct_rows;             ///< The table row at each of those positions.
  Scratch split_owners, split_sums;  ///< backward/row_sort.cuh explains these.
  Scratch bag_scales;                ///< The factor of each bag's mean.

  int entries;          ///< The indices in all rows.
  int padding_index;    ///< The table row that gets no gradient, or -1.
  int negative_is_bad;  ///< Whether a negative index is reported outside bags too.
};

/// A bag with more entries than this would keep its group of lanes busy long after the others had ended.
constexpr unsigned longest_short_bag = 4096;

/// This bit marks a place in a tiered table's host memory.
constexpr unsigned cold_place = 1U << 31;

}  // namespace sparsesmith
