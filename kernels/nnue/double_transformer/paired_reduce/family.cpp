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
                       (config.is("prologue", "apart") ? 1
                        : problem.may_save_bytes()     ? 0.75
                                                       : 1.5);
  kernel = plan.with_prologue(kernel);
  if (config.is("prologue", "apart")) kernel.policy = "StoredPairs";
  return {kernel,
          {slabs * ceil_div(rows, std::int64_t{threads} / lanes * config.number("turns"))},
          std::int64_t{threads} * 32,
          {.memory = table_bytes(problem) / (problem.touched_rows ? 2 : 1),
           .l2 = bytes,
           .on_chip = bytes,
           .registers = 80}};
}

/// The bytes of shared memory for a row of a tile of pairs.
int tile_row_bytes(const Config& config) {
  return config.number("lanes") * config.number("vector") * 6;
}

/// Turns the step for tiles of float32 into the one for tiles of pairs.
Step with_hot_pairs(Step step, const LayerProblem& problem, const Config& config) {
  step.kernel.name = "reduce_hot_pairs";
  step.kernel.headers.at(1) = "kernels/nnue/double_transformer/paired_reduce/hot_pairs.cuh";
  step.blocks.each = ceil_div(problem.width - problem.l1() / 2, std::int64_t{config.number("lanes")} * 4);
  step.shared_bytes = std::int64_t{config.number("tile")} * tile_row_bytes(config) + 16;
  step.traffic.on_chip *= 0.8;
  return step;
}

/// A tile of bytes covers whole slices of a half.
bool may_tile_bytes(const LayerProblem& problem) {
  return problem.may_save_bytes() && problem.l1() % 64 == 0;
}

class PairedReduce : public LayerFamily {
 public:
  /// Its sort is long. Long rows repay that with factors as bytes and flags for the rows, and any large
  /// gather does where atomics are slow.
  int priority(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    const bool has_long_rows = problem.max_active > 64;
    const bool gains = target.device.has_vector_atomics()
                           ? has_long_rows && problem.may_save_bytes() && problem.touched_rows
                           : has_long_rows || (gathered_bytes(problem) > 1e9 && problem.inputs > 2048);
    return gains && problem.most_rows() >= 8192 ? 40 : 22;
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
    if (may_tile_bytes(target.problem)) space.choices("tiles", {"bytes", "floats"}, Level::fusion);
    BackwardPlan::add_prologue_choice(space, target.problem);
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
    space.restriction = [half = target.problem.l1() / 2](const Config& config) {
      const int columns = config.number("vector") * config.number("lanes");
      if (!config.is("tiles", "bytes")) return columns == 32;
      return config.number("vector") == 4 && config.is("atomics", "vector") &&
             config.is("prologue", "fused") && half % columns == 0;
    };
    return space;
  }

  Config guess(const LayerTarget& target) const override {
    Config config = with_hot_guess(Config(name()), target);
    config.set("tiles", "floats").set("prologue", "fused");
    if (may_tile_bytes(target.problem) && target.device.has_vector_atomics()) {
      config.set("tiles", "bytes").set("vector", 4).set("lanes", 8).set("atomics", "vector");
      std::vector<int> sizes = tile_sizes(target.problem);
      const std::int64_t room = std::min<std::int64_t>(target.device.shared_bytes_per_block, 195 << 10) - 16;
      std::erase_if(sizes, [&](std::int64_t size) { return size * tile_row_bytes(config) > room; });
      config.set("tile", best_tile(target, sizes, target.problem.l1() / 64, 300));
    }
    // The slab of the batch that a group of lanes reads must stay in L2.
    const bool is_large = target.problem.most_rows() * 32 * 24 > target.device.l2_bytes / 2;
    config.set("threads", config.number("tile") <= 512 ? 512 : 1024)
        .set("in_flight", 4)
        .set("cold_lanes", is_large ? 16 : 32)
        .set("cold_in_flight", 4)
        .set("cold_warps", 28)
        .set("turns", 8);
    // Where each float is an atomic of its own, a row with few entries in a tile is cheaper to read from L2.
    const bool cold_is_cheap = !target.device.has_vector_atomics() && !is_large;
    return with_most_hot(*this, target, config,
                         cold_is_cheap ? std::max(2 * config.number("tile"), 1024) : 4096);
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    BackwardPlan plan(target.problem, config);
    const Constants grouping = plan.add_grouping({.hot = config.number("hot"),
                                                  .tile = config.number("tile"),
                                                  .sums_apart = true,
                                                  .lists_rows = true,
                                                  .places_in_runs = true});
    const Step hot = hot_rows_step(plan, target, config, grouping);
    plan.add(config.is("tiles", "bytes") ? with_hot_pairs(hot, target.problem, config) : hot);
    plan.add(cold_pairs_step(plan, target.problem, config, grouping));
    plan.add(hot_sums_step(target.problem, config, grouping));
    return plan.finish();
  }
};

}  // namespace

DEFINE_FAMILY(PairedReduce, paired_reduce)

}  // namespace sparsesmith
