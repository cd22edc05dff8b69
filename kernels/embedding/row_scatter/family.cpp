#include "kernels/embedding/planning.hpp"

namespace sparsesmith {
namespace {

class RowScatter final : public Family {
 public:
  std::string_view name() const override { return "row_scatter"; }
  bool serves(Op op) const override { return is_plain_lookup(op); }

  bool supports(const Target& target) const override {
    return is_gpu_pass(target, Direction::backward) && may_add_atomically(target.problem) &&
           target.problem.embedding.gradient == TableGradient::dense;
  }

  int priority(const Target& target) const override { return most_entries(target.problem) <= 8192 ? 30 : 10; }
  Space space(const Target& target) const override { return row_space(target.problem); }
  Config guess(const Target& target) const override { return row_guess(std::string(name()), target.problem); }

  Plan plan(const Target& target, const Config& config) const override {
    constexpr const char* header = "kernels/embedding/row_scatter/kernel.cuh";
    constexpr int threads = 256;
    const Problem& problem = target.problem;
    const std::int64_t bytes = problem.inputs * row_bytes(problem);
    Plan plan;
    if (problem.embedding.pooling == Pooling::mean) plan.reserve(region::bag_scales, {0, 4});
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

const Family& row_scatter_family() {
  static const RowScatter family;
  return family;
}

}  // namespace sparsesmith
