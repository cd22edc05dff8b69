// Only the distinct rows go through the layer. cuBLAS must be told how many they are, so the host waits for
// that.
#include "kernels/embedding/embedding_linear/linear_plan.hpp"

namespace sparsesmith {
namespace {

class DistinctProduct : public LookupFamily {
 public:
  bool serves(const Operation& operation) const override {
    return &operation == &embedding_linear_operation();
  }
  int priority(const LookupTarget&) const override { return 10; }

  /// A hot row's summed gradient could overflow float16 where none of the caller's own results does.
  bool supports(const LookupTarget& target) const override {
    return is_gpu_pass(target, Direction::forward) ||
           (is_gpu_pass(target, Direction::backward) && target.problem.dtype != DataType::float16);
  }

  Space space(const LookupTarget& target) const override { return LinearPlan::space(target, true); }
  Config guess(const LookupTarget& target) const override {
    return LinearPlan::guess(name(), target.problem);
  }

  Plan plan(const LookupTarget& target, const Config& config) const override {
    const LookupProblem& problem = target.problem;
    LinearPlan linear(target, config, true);
    const LookupTarget wide = linear.at_output_width();
    const auto copy = [&](const LookupProblem& rows, const char* pick, MatrixField from,
                          MatrixField to) -> Step& {
      Step& step = linear.plan.steps.emplace_back(copy_step(rows, linear.config_for(rows), {from}, to));
      step.kernel.headers.emplace_back("kernels/embedding/embedding_linear/distinct_product/picks.cuh");
      step.kernel.policy = pick;
      return step;
    };
    SortPurpose purpose{.to = LinearPlan::output_side,
                        .compact = true,
                        .known_count = ARGS_FIELD(EmbeddingLinearArgs, known_count)};
    if (problem.direction == Direction::backward) {
      linear.add_bias_gradient();
      purpose.from = ARGS_FIELD(LookupArgs, grad_out);
      purpose.sparse = problem.gradient == TableGradient::sparse;
    }
    add_sort(linear.plan, wide, linear.config_for(wide.problem), purpose);
    copy(problem, "DistinctRows", ARGS_FIELD(LookupArgs, weight), LinearPlan::table_side);
    if (problem.direction == Direction::forward) {
      linear.project(LinearPlan::output_side);
      copy(wide.problem, "RowsOfIndices", LinearPlan::output_side, ARGS_FIELD(LookupArgs, out));
      return linear.finish();
    }
    linear.differentiate(LinearPlan::output_side, purpose.sparse
                                                      ? MatrixField(ARGS_FIELD(LookupArgs, grad_weight))
                                                      : LinearPlan::table_side);
    if (problem.gradient == TableGradient::dense) {
      Step& spread =
          copy(problem, "RowsOfTable", LinearPlan::table_side, ARGS_FIELD(LookupArgs, grad_weight));
      spread.blocks = {spread.blocks.at(problem.inputs)};
    }
    return linear.finish();
  }
};

}  // namespace

DEFINE_FAMILY(DistinctProduct, distinct_product)

}  // namespace sparsesmith
