#include "kernels/nnue/families/split_reduce/family.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/nnue/families/sorted_reduce/family.hpp"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/nnue/families/split_reduce/kernel.cuh";

const std::vector<int> part_counts{1, 2, 3, 4, 5, 6, 8, 11, 13, 16, 22, 26};

int columns_of(const Config& config) {
  return config.number("lanes") * config.number("vector");
}

Traffic hot_traffic(const LayerProblem& problem, const Config& config) {
  const int hot = config.number("hot");
  const double bytes = gathered_bytes(problem) * (1 - cold_share(problem, hot));
  const double segments = static_cast<double>(ceil_div(problem.most_rows(), config.number("tile"))) * hot;
  const double staged = batch_bytes(problem) * (problem.deterministic ? config.number("parts") : 1);
  return {
      .memory = batch_bytes(problem),
      .l2 = staged,
      .on_chip = bytes * narrowness(config, 128) * (1 + 1.0 / config.number("vector")) + 2 * staged,
      .atomic = std::min(bytes, segments * 4 * static_cast<double>(problem.width)) * narrowness(config, 32),
      .registers = 60};
}

Step cold_step(const BackwardPlan& plan, const LayerProblem& problem, const Config& config,
               const Constants& grouping) {
  const int lanes = config.number("cold_lanes");
  // The shares are short, so that the blocks that run together have the same columns, which then stay in L2.
  const Config cold =
      slice_guess({}, problem.widest_vector(), problem.width, lanes * problem.widest_vector(), lanes)
          .set("order", "slices")
          .set("in_flight", config.number("cold_in_flight"))
          .set("rows", 4);
  Step step = sorted_reduce_step(plan, problem, cold, grouping, false);
  const double bytes = gathered_bytes(problem) * cold_share(problem, config.number("hot"));
  step.traffic = {.memory = table_bytes(problem), .l2 = bytes, .on_chip = 2 * bytes, .registers = 48};
  return step;
}

class SplitReduce : public LayerFamily {
 public:
  /// This family sorts for longer than `tile_reduce`, so it is the default only where that saves slow atomics
  /// or a large clear. Without atomics it is always the default, since `sorted_reduce` would leave a hot row
  /// to one group.
  int priority(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    if (!may_add_atomically(problem)) return 35;
    if (problem.most_rows() < 4096) return 15;
    const bool has_long_rows = problem.max_active > 64;
    const bool atomics_are_slow = !target.device.has_vector_atomics() && gathered_bytes(problem) > 1e9 &&
                                  problem.inputs > 2048 && (has_long_rows || !problem.is_transformer());
    const bool clearing_is_slow = table_bytes(problem) > 2e8 && problem.most_rows() >= 16384;
    // A cold row costs one 16-byte load if rows are aligned and the gradient's columns in use fit in L2.
    const bool cold_rows_are_quick =
        problem.alignment == 16 && !problem.is_transformer() &&
        (batch_bytes(problem) < 2e8 || (has_long_rows && problem.most_rows() <= 32768));
    return atomics_are_slow || (clearing_is_slow && cold_rows_are_quick) ? 35 : 25;
  }

  bool supports(const LayerTarget& target) const override {
    return is_gpu_pass(target, Direction::backward) && BackwardPlan::can_group(target.problem);
  }

  Space space(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    Space space;
    BackwardPlan::add_prologue_choice(space, problem);
    using Names = std::vector<std::string>;
    space.choices("cold", {"fused", "apart"}, Level::fusion)
        .choices("sums", problem.dtype == DataType::float32 ? Names{"in_place", "apart"} : Names{"apart"},
                 Level::fusion)
        .numbers("vector", powers_of_two(1, problem.widest_vector()))
        .choices("atomics", {"vector", "spread"})
        .numbers("lanes", {8, 16, 32})
        .numbers("tile", tile_sizes(problem))
        .numbers("hot", split_hot_sizes(problem))
        .numbers("threads", {256, 512, 768, 1024}, Level::fine)
        .numbers("in_flight", {2, 4, 8}, Level::fine)
        .numbers("cold_lanes", {16, 32}, Level::fine)
        .numbers("cold_in_flight", {2, 4, 8}, Level::fine);
    space.keep_between("tile", 0, 1808);  // No GPU has the shared memory for more rows of 32 columns.
    if (problem.deterministic) space.numbers("parts", part_counts);
    space.restriction = [inputs = problem.inputs](const Config& config) {
      // Narrower slices meet in the banks, and wider ones leave room for too few rows.
      const int columns = columns_of(config);
      if (columns < 32 || columns > 64) return false;
      return config.is("sums", "apart") || BackwardPlan::key_fits(inputs, config.number("tile"));
    };
    return space;
  }

