#pragma once

#include "kernels/embedding/embedding/args.h"

namespace sparsesmith {

/// It extends EmbeddingArgs because one struct of the C interface serves both operations.
struct EmbeddingBagArgs : EmbeddingArgs {
  Tensor grad_values;  ///< The gradient of the per-sample weights.
};

}  // namespace sparsesmith
