// Where a packed copy of a composed table keeps things, and the rounding that fills it. Shared by the GPU and
// CPU kernels and their plans.
#pragma once

#include "core/elements.h"

namespace sparsesmith {

/// A packed table has these parts in this order, each aligned to 128 bytes: a header, the bias, a byte for
/// each row, the PSQT columns, and planes that each hold `plane_columns` of the other columns for every row.
/// Only the planes may be 16-bit.
struct PackedLayout {
  int inputs, l1, psqt;
  int type;
  int plane_columns;
  int stripe;  ///< If it is not 0, stripes of this many columns from the two halves alternate.

  static constexpr long long bias_start = 128;

  static SPARSESMITH_SHARED constexpr long long whole_lines(long long bytes) {
    return (bytes + 127) / 128 * 128;
  }
  SPARSESMITH_SHARED constexpr long long flags_start() const {
    return bias_start + whole_lines(4LL * (l1 + psqt));
  }
  SPARSESMITH_SHARED constexpr long long psqt_start() const { return flags_start() + whole_lines(inputs); }
  SPARSESMITH_SHARED constexpr unsigned pitch() const { return plane_columns * element::bytes(type); }

  SPARSESMITH_SHARED constexpr long long plane_start(int plane) const {
    return psqt_start() + whole_lines(4LL * inputs * psqt) + 1LL * plane * inputs * pitch();
  }

  SPARSESMITH_SHARED constexpr int place(int column) const {
    const int side = column >= l1 / 2 ? 1 : 0, offset = column - side * (l1 / 2);
    return stripe == 0 ? column : (offset / stripe * 2 + side) * stripe + offset % stripe;
  }

  /// The byte at which a column of row 0 lies.
  SPARSESMITH_SHARED constexpr long long column_start(int column) const {
    return plane_start(place(column) / plane_columns) +
           1LL * (place(column) % plane_columns) * element::bytes(type);
  }

  SPARSESMITH_SHARED constexpr long long bytes() const {
    return plane_start(place(l1 - 1) / plane_columns + 1);
  }
};

/// Rounds `value` to a whole number of steps of 1 / `scale`, with ties to even.
SPARSESMITH_SHARED float steps_of(float value, float scale) {
#ifdef __CUDA_ARCH__
  return rintf(value * scale);
#else
  return __builtin_rintf(value * scale);
#endif
}

/// A scale of 0 leaves the value as it is.
SPARSESMITH_SHARED float rounded(float value, float scale) {
  return scale == 0 ? value : steps_of(value, scale) / scale;
}

}  // namespace sparsesmith
