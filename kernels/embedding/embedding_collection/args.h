#pragma once

#include "kernels/embedding/lookup/args.h"

namespace sparsesmith {

/// What a backward pass does with a row's summed gradient. They are numbered as the C interface's are.
enum class RowRule : unsigned char { store, sgd, adagrad, rowwise_adagrad, adam, frozen };

SPARSESMITH_SHARED constexpr bool is_optimizer(RowRule rule) {
  return rule != RowRule::store && rule != RowRule::frozen;
}

SPARSESMITH_SHARED constexpr bool has_variances(RowRule rule) {
  return is_optimizer(rule) && rule != RowRule::sgd;
}

/// One run of bags in the indices, with the table that it names. Features that share a table are neighbours.
struct alignas(16) Feature {
  unsigned rows, width;
  unsigned first_row;     ///< The rows of all earlier tables. A sort's key is this plus the index.
  unsigned first_column;  ///< In a pooled output.
  /// These are bytes from the arguments' tensors of the same names. Where those are null, they are addresses.
  unsigned long long weight, moment, variance;
  unsigned long long first_element;  ///< In the gradient of all the tables that are not frozen.
  unsigned is_frozen;
  unsigned unused[3];
};

/// This lies in device memory, and is laid out as sparsesmith_row_settings is.
struct RowSettings {
  double lr, beta1, beta2, eps, weight_decay;
};

/// A pooled launch has a row for each sample. Any other has one for every `features` entries.
struct CollectionArgs : LookupArgs {
  Tensor directory;  ///< It has a Feature for each feature.
  Tensor moment, variance;
  Tensor settings, step, seed;
  Tensor grad_values;
  Tensor grad_out_rows;    ///< If it is not null, it has the address of each row of `grad_out`.
  Tensor gradient_scales;  ///< If it is not null, it has a factor for each feature's terms.
  Tensor batch_copy;       ///< If it is not null, forward copies the indices and then the offsets here.
  Scratch step_scalars;
  Scratch folded_sums;  ///< sorted_update/kernel.cuh explains these.

  long long gradient_elements;
  int features;
  int samples;  ///< The bags of each feature.
};

}  // namespace sparsesmith
