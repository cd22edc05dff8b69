// The plain kernels of a composed example. An item is an element of the result.
#pragma once

#include "kernels/common/exact.h"

namespace sparsesmith {

/// Rounds to a multiple of 1 / scale, with ties to even. Beside 1.5 * 2^52, a double's last bit is worth 1.
SPARSESMITH_SHARED float round_exactly(double value, double scale) {
  return static_cast<float>(scale == 0 ? value : (value * scale + 0x1.8p52 - 0x1.8p52) / scale);
}

/// Adds the virtual rows to one table, and rounds.
struct JoinArgs : ItemArgs {
  float *real, *joined;
  const float* shared;
  long long width, l1, virtual_rows;
  long long large_row;  ///< This row of `real` first gets weights that 16 bits cannot hold.
  double scale, psqt_scale;
};

SPARSESMITH_SHARED void work_on(const JoinArgs& a, long long item) {
  const long long row = item / a.width, column = item % a.width;
  if (row == a.large_row && column < a.l1 && column % 3 == 0) a.real[item] = column % 2 == 0 ? 130 : -130;
  const double sum =
      a.real[item] + (a.virtual_rows > 0 ? a.shared[row % a.virtual_rows * a.width + column] : 0);
  a.joined[item] = round_exactly(sum, column < a.l1 ? a.scale : a.psqt_scale);
}

/// Sums every `period`-th element.
struct FoldArgs : ItemArgs {
  const float* real;
  float* folded;
  long long count, period;
};

SPARSESMITH_SHARED void work_on(const FoldArgs& a, long long item) {
  double sum = 0;
  for (long long i = item; i < a.count; i += a.period) sum += a.real[i];
  a.folded[item] = static_cast<float>(sum);
}

/// Makes the gradient that an earlier batch has left.
struct StaleArgs : ItemArgs {
  const char* flags;
  float* gradient;
  long long width;
};

SPARSESMITH_SHARED void work_on(const StaleArgs& a, long long item) {
  a.gradient[item] = a.flags[item / a.width] != 0 ? 1000 : 0;
}

}  // namespace sparsesmith