  Config guess(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    Config config = with_hot_guess(Config(name()), target);
    const int tile = config.number("tile");
    const std::int64_t slices = ceil_div(problem.width, columns_of(config));
    const auto waves_of_parts = [&](int parts) {
      return static_cast<double>(ceil_div(slices * parts, target.device.processors)) * (0.05 + 1.0 / parts);
    };
    const bool in_place = problem.dtype == DataType::float32 && BackwardPlan::key_fits(problem.inputs, tile);
    config.set("threads", tile <= 512                                          ? 512
                          : problem.is_transformer() && !problem.deterministic ? 768
                                                                               : 1024)
        .set("in_flight", 4)
        .set("cold_in_flight", tile <= 512 && !problem.is_transformer() ? 8 : 4)
        .set("cold_lanes", 32)
        .set("cold", problem.deterministic ? "apart" : "fused")
        .set("sums", in_place ? "in_place" : "apart")
        .set("parts", *std::ranges::min_element(part_counts, {}, waves_of_parts));
    // Small tiles leave many cold entries, each of which would work the prologue out again.
    if (!target.device.has_vector_atomics() && problem.max_active > 64 && !target.is_frugal)
      config.set("prologue", "apart");
    return with_most_hot(*this, target, config, std::max(4 * tile, 1024));
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    const LayerProblem& problem = target.problem;
    const int tile = config.number("tile"), hot = config.number("hot");
    const bool fused = config.is("cold", "fused"), apart = config.is("sums", "apart");
    BackwardPlan plan(problem, config);
    const Constants grouping =
        plan.add_grouping({.whole_segments = true, .hot = hot, .tile = tile, .sums_apart = apart});
    Step step = hot_rows_step(plan, target, config, grouping);
    const Step cold = cold_step(plan, problem, config, grouping);
    if (fused) {
      step.traffic.memory += cold.traffic.memory;
      step.traffic.l2 += cold.traffic.l2;
      step.traffic.on_chip += cold.traffic.on_chip;
    }
    plan.add(step);
    if (!fused) plan.add(cold);
    if (apart) plan.add(hot_sums_step(problem, config, grouping));
    return plan.finish();
  }
};

}  // namespace

std::vector<int> split_hot_sizes(const LayerProblem& problem) {
  return hot_counts(problem, {32, 256, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192});
}

/// On chess batches 512 rows leave nearly half of the entries cold, and each doubling a third fewer.
double cold_share(const LayerProblem& problem, int hot) {
  return hot >= problem.inputs ? 0 : std::min(1.0, 0.45 * std::pow(hot / 512.0, -0.55));
}

Config with_hot_guess(Config config, const LayerTarget& target) {
  const LayerProblem& problem = target.problem;
  const int vector = std::min(problem.widest_vector(), target.device.has_vector_atomics() ? 4 : 2);
  config.set("vector", vector).set("lanes", 32 / vector);
  config.set("atomics", target.device.has_vector_atomics() ? "vector" : "spread");
  const std::int64_t slices = ceil_div(problem.width, columns_of(config));
  // Shared memory is carved out of L1, so the guess leaves L1 room for the cold rows that are in flight.
  std::vector<int> sizes = tile_sizes(problem);
  const std::int64_t room = std::min<std::int64_t>(target.device.shared_bytes_per_block, 195 << 10) -
                            (problem.deterministic ? 4096 : 0);
  std::erase_if(sizes, [&](std::int64_t size) { return size * columns_of(config) * 4 > room; });
  return config.set("tile", problem.deterministic ? sizes.back() : best_tile(target, sizes, slices, 300));
}

Config with_most_hot(const LayerFamily& family, const LayerTarget& target, Config config, int most) {
  config = family.space(target).nearest(config.set("hot", 0));
  for (const int hot : split_hot_sizes(target.problem)) {
    const Config larger = Config(config).set("hot", hot);
    if (hot <= most &&
        is_within_workspace_limit(family.plan(target, larger), target.problem, target.is_frugal))
      config = larger;
  }
  return config;
}

Step hot_rows_step(const BackwardPlan& plan, const LayerTarget& target, const Config& config,
                   const Constants& grouping) {
  const LayerProblem& problem = target.problem;
  const int tile = config.number("tile"), threads = config.number("threads");
  const int parts = problem.deterministic ? config.number("parts") : 1;
  const bool fused = config.is("cold", "fused");
  // After a tile, a deterministic block keeps a vector and a key for each thread in its place.
  const int closing_bytes = problem.deterministic ? threads * (config.number("vector") + 1) * 4 : 0;
  const int tile_bytes = std::max(tile * columns_of(config) * 4, closing_bytes);
  const int bias_bytes = problem.deterministic ? threads / 32 * columns_of(config) * 4 : 0;
  const Constants constants =
      grouping + numbers_of(config, {"vector", "lanes", "in_flight"}) +
      Constants{{"slice_major", true},
                {"wave", target.device.processors},
                {"cold_lanes", fused ? config.number("cold_lanes") : 32},
                {"parts", parts},
                {"copies_tiles", false},
                {"spread", config.is("atomics", "spread") && config.number("vector") > 1},
                {"tile_bytes", problem.deterministic ? tile_bytes : 0},
                {"fused_cold", fused},
                {"cold_in_flight", fused ? config.number("cold_in_flight") : 1}};
  const std::int64_t slices = ceil_div(problem.width, columns_of(config));
  return {plan.with_prologue(layer_kernel(problem, "split_reduce", header, threads, constants)),
          problem.deterministic ? Extent{slices * parts} : Extent{0, slices, tile, 1},
          tile_bytes + bias_bytes, hot_traffic(problem, config)};
}

Step hot_sums_step(const LayerProblem& problem, const Config& config, const Constants& grouping) {
  return {layer_kernel(problem, "write_hot_sums", header, 128, grouping),
          {config.number("hot") + (problem.bias ? 1 : 0)}};
}

DEFINE_FAMILY(SplitReduce, split_reduce)

}  // namespace sparsesmith
