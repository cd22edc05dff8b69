#include "kernels/embedding/backward/sort_plan.hpp"

namespace sparsesmith {
namespace {

class ShareReduce : public LookupFamily {
 public:
  bool serves(const Operation& operation) const override { return is_plain_lookup(operation); }
  bool supports(const LookupTarget& target) const override {
    return is_gpu_pass(target, Direction::backward);
  }
  int priority(const LookupTarget&) const override { return 20; }

  Space space(const LookupTarget& target) const override {
    const TableGradient gradient = target.problem.gradient;
    if (gradient == TableGradient::none) return {};
    Space space = row_space(target.problem);
    add_sort_choices(space, true);
    if (gradient == TableGradient::dense) space.numbers("early", {0, 1, 2, 3, 4}, Level::fusion);
    // A narrow group's lanes each hold as many entries as are in flight, and no more than 8 are read at once.
    return space.keep_between("in_flight", 1, 8);
  }

  Config guess(const LookupTarget& target) const override {
    const LookupProblem& problem = target.problem;
    if (problem.max_active == 1) return with_sort_guess(row_guess(name(), problem), problem).set("early", 3);
    // Each bag's gradient is read many times, so the slice in hand must stay in L2 while the results stream
    // through.
    const int vector = problem.alignment / problem.element_bytes();
    int columns = 32 * vector;
    while (columns > 8 * vector &&
           problem.most_rows() * columns * problem.element_bytes() > target.device.l2_bytes / 3)
      columns /= 2;
    Config config = slice_guess(name(), vector, problem.width, columns, 32);
    config.set("in_flight", std::min(vector > 4 ? 4 : 8, config.number("lanes"))).set("order", "slices");
    return with_sort_guess(config, problem);
  }

  Plan plan(const LookupTarget& target, const Config& config) const override {
    Plan plan;
    add_values_gradient(plan, target.problem);
    if (target.problem.gradient != TableGradient::none)
      add_sort(plan, target, config, table_gradient_from(target.problem, ARGS_FIELD(LookupArgs, grad_out)));
    return plan;
  }
};

}  // namespace

DEFINE_FAMILY(ShareReduce, share_reduce)

}  // namespace sparsesmith
