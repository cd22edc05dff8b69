// The unfused pair: a lookup into scratch memory, and cuBLAS. Backward looks the rows up again, so nothing is
// saved.
#include "kernels/embedding/embedding_linear/linear_plan.hpp"

namespace sparsesmith {
namespace {

class GatheredProduct : public LookupFamily {
 public:
  bool serves(const Operation& operation) const override {
    return &operation == &embedding_linear_operation();
  }
  bool supports(const LookupTarget& target) const override { return target.device.kind == DeviceKind::cuda; }
  int priority(const LookupTarget&) const override { return 30; }
  Space space(const LookupTarget& target) const override {
    return LinearPlan::space(target, sorts(target.problem));
  }
  Config guess(const LookupTarget& target) const override {
    return LinearPlan::guess(name(), target.problem);
  }

  Plan plan(const LookupTarget& target, const Config& config) const override {
    const LookupProblem& problem = target.problem;
    LinearPlan linear(target, config, false);
    const Config rows = linear.config_for(problem);
    if (problem.direction == Direction::backward) linear.add_bias_gradient();
    linear.plan.steps.push_back(copy_step(problem, rows, {}, LinearPlan::table_side));
    if (problem.direction == Direction::forward) {
      linear.project(ARGS_FIELD(LookupArgs, out));
    } else {
      linear.differentiate(ARGS_FIELD(LookupArgs, grad_out), LinearPlan::table_side);
    }
    if (sorts(problem))
      add_sort(linear.plan, target, rows, table_gradient_from(problem, LinearPlan::table_side));
    return linear.finish();
  }

 private:
  static bool sorts(const LookupProblem& problem) {
    return problem.direction == Direction::backward && problem.gradient != TableGradient::none;
  }
};

}  // namespace

DEFINE_FAMILY(GatheredProduct, gathered_product)

}  // namespace sparsesmith
