// out[r] = act(bias + sum over k of values[r, k] * weight[indices[r, k]]). docs/operations.md has the
// contract.
#pragma once

#include "core/operation.hpp"
#include "kernels/common/ends.hpp"

namespace sparsesmith {

const Operation& sparse_linear_operation();
Ends sparse_linear_ends(const Problem& problem);

}  // namespace sparsesmith
