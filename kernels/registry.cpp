#include "kernels/registry.hpp"

#include "kernels/composed_transformer/operation.hpp"
#include "kernels/double_transformer/operation.hpp"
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
  return op == Op::sparse_linear ? sparse_linear_operation() : double_transformer_operation();
}

Ends ends_of(const Problem& problem) {
  if (problem.is_composed()) return composed_transformer_ends(problem);
  return problem.op == Op::double_transformer ? double_transformer_ends(problem)
                                              : sparse_linear_ends(problem);
}

}  // namespace sparsesmith
