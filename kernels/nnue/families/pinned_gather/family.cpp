#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "kernels/nnue/double_transformer/operation.hpp"
#include "kernels/nnue/forward/forward_plan.hpp"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/nnue/families/pinned_gather/kernel.cuh";
constexpr int sample_rows = 2048;

/// At 128 or 256 bytes a row, most fill one of the sizes that shared memory can be given beside L1.
std::vector<int> hot_sizes(const LayerProblem& problem) {
  return hot_counts(problem, {32, 224, 384, 480, 640, 768, 896, 1024, 1280, 1536, 1792});
}

int row_bytes(const LayerProblem& problem, const Config& config) {
  return config.number("lanes") * config.number("vector") * element::bytes(table_type(problem, config));
}

std::int64_t shared_bytes(const LayerProblem& problem, const Config& config) {
  return std::int64_t{config.number("hot") + 1} * row_bytes(problem, config) + 16;
}

std::int64_t slices_of(const Stages& stages, const Config& config) {
  return ceil_div(stages.span, config.number("lanes") / stages.sides * config.number("vector"));
}

Traffic traffic_of(const LayerProblem& problem, const Config& config) {
  const int hot = config.number("hot"), bytes_each = element::bytes(table_type(problem, config));
  const double bytes = gathered_bytes(problem) * bytes_each / 4;
  const double cold = hot >= problem.inputs ? 0 : std::min(1.0, 0.45 * std::pow(hot / 512.0, -0.45));
  const double pinned = batch_bytes(problem) * bytes_each / 4 * hot / config.number("rows");
  const double narrow = std::max(1.0, 128.0 / row_bytes(problem, config));
  return {.memory = batch_bytes(problem) + std::min(bytes, table_bytes(problem)) / 2,
          .l2 = bytes * cold + pinned,
          .on_chip = bytes * narrow * (1 + cold + 2.0 / (config.number("vector") * bytes_each)) + 4 * pinned,
          .registers = 60};
}

void reserve_lists(Plan& plan, const LayerProblem& problem) {
  const std::int64_t slots = round_up(problem.max_active, 8);
  plan.reserve(ARGS_FIELD(LayerArgs, counters), {problem.inputs * 4});
  plan.reserve(ARGS_FIELD(LayerArgs, list_lengths), {0, 8});
  plan.reserve(ARGS_FIELD(LayerArgs, hot_list), {0, slots * 2});
  plan.reserve(ARGS_FIELD(LayerArgs, entry_keys), {0, slots * 4});
  if (!problem.values) return;
  plan.reserve(ARGS_FIELD(LayerArgs, hot_values), {0, slots * 4});
  plan.reserve(ARGS_FIELD(LayerArgs, entry_values), {0, slots * 4});
}

class PinnedGather : public LayerFamily {
 public:
  /// Finding the hot rows takes a few launches, which a large gather of long rows repays.
  int priority(const LayerTarget& target) const override {
    return target.problem.alignment == 16 && target.problem.max_active > 64 &&
                   gathered_bytes(target.problem) > 2e9
               ? 30
               : 5;
  }

  bool supports(const LayerTarget& target) const override {
    return is_gpu_pass(target, Direction::forward) && target.problem.max_active > 0 &&
           target.problem.max_active < 1 << 16 && target.problem.head == 0;
  }

  Space space(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    Space space;
    if (problem.is_transformer()) add_saves_choice(space, problem);
    add_table_choices(space, problem);
    const int widest = widest_table_vector(problem, narrowest_table(problem));
    space.numbers("vector", powers_of_two(std::max(1, widest / 2), widest))
        .numbers("lanes", powers_of_two(8, 32 / problem.views()))
        .numbers("hot", hot_sizes(problem))
        .numbers("rows", tile_sizes(problem))
        .numbers("threads", {512, 768, 1024}, Level::fine)
        .numbers("in_flight", {4, 8}, Level::fine);
    space.keep_between("rows", 0, 2048);
    space.restriction = [problem](const Config& config) {
      return config.number("vector") <= widest_table_vector(problem, config);
    };
    return space;
  }

  Config guess(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    Config config = narrowest_table(problem, name());
    const int vector = widest_table_vector(problem, config);
    const int lanes = 256 / (vector * element::bytes(table_type(problem, config)));
    config.set("vector", vector).set("lanes", std::min(lanes, 32 / problem.views()));
    // Shared memory is carved out of L1, so the guess leaves L1 room for the cold rows that are in flight.
    const std::int64_t room = std::min<std::int64_t>(target.device.shared_bytes_per_block, 195 << 10);
    int hot = 0;
    for (const int size : hot_sizes(problem)) {
      if (shared_bytes(problem, config.set("hot", size)) <= room) hot = size;
    }
    // With few rows in each block, few slices are in use at once, so they stay in L2.
    std::vector<int> sizes = tile_sizes(problem);
    std::erase_if(sizes, [](int size) { return size > 1500; });
    // A block of 1,024 threads leaves each 64 registers, in which the 16-bit sums spill from sm_80 to sm_89.
    const bool needs_registers = config.is("table", "int16") && (target.device.architecture / 10 == 8 ||
                                                                 target.device.threads_per_processor == 1536);
    return config.set("hot", hot)
        .set("rows", best_tile(target, sizes, slices_of(stages_of(problem), config), hot / 8))
        .set("threads", needs_registers ? 768 : 1024)
        .set("in_flight", problem.values ? 4 : 8);
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    const LayerProblem& problem = target.problem;
    const Stages stages = stages_of(problem);
    const int hot = config.number("hot"), columns = config.number("lanes") * config.number("vector");
    const int format = saved_format_of(problem, config);
    const auto kernel = [&](const char* name, int threads, const Constants& constants) {
      return with_stage(layer_kernel(problem, name, header, threads, Constants{{"hot", hot}} + constants),
                        stages, stages.sliced_epilogue);
    };
    const int helper_threads = problem.views() == 1 ? 512 : 256;
    Plan plan;
    plan.steps.push_back(
        {kernel("split_rows", helper_threads, {}), {0, 1, helper_threads / 32}, helper_threads / 8});
    plan.steps.push_back(
        {kernel("pinned_gather", config.number("threads"),
                numbers_of(config, {"vector", "lanes", "in_flight"}) + Constants{{"format", format}}),
         {0, slices_of(stages, config), config.number("rows")},
         shared_bytes(problem, config),
         traffic_of(problem, config)});
    plan = with_packing(target, config, {columns, columns / stages.sides}, std::move(plan));

    // These come first, and outside the packing, so that every layout shares their compiled kernels.
    const std::vector<Step> gathering = std::exchange(plan.steps, {});
    reserve_lists(plan, problem);
    plan.numbers.emplace_back(ARGS_FIELD(LayerArgs, tile), config.number("rows"));
    // Packing begins with a kernel that also zeroes any counters.
    const bool packs = stages.pack != nullptr;
    plan.steps.push_back(
        packs ? gathering.front()
              : Step{layer_kernel(problem, "reset_counters", "kernels/nnue/indices/hot_rows.cuh", 1024),
                     {ceil_div(problem.inputs, 1024)}});
    if (packs) set_constant(plan.steps.front().kernel, "has_counters", 1);
    add_hot_row_steps(plan, problem, hot, sample_rows);
    plan.steps.insert(plan.steps.end(), gathering.begin() + (packs ? 1 : 0), gathering.end());
    return plan;
  }
};

}  // namespace

DEFINE_FAMILY(PinnedGather, pinned_gather)

}  // namespace sparsesmith
