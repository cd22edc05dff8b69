#include "kernels/nnue/families/split_reduce/family.hpp"

namespace sparsesmith {
namespace {

Step cold_pairs_step(const BackwardPlan& plan, const LayerProblem& problem, const Config& config,
                     const Constants& grouping) {
  constexpr int threads = 128;
  const int lanes = config.number("cold_lanes");
  Kernel kernel = layer_kernel(
      problem, "store_cold_rows", "kernels/nnue/double_transformer/paired_reduce/kernel.cuh", threads,
      grouping + Constants{{"lanes", lanes}, {"in_flight", config.number("cold_in_flight")}});
  kernel.resident_blocks = config.number("cold_warps") * 32 / threads;
  const std::int64_t slabs = ceil_div(problem.l1() / 2, lanes * 4) + (problem.psqt > 0 ? 1 : 0),
                     rows = std::min(problem.inputs, problem.most_rows() * problem.max_active + 1);
  const double bytes = gathered_bytes(problem) * cold_share(problem, config.number("hot")) *
                       (problem.may_save_bytes() ? 0.75 : 1.5);
  return {plan.with_prologue(kernel),
          {slabs * ceil_div(rows, std::int64_t{threads} / lanes * config.number("turns"))},
          std::int64_t{threads} * 32,
          {.memory = table_bytes(problem) / (problem.touched_rows ? 2 : 1),
           .l2 = bytes,
           .on_chip = bytes,
           .registers = 80}};
}

class PairedReduce : public LayerFamily {
 public:
  /// With factors as bytes and flags for the rows, a cold entry costs the least that it can.
  int priority(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    return problem.may_save_bytes() && problem.touched_rows && problem.max_active > 64 &&
                   problem.most_rows() >= 8192
               ? 40
               : 22;
  }

  bool supports(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    return is_gpu_pass(target, Direction::backward) && BackwardPlan::can_group(problem) &&
           problem.is_transformer() && !problem.joined && may_add_atomically(problem) &&
           problem.widest_vector() == 4;
  }

  /// `turns` is the rows of each group, if the batch touches the whole table.
  Space space(const LayerTarget& target) const override {
    Space space;
    space.numbers("hot", split_hot_sizes(target.problem))
        .numbers("tile", tile_sizes(target.problem))
        .numbers("cold_lanes", {8, 16, 32})
        .numbers("cold_in_flight", {2, 4, 8})
        .numbers("cold_warps", {16, 20, 24, 28})
        .numbers("turns", powers_of_two(2, 32))
        .numbers("vector", {2, 4})
        .numbers("lanes", {8, 16})
        .choices("atomics", {"vector", "spread"})
        .numbers("threads", {512, 768, 1024}, Level::fine)
        .numbers("in_flight", {4, 8}, Level::fine);
    space.keep_between("tile", 0, 1808);
    space.restriction = [](const Config& config) {
      return config.number("vector") * config.number("lanes") == 32;
    };
    return space;
  }

  Config guess(const LayerTarget& target) const override {
    Config config = with_hot_guess(Config(name()), target);
    // The slab of the batch that a group of lanes reads must stay in L2.
    const bool is_large = target.problem.most_rows() * 16 * 24 > target.device.l2_bytes / 3;
    config.set("threads", config.number("tile") <= 512 ? 512 : 1024)
        .set("in_flight", 4)
        .set("cold_lanes", is_large ? 8 : 16)
        .set("cold_in_flight", 4)
        .set("cold_warps", 24)
        .set("turns", 8);
    return with_most_hot(*this, target, config, 2048);
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    BackwardPlan plan(target.problem, config);
    const Constants grouping = plan.add_grouping(
        {.hot = config.number("hot"), .tile = config.number("tile"), .sums_apart = true, .lists_rows = true});
    plan.add(hot_rows_step(plan, target, config, grouping));
    plan.add(cold_pairs_step(plan, target.problem, config, grouping));
    plan.add(hot_sums_step(target.problem, config, grouping));
    return plan.finish();
  }
};

}  // namespace

DEFINE_FAMILY(PairedReduce, paired_reduce)

}  // namespace sparsesmith
