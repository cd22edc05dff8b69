#pragma once

#include "kernels/dense/bucket_groups/args.h"

namespace sparsesmith {

/// The weight and its gradient are matrices of buckets * out_features rows. `bias` and each gradient may be
/// null; `grad_bias` goes with `grad_weight`. With an activation, the saved state has each output's slope.
struct BucketedArgs : GroupingArgs {
  Tensor input, weight, bias, out;
  Tensor grad_out, grad_input, grad_weight, grad_bias;
  Scratch partials;  ///< It holds a gradient of one bucket's weight and bias for each chunk of rows.
  float max_activation;
};

}  // namespace sparsesmith
