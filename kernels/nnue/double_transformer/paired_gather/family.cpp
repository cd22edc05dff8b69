#include "kernels/nnue/double_transformer/operation.hpp"
#include "kernels/nnue/forward/forward_plan.hpp"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/nnue/double_transformer/paired_gather/kernel.cuh";
constexpr int most_lanes = 16;  // Both views share a warp.

std::int64_t half_of(const LayerProblem& problem) {
  return problem.l1() / 2;
}

class PairedGather : public LayerFamily {
 public:
  int priority(const LayerTarget&) const override { return 20; }

  bool supports(const LayerTarget& target) const override {
    return is_gpu_pass(target, Direction::forward) && target.problem.is_transformer();
  }

  Space space(const LayerTarget& target) const override {
    Space space;
    add_saves_choice(space, target.problem);
    if (target.problem.psqt > 0) space.choices("psqt", {"fused", "apart"}, Level::fusion);
    add_table_choices(space, target.problem);
    const int widest = widest_table_vector(target.problem, narrowest_table(target.problem));
    add_slice_choices(space, widest, half_of(target.problem), least_gather_lanes, most_lanes);
    add_gather_choices(space, target.problem, 2);
    if (widest >= 4) space.keep_between("vector", 2);
    if (widest >= 4 && half_of(target.problem) >= least_gather_lanes * widest)
      space.keep_between("columns", 16);
    return space.keep_between("in_flight", 1, 4);
  }

  Config guess(const LayerTarget& target) const override {
    const int vector = widest_table_vector(target.problem, narrowest_table(target.problem));
    Config config = slice_guess(name(), vector, half_of(target.problem), 64, most_lanes);
    config.set("threads", 64).set("in_flight", 2);
    if (vector != 4 || target.problem.dtype != DataType::float32) return config;
    // A batch whose warps are all resident at once needs loads in flight; a larger one gains from more warps.
    const std::int64_t warps =
        target.problem.bucket * ceil_div(half_of(target.problem), slice_columns(config));
    if (warps * 32 <= std::int64_t{target.device.processors} * target.device.threads_per_processor)
      return config.set("in_flight", std::min(4, config.number("lanes")));
    return config.set("in_flight", 1).set("occupancy", "three_quarters");
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    const bool fused_psqt = config.is("psqt", "fused");
    const int format = saved_format_of(target.problem, config);
    const std::int64_t slices = ceil_div(half_of(target.problem), slice_columns(config));
    Plan plan;
    plan.steps.push_back(
        {gather_kernel(target, config, "paired_gather", header,
                       {{"fused_psqt", fused_psqt}, {"format", format}}),
         {0, slices + (fused_psqt ? 1 : 0),
          std::int64_t{config.number("threads")} / config.number("lanes") * config.number("rows")},
         0,
         gather_traffic(target.problem, config, config.is("order", "slices") ? 0.6 : 0.85, 2)});
    constexpr int threads = 256;
    if (target.problem.head > 0 && slices > 1) {
      plan.reserve_staging(ARGS_FIELD(DoubleTransformerArgs, head_partials), {0, 4 * slices, 2});
      plan.steps.push_back(
          {layer_kernel(target.problem, "add_head_shares", head_header, threads, {{"slices", slices}}),
           {0, 1, std::int64_t{2} * threads}});
    }
    if (config.is("psqt", "apart")) {
      constexpr int lanes = 16;
      plan.steps.push_back({layer_kernel(target.problem, "gather_psqt", header, threads, {{"lanes", lanes}}),
                            {0, 1, threads / lanes}});
    }
    return with_packing(target, config, {slice_columns(config)}, std::move(plan));
  }
};

}  // namespace

DEFINE_FAMILY(PairedGather, paired_gather)

}  // namespace sparsesmith
