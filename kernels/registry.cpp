#include "kernels/registry.hpp"

#include "kernels/composed_transformer/operation.hpp"
#include "kernels/double_transformer/operation.hpp"
#include "kernels/embedding/operation.hpp"
#include "kernels/embedding_linear/operation.hpp"
#include "kernels/prepared_table/operation.hpp"
#include "kernels/sparse_linear/operation.hpp"

namespace sparsesmith {

const Sources& portable_sources() {
  constexpr std::string_view first = "core/args.h";
  static const std::string header =
      "#define SPARSESMITH_PORTABLE\n" + std::string(kernel_sources().files.at(first));
  static const Sources sources = [&] {
    Sources copy = kernel_sources();
    copy.files[first] = header;
    return copy;
  }();
  return sources;
}

const Operation& operation_of(Op op) {
  switch (op) {
    case Op::sparse_linear:
      return sparse_linear_operation();
    case Op::embedding:
    case Op::embedding_bag:
      return embedding_operation();
    case Op::embedding_linear:
      return embedding_linear_operation();
    case Op::prepared_table:
      return prepared_table_operation();
    default:
      return double_transformer_operation();
  }
}

Ends ends_of(const Problem& problem) {
  if (problem.is_composed()) return composed_transformer_ends(problem);
  return problem.op == Op::double_transformer ? double_transformer_ends(problem)
                                              : sparse_linear_ends(problem);
}

}  // namespace sparsesmith
