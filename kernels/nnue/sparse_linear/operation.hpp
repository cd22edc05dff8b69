// out[r] = act(bias + sum over k of values[r, k] * weight[indices[r, k]]). docs/operations.md has the
// contract.
#pragma once

#include "kernels/nnue/layer/stages.hpp"
#include "kernels/nnue/sparse_linear/args.h"

namespace sparsesmith {

const Operation& sparse_linear_operation();
Stages sparse_linear_stages(const LayerProblem& problem);

}  // namespace sparsesmith
