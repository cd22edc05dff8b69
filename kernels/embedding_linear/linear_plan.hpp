#pragma once

#include "kernels/embedding/sort_plan.hpp"

namespace sparsesmith {

/// What the two routes through cuBLAS share. Their own kernels take little of the time, so a config varies
/// only a few of their parameters, and the rest are the guesses for each kernel's width.
class LinearPlan {
 public:
  static constexpr int table_side = in_scratch(region::table_side),
                       output_side = in_scratch(region::output_side);

  static Space space(const Target& target, bool sorts);
  static Config guess(std::string family, const Problem& problem);

  /// With `distinct`, the matrices in scratch memory have a row for each distinct table row, not for each
  /// index.
  LinearPlan(const Target& target, const Config& config, bool distinct);

  /// The problem as a kernel sees it that moves rows of the layer's output.
  Target at_output_width() const;
  Config config_for(const Problem& problem) const;

  /// `result` = the table side's rows through the layer.
  void project(int result);
  /// The layer's gradient from the table side and `gradient`; and then, in `result`, the gradient of those
  /// rows.
  void differentiate(int gradient, int result);
  /// First in a backward pass, since it borrows the products' workspace.
  void add_bias_gradient();
  Plan finish();

  Plan plan;

 private:
  void add_product(Operand left, Operand right, Operand result, std::optional<int> bias_slot = {});

  const Target& target_;
  const Problem& problem_;
  const Config& config_;
  std::int64_t parts_, workspace_bytes_;
};

}  // namespace sparsesmith
