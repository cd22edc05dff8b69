#include "kernels/registry.hpp"

#include "kernels/double_transformer/operation.hpp"
#include "kernels/sparse_linear/operation.hpp"

namespace sparsesmith {

const Operation& operation_of(Op op) {
  return op == Op::double_transformer ? double_transformer_operation() : sparse_linear_operation();
}

Ends ends_of(const Problem& problem) {
  return problem.op == Op::double_transformer ? double_transformer_ends(problem)
                                              : sparse_linear_ends(problem);
}

}  // namespace sparsesmith
