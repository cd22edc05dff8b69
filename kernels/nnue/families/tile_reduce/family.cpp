#include <algorithm>
#include <cmath>

#include "kernels/nnue/backward/backward_plan.hpp"

namespace sparsesmith {
namespace {

const std::vector<std::string> layouts{"plain", "padded", "swizzled"};

std::vector<int> packable_tiles(const LayerProblem& problem) {
  std::vector<int> sizes = tile_sizes(problem);
  std::erase_if(sizes, [&](int size) { return !BackwardPlan::key_fits(problem.inputs, size); });
  return sizes;
}

Traffic reduce_traffic(const LayerProblem& problem, const Config& config) {
  const double bytes = gathered_bytes(problem), segment_length = 0.2 * std::sqrt(config.number("tile"));
  const double conflicts =
      std::max(1.0, narrowness(config, 128) / (config.is("layout", "swizzled") ? slice_chunks(config) : 1));
  return {.memory = batch_bytes(problem),
          .on_chip = bytes * conflicts * shuffle_overhead(config),
          .atomic = bytes / segment_length * narrowness(config, 32),
          .registers = 56};
}

/// The index rows that a warp of the sort loads at once. Short rows leave it bound by their latency, so it
/// takes 20 where that still divides the tile evenly among the 32 warps.
int rows_in_flight(const LayerProblem& problem, int tile) {
  if (problem.index_bytes() > 4 || problem.values) return 4;
  return problem.max_active <= 32 && tile % (32 * 20) == 0 ? 20 : 8;
}

class TileReduce : public LayerFamily {
 public:
  int priority(const LayerTarget&) const override { return 30; }

  bool supports(const LayerTarget& target) const override {
    return is_gpu_pass(target, Direction::backward) && may_add_atomically(target.problem) &&
           fewest_parts(target) <= most_parts && target.problem.max_active <= 1 << 16 &&
           !packable_tiles(target.problem).empty();
  }

  Space space(const LayerTarget& target) const override {
    Space space;
    BackwardPlan::add_prologue_choice(space, target.problem);
    BackwardPlan::add_bias_choice(space, target.problem);
    BackwardPlan::add_cleared_choice(space, target.problem);
    BackwardPlan::add_staging_choice(space, target.problem);
    add_slice_choices(space, target.problem.widest_vector(), target.problem.width);
    space.choices("clear", {"fused", "apart"}, Level::fusion)
        .choices("layout", layouts)
        .numbers("tile", packable_tiles(target.problem))
        .numbers("in_flight", {2, 4, 8}, Level::fine)
        .numbers("parts", powers_of_two(fewest_parts(target), most_parts), Level::fine);
    space.keep_between("threads", 256, 1024).keep_between("columns", 0, 128);
    space.restriction = [](const Config& config) {
      return slice_is_sound(config) &&
             config.number("in_flight") * slice_chunks(config) * config.number("vector") <= 32;
    };
    return space;
  }

  Config guess(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    // A vector of scalar atomics would fill only a quarter of each sector that it touches.
    const int vector = target.device.has_vector_atomics() ? problem.widest_vector() : 1;
    Config config = slice_guess(name(), vector, problem.width, 32, 8);
    std::vector<int> sizes = packable_tiles(problem);
    std::erase_if(sizes, [&](std::int64_t size) {
      return size * slice_columns(config) * 4 > target.device.shared_bytes_per_block;
    });
    config = with_tile_guess(config, target, sizes, slice_columns(config), 4);
    const int tile = config.number("tile");
    // Up to these batches, half the threads with twice the entries in flight are a few percent faster.
    const bool is_deep = vector == 4 && tile > 512 && problem.bucket <= 16384;
    return config.set("threads", tile > 512 && !is_deep ? 1024 : 512)
        .set("layout", "swizzled")
        .set("in_flight", is_deep                    ? 8
                          : slice_chunks(config) > 1 ? 2
                                                     : 4);
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    const LayerProblem& problem = target.problem;
    const int tile = config.number("tile"), parts = config.number("parts");
    const Constants tiling{{"feature_bits", BackwardPlan::key_bits(problem.inputs)}};
    BackwardPlan plan(problem, config);
    plan.set_tile(tile);
    const Extent entries{32, problem.max_active * 4};
    plan.reserve(ARGS_FIELD(LayerArgs, counters), {0, 4, tile});
    plan.reserve(ARGS_FIELD(LayerArgs, entry_keys), entries);
    if (problem.values) plan.reserve(ARGS_FIELD(LayerArgs, entry_values), entries);

    if (config.is("clear", "apart")) plan.add_clearing();
    const bool clears = config.is("clear", "fused");
    plan.add({layer_kernel(
                  problem, "tile_sort", "kernels/nnue/families/tile_reduce/sort.cuh", 1024,
                  tiling + Constants{{"parts", parts}, {"rows_in_flight", rows_in_flight(problem, tile)}} +
                      plan.clear_constants()),
              {clears ? plan.clear_pieces() : 0, parts, tile},
              counter_bytes(problem, parts),
              {.memory = clears ? table_bytes(problem) : 0}});

    // With one vector a lane there is nothing to swizzle, and the two layouts share a kernel.
    const bool as_plain = config.is("layout", "swizzled") && slice_chunks(config) == 1;
    const auto layout =
        std::ranges::find(layouts, as_plain ? "plain" : config.values().at("layout")) - layouts.begin();
    const int pitch = slice_columns(config) + (config.is("layout", "padded") ? config.number("vector") : 0);
    const Constants constants{{"in_flight", config.number("in_flight")},
                              {"layout", layout},
                              {"copies_tiles", config.is("staging", "copies")},
                              {"fused_bias", plan.bias_is_fused()}};
    plan.add({plan.with_prologue(
                  layer_kernel(problem, "tile_reduce", "kernels/nnue/families/tile_reduce/kernel.cuh",
                               config.number("threads"), tiling + slice_constants(config) + constants)),
              {0, ceil_div(problem.width, slice_columns(config)), tile},
              std::int64_t{tile} * pitch * 4,
              reduce_traffic(problem, config)});
    return plan.finish();
  }
};

}  // namespace

DEFINE_FAMILY(TileReduce, tile_reduce)

}  // namespace sparsesmith
