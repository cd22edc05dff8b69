#include "kernels/nnue/families/sorted_reduce/family.hpp"

namespace sparsesmith {
namespace {

class SortedReduce : public LayerFamily {
 public:
  int priority(const LayerTarget&) const override { return 20; }

  bool supports(const LayerTarget& target) const override {
    return is_gpu_pass(target, Direction::backward) && BackwardPlan::can_group(target.problem);
  }

  Space space(const LayerTarget& target) const override {
    Space space;
    BackwardPlan::add_prologue_choice(space, target.problem);
    BackwardPlan::add_bias_choice(space, target.problem);
    add_slice_choices(space, target.problem.widest_vector(), target.problem.width);
    if (may_add_atomically(target.problem)) space.choices("clear", {"fused", "apart", "none"}, Level::fusion);
    space.numbers("in_flight", {2, 4, 8}).numbers("rows", {1, 2, 4, 8, 16}, Level::fine);
    space.restriction = [](const Config& config) {
      return slice_is_sound(config) &&
             config.number("in_flight") * slice_chunks(config) * config.number("vector") <= 64;
    };
    return space;
  }

  Config guess(const LayerTarget& target) const override {
    return slice_guess(name(), target.problem.widest_vector(), target.problem.width, 128, 32)
        .set("in_flight", 4)
        .set("rows", 1)
        .set("bias", "apart");
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    BackwardPlan plan(target.problem, config);
    const Constants grouping =
        plan.add_grouping({.whole_segments = !config.is("clear", "fused") && !config.is("clear", "apart"),
                           .clears = config.is("clear", "fused")});
    if (config.is("clear", "apart")) plan.add_clearing();
    plan.add(sorted_reduce_step(plan, target.problem, config, grouping, plan.bias_is_fused()));
    return plan.finish();
  }
};

}  // namespace

Step sorted_reduce_step(const BackwardPlan& plan, const LayerProblem& problem, const Config& config,
                        const Constants& grouping, bool fused_bias) {
  constexpr int fillers_for_a_group = 128;
  const int threads = config.number("threads"), rows = config.number("rows");
  const std::int64_t groups = threads / config.number("lanes"),
                     slices = ceil_div(problem.width, slice_columns(config));
  const Constants constants =
      grouping + slice_constants(config) + numbers_of(config, {"in_flight"}) +
      Constants{{"group_rows", rows}, {"feature_bits", 32}, {"fused_bias", fused_bias}};
  Step step{
      plan.with_prologue(layer_kernel(problem, "sorted_reduce",
                                      "kernels/nnue/families/sorted_reduce/kernel.cuh", threads, constants)),
      {slices * ceil_div(problem.inputs, groups * fillers_for_a_group), slices, groups * rows},
      0,
      gather_traffic(problem, config, 1)};
  step.traffic.memory = batch_bytes(problem) + table_bytes(problem) * (config.is("clear", "none") ? 1 : 0.5);
  return step;
}

DEFINE_FAMILY(SortedReduce, sorted_reduce)

}  // namespace sparsesmith
