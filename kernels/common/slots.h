// The tensors of the sparse layers and their scratch regions, as positions in Args.
#pragma once

#include "core/args.h"

namespace sparsesmith::slot {

enum : int {
  saved = saved_slot,
  indices,         // With two views, White's.
  second_indices,  // Black's.
  values,
  bias,
  out,
  grad_out,
  grad_bias,
  us,
  them,
  psqt_indices,
  white_psqt,
  black_psqt,
  grad_white_psqt,
  grad_black_psqt,
  weight,  // This and the next three have a slot for each table.
  grad_weight = weight + max_tables,
  virtual_weight = grad_weight + max_tables,
  grad_virtual_weight = virtual_weight + max_tables,
  count = grad_virtual_weight + max_tables,
};

static_assert(count <= max_slots);

}  // namespace sparsesmith::slot

namespace sparsesmith::region {

enum : int {
  staged,    // Forward's packed table, or backward's output gradient where it is worked out apart.
  counters,  // One for each table row.
  slots,     // Each table row's place among the hot rows,
  hot_rows,  // and the row in each place.
  keys,      // These three have an element for each entry.
  rows,
  values,
  tile_starts,  // The backward sorts' own.
  piece_starts,
  hot_sums,
  marks,  // A bit for each table row.
  count,

  // Forward's lists of each index row's entries. The cold ones use `keys` and `values`.
  list_lengths = rows,
  hot_list = tile_starts,
  hot_values = piece_starts,
};

static_assert(count <= max_scratch_regions);

}  // namespace sparsesmith::region
