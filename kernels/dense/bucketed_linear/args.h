#pragma once

#include "core/args.h"

namespace sparsesmith {

constexpr unsigned bucket_fault = fault_kind<'b', 'u', 'c', 'k'>;

/// The weight and its gradient are matrices of buckets * out_features rows. `bias` and each gradient may be
/// null; `grad_bias` goes with `grad_weight`.
struct BucketedArgs : Args {
  Tensor input, buckets, weight, bias, out;
  Tensor grad_out, grad_input, grad_weight, grad_bias;
  Scratch order;     ///< It lists the rows by bucket. Rows with a bad bucket come last.
  Scratch starts;    ///< It says where each bucket starts in `order`, then the bad rows, and then the end.
  Scratch partials;  ///< It holds a gradient of one bucket's weight and bias for each chunk of rows.
};

}  // namespace sparsesmith
