#include "kernels/nnue/backward/backward_plan.hpp"

namespace sparsesmith {
namespace {

class AtomicScatter : public LayerFamily {
 public:
  bool supports(const LayerTarget& target) const override {
    return is_gpu_pass(target, Direction::backward) && may_add_atomically(target.problem);
  }

  /// Sorting pays only once there are enough entries to share atomics.
  int priority(const LayerTarget& target) const override {
    return target.problem.most_rows() <= 512 || target.problem.max_active <= 2 ? 40 : 10;
  }

  Space space(const LayerTarget& target) const override {
    Space space;
    BackwardPlan::add_prologue_choice(space, target.problem);
    BackwardPlan::add_bias_choice(space, target.problem);
    BackwardPlan::add_cleared_choice(space, target.problem);
    add_slice_choices(space, target.problem.widest_vector(), target.problem.width);
    space.numbers("rows", {1, 2, 4, 8, 16}, Level::fine).choices("zeros", {"skip", "add"}, Level::fine);
    space.restriction = slice_is_sound;
    return space;
  }

  Config guess(const LayerTarget& target) const override {
    return slice_guess(name(), target.problem.widest_vector(), target.problem.width, 128, 32)
        .set("rows", target.problem.most_rows() <= 4096 ? 1 : 8);
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    BackwardPlan plan(target.problem, config);
    plan.add_clearing();
    const int threads = config.number("threads"), rows = config.number("rows");
    const Constants constants{
        {"rows", rows}, {"skip_zeros", config.is("zeros", "skip")}, {"fused_bias", plan.bias_is_fused()}};
    plan.add({plan.with_prologue(layer_kernel(target.problem, "atomic_scatter",
                                              "kernels/nnue/families/atomic_scatter/kernel.cuh", threads,
                                              slice_constants(config) + constants)),
              {0, ceil_div(target.problem.width, slice_columns(config)),
               std::int64_t{threads} / config.number("lanes") * rows},
              0,
              {.memory = batch_bytes(target.problem),
               .atomic = gathered_bytes(target.problem) * narrowness(config, 64)}});
    return plan.finish();
  }
};

}  // namespace

DEFINE_FAMILY(AtomicScatter, atomic_scatter)

}  // namespace sparsesmith
