#include "kernels/embedding/lookup/planning.hpp"

namespace sparsesmith {
namespace {

class RowScatter : public LookupFamily {
 public:
  bool serves(const Operation& operation) const override { return is_plain_lookup(operation); }

  bool supports(const LookupTarget& target) const override {
    return is_gpu_pass(target, Direction::backward) && target.problem.dtype == DataType::float32 &&
           target.problem.gradient == TableGradient::dense;
  }

  int priority(const LookupTarget& target) const override {
    return most_entries(target.problem) <= 8192 ? 30 : 10;
  }
  Space space(const LookupTarget& target) const override { return row_space(target.problem); }
  Config guess(const LookupTarget& target) const override { return row_guess(name(), target.problem); }

  Plan plan(const LookupTarget& target, const Config& config) const override {
    constexpr const char* header = "kernels/embedding/families/row_scatter/kernel.cuh";
    constexpr int threads = 256;
    const LookupProblem& problem = target.problem;
    const std::int64_t bytes = problem.inputs * row_bytes(problem);
    Plan plan;
    if (problem.pooling == Pooling::mean) plan.reserve(ARGS_FIELD(LookupArgs, bag_scales), {0, 4});
    add_values_gradient(plan, problem);
    plan.steps.push_back(
        {embedding_kernel(problem, "clear_table_gradient", header, threads),
         {std::clamp<std::int64_t>(bytes / (threads * 64), target.device.processors, 1 << 20)},
         0,
         {.memory = static_cast<double>(bytes)}});
    plan.steps.push_back(row_step(problem, config, "row_scatter", header, config.number("in_flight"), {}));
    plan.steps.back().traffic.atomic = static_cast<double>(most_entries(problem) * row_bytes(problem));
    return plan;
  }
};

}  // namespace

DEFINE_FAMILY(RowScatter, row_scatter)

}  // namespace sparsesmith
