// The activations, shared by the GPU and CPU kernels. They are numbered as `Activation` is.
#pragma once

#include "core/args.h"

namespace sparsesmith::activation {

enum : int { none, relu, clipped_relu, squared_clipped_relu };

/// The clamp uses comparisons rather than min and max, so that NaN flows through.
SPARSESMITH_SHARED float apply(int kind, float sum, float top) {
  if (kind == none) return sum;
  const float clipped = sum < 0 ? 0 : (kind != relu && sum > top ? top : sum);
  return kind == squared_clipped_relu ? clipped * clipped : clipped;
}

SPARSESMITH_SHARED float slope(int kind, float sum, float top) {
  if (kind == none) return 1;
  if (sum <= 0 || (kind != relu && sum >= top)) return 0;
  return kind == squared_clipped_relu ? 2 * sum : 1;
}

/// The result is zero at and beyond the bounds, even where the incoming gradient is infinite.
SPARSESMITH_SHARED float pass_back(float gradient, float slope) {
  return slope == 0 ? 0 : gradient * slope;
}

}  // namespace sparsesmith::activation
