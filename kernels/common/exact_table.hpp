#pragma once

#include <vector>

#include "kernels/common/exact_table_args.h"
#include "kernels/common/reference.hpp"

namespace sparsesmith {

/// The table rows that a batch names.
struct TouchedRows {
  /// `left_out` is a row that gets no gradient.
  TouchedRows(const IndexRows& indices, std::int64_t table_rows, std::int64_t left_out = -1);

  std::vector<std::int32_t> rows;    ///< They are in rising order.
  std::vector<std::int32_t> places;  ///< For each table row, its position in `rows`, or -1.
  int most_repeats = 1;              ///< How often one index row names one table row.
};

/// Starts the arguments of exact_table.cuh's kernels. `bias` may be null, and `scales` empty.
ExactTableArgs exact_table(Workshop& workshop, const IndexRows& indices, const TouchedRows& touched,
                           const HostTensor& weight, const HostTensor* bias, std::span<const double> scales);

void run_exact_sums(Workshop& workshop, const ExactSumsArgs& args, std::int64_t rows);
void run_exact_gradients(Workshop& workshop, const ExactGradientArgs& args);

}  // namespace sparsesmith
