#pragma once

#include "kernels/embedding/lookup/args.h"

namespace sparsesmith {

/// `bias` and `grad_bias` belong to the linear layer.
struct EmbeddingLinearArgs : LookupArgs {
  Tensor dense_weight, grad_dense_weight;
  Tensor known_count;  ///< It is in host memory, and carries the number of distinct rows from forward to
                       ///< backward.

  Scratch table_side;   ///< Rows as wide as the table.
  Scratch output_side;  ///< Rows as wide as the linear layer's output.
  Scratch gemm_workspace;
};

}  // namespace sparsesmith
