// The arguments of the plain kernels that make a table operation's float64 reference on a device.
#pragma once

#include "kernels/common/exact.h"

namespace sparsesmith {

/// A batch's index rows and the table that they name. All matrices are contiguous float32.
struct ExactTableArgs : ItemArgs {
  const unsigned long* starts;
  const int* entries;
  const double* scales;  ///< It has a factor for each entry, or is null.
  const float *weight, *bias;
  long long width;

  const int* places;  ///< For each table row, its row in `gradients`, or -1 if it gets no gradient.
  Exact* gradients;   ///< The last row is the bias's.
  long long bias_place;
};

/// Turns `gradients` into expectations. An item is one of its elements.
struct ExactGradientArgs : ExactTableArgs {
  const int* rows;  ///< For each place, its row in `grad_weight`. If it is null, that is the place itself.
  Expected grad_weight, grad_bias;
};

/// The outputs are the row sums, or a clipped function of them. An item is an output's element.
struct ExactSumsArgs : ExactTableArgs {
  const float* grad_out;
  Expected out;
  ExactActivation activation;
};

}  // namespace sparsesmith
