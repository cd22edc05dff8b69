#pragma once

#include "kernels/embedding/backward/sort_plan.hpp"
#include "kernels/embedding/embedding_linear/args.h"

namespace sparsesmith {

/// What the two routes through cuBLAS share. Their own kernels take little of the time, so a config varies
/// only a few of their parameters, and the rest are the guesses for each kernel's width.
class LinearPlan {
 public:
  static constexpr Field<Scratch> table_side = ARGS_FIELD(EmbeddingLinearArgs, table_side),
                                  output_side = ARGS_FIELD(EmbeddingLinearArgs, output_side);

  static Space space(const LookupTarget& target, bool sorts);
  static Config guess(std::string_view family, const LookupProblem& problem);

  /// With `distinct`, the matrices in scratch memory have a row for each distinct table row, not for each
  /// index.
  LinearPlan(const LookupTarget& target, const Config& config, bool distinct);

  /// The problem as a kernel sees it that moves rows of the layer's output.
  LookupTarget at_output_width() const;
  Config config_for(const LookupProblem& problem) const;

  /// `result` = the table side's rows through the layer.
  void project(MatrixField result);
  /// The layer's gradient from the table side and `gradient`; and then, in `result`, the gradient of those
  /// rows.
  void differentiate(MatrixField gradient, MatrixField result);
  /// This must come first in a backward pass, since it borrows the GEMMs' workspace.
  void add_bias_gradient();
  Plan finish();

  Plan plan;

 private:
  void add_gemm(Operand left, Operand right, Operand result, std::optional<Field<Tensor>> bias = {});

  const LookupTarget& target_;
  const LookupProblem& problem_;
  const Config& config_;
  std::int64_t parts_, workspace_bytes_;
};

}  // namespace sparsesmith
