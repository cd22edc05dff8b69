#include <algorithm>
#include <cmath>

#include "kernels/nnue/backward/backward_plan.hpp"

namespace sparsesmith {
namespace {

constexpr const char* sort_header = "kernels/nnue/families/packed_reduce/sort.cuh";

/// A slice of a row fills the banks of shared memory once.
constexpr int columns = 32;
constexpr int list_rows = 8, list_threads = 256;

std::int64_t tile_bytes(int tile) {
  return std::int64_t{tile + 1} * columns * 4;
}

/// A word has 11 bits for a row, and no GPU has the shared memory for more rows.
std::vector<int> tiles_of(const LayerProblem& problem) {
  std::vector<int> sizes = tile_sizes(problem);
  std::erase_if(sizes, [](int size) { return size > 1808; });
  std::ranges::replace(sizes, 512, 504);  // With its row of zeros, this fills 64 KB.
  return sizes;
}

void add_sort(BackwardPlan& plan, const LayerProblem& problem, const Config& config) {
  const int tile = config.number("tile"), parts = config.number("parts");
  plan.set_tile(tile);
  plan.reserve(ARGS_FIELD(LayerArgs, counters), {0, 4, tile});
  plan.reserve(ARGS_FIELD(LayerArgs, list_lengths), {0, 4, list_rows});
  plan.reserve(ARGS_FIELD(LayerArgs, entry_rows), {16, problem.max_active * 4});
  plan.reserve(ARGS_FIELD(LayerArgs, entry_keys), {16, problem.max_active * 4});
  plan.reserve(ARGS_FIELD(LayerArgs, tile_starts), {0, problem.max_active * 4, list_rows});

  // The first kernel clears about as much as device memory takes in while it runs.
  const std::int64_t early = std::min<std::int64_t>(plan.clear_pieces() / 3, 128);
  plan.add({layer_kernel(problem, "list_entries", sort_header, list_threads, plan.clear_constants()),
            {early, 1, std::int64_t{list_threads} / 32 * list_rows}});
  plan.add({layer_kernel(problem, "pack_tiles", sort_header, config.number("sort_threads"),
                         plan.clear_constants() + Constants{{"parts", parts}, {"early_pieces", early}}),
            {plan.clear_pieces() - early, parts, tile},
            counter_bytes(problem, parts),
            {.memory = table_bytes(problem)}});
}

class PackedReduce : public LayerFamily {
 public:
  /// Its sort has a launch more than `tile_reduce`'s, which many long or wide rows repay. So does a table in
  /// several parts, where each segment's address takes longer to find. Slow atomics matter little in a
  /// table of few rows, whose segments are long.
  int priority(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    if (!target.device.has_vector_atomics() && problem.inputs <= 2048 && gathered_bytes(problem) > 1e9)
      return 32;
    const bool has_work = problem.max_active > 64 || (problem.is_composed() && problem.width >= 1024);
    const bool repays = has_work && problem.most_rows() >= (problem.tables() > 1 ? 8192 : 32768);
    return repays && problem.widest_vector() == 4 && target.device.has_vector_atomics() ? 32 : 28;
  }

  /// A word has 20 bits for a feature, and none for a value.
  bool supports(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    return is_gpu_pass(target, Direction::backward) && may_add_atomically(problem) && !problem.values &&
           problem.inputs <= 1 << 20 && problem.max_active <= 1 << 16 && fewest_parts(target) <= most_parts;
  }

  Space space(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    Space space;
    BackwardPlan::add_cleared_choice(space, problem);
    BackwardPlan::add_staging_choice(space, problem);
    space.numbers("chunks", {1, 2})
        .choices("atomics", {"vector", "spread"})
        .choices("order", {"slices", "rows"})
        .numbers("tile", tiles_of(problem))
        .numbers("threads", {256, 512, 768, 1024})
        .numbers("in_flight", {2, 4}, Level::fine)
        .numbers("parts", powers_of_two(fewest_parts(target), most_parts), Level::fine)
        .numbers("sort_threads", {512, 1024}, Level::fine);
    return space;
  }

  Config guess(const LayerTarget& target) const override {
    std::vector<int> sizes = tiles_of(target.problem);
    std::erase_if(sizes, [&](int size) { return tile_bytes(size) > target.device.shared_bytes_per_block; });
    Config config = with_tile_guess(Config(name()), target, sizes, columns, 8);
    return config.set("chunks", 1)
        .set("atomics", target.device.has_vector_atomics() ? "vector" : "spread")
        .set("threads", config.number("tile") > 512 ? 1024 : 512)
        .set("in_flight", 2)
        .set("sort_threads", 1024);
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    const LayerProblem& problem = target.problem;
    const int tile = config.number("tile"), vector = problem.widest_vector();
    BackwardPlan plan(problem, config);
    add_sort(plan, problem, config);
    const Constants constants{{"columns", columns},
                              {"vector", vector},
                              {"copies_tiles", config.is("staging", "copies")},
                              {"lanes", columns / vector / config.number("chunks")},
                              {"in_flight", config.number("in_flight")},
                              {"slice_major", config.is("order", "slices")},
                              {"spread", config.is("atomics", "spread") && vector > 1}};
    const double bytes = gathered_bytes(problem);
    plan.add({plan.with_prologue(layer_kernel(problem, "packed_reduce",
                                              "kernels/nnue/families/packed_reduce/kernel.cuh",
                                              config.number("threads"), constants)),
              {0, ceil_div(problem.width, columns), tile},
              tile_bytes(tile),
              {.memory = batch_bytes(problem),
               .on_chip = bytes * (1 + 0.6 / vector / config.number("chunks")),
               .atomic = bytes / (0.2 * std::sqrt(tile)),
               .registers = 56}});
    return plan.finish();
  }
};

}  // namespace

DEFINE_FAMILY(PackedReduce, packed_reduce)

}  // namespace sparsesmith
