#pragma once

#include "kernels/embedding/lookup/args.h"

namespace sparsesmith {

/// A prepared table lies in `saved`. A tiered one has its hot rows in `weight`.
struct PreparedTableArgs : LookupArgs {
  Tensor row_places;  ///< Where each row of a reordered or tiered table lies.
  Tensor cold_rows;   ///< A tiered table's rows in host memory.
  Tensor recent;      ///< A tiered table notes the rows looked up here. The pitch is the size in bytes.
  Tensor tallies;     ///< A tiered table's lookups and its hits, in 64 bits each.
};

}  // namespace sparsesmith
