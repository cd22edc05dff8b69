#pragma once

#include "kernels/common/exact_table_args.h"

namespace sparsesmith {

/// A position has `half` + 1 items: one for each pair of columns that are multiplied, and one for PSQT.
struct ExactTransformerArgs : ExactTableArgs {
  const float *us, *them, *grad_l0, *grad_psqt[2];
  const long long* buckets;
  Expected l0, psqt[2];
  long long half;
  double top, steps, offset, scale;
};

}  // namespace sparsesmith
