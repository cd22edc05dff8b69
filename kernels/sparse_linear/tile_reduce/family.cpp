#include <algorithm>
#include <cmath>

#include "kernels/common/backward_plan.hpp"
#include "kernels/common/slots.h"

namespace sparsesmith {
namespace {

constexpr int most_parts = 16;

const std::vector<std::string> layouts{"none", "plain", "padded", "swizzled"};

std::int64_t counter_bytes(const Problem& problem, int parts) {
  return (64 + ceil_div(problem.inputs, parts)) * 4;
}

std::vector<int> packable_tiles(const Problem& problem) {
  std::vector<int> sizes = tile_sizes(problem);
  std::erase_if(sizes, [&](int size) { return !BackwardPlan::key_fits(problem.inputs, size); });
  return sizes;
}

int fewest_parts(const Target& target) {
  int parts = 1;
  while (counter_bytes(target.problem, parts) > target.device.shared_bytes_per_block && parts <= most_parts)
    parts *= 2;
  return parts;
}

Traffic reduce_traffic(const Problem& problem, const Config& config) {
  const double bytes = gathered_bytes(problem), run_length = 0.2 * std::sqrt(config.number("tile"));
  const double conflicts =
      std::max(1.0, narrowness(config, 128) / (config.is("layout", "swizzled") ? slice_chunks(config) : 1));
  return {.memory = batch_bytes(problem),
          .l2 = config.is("layout", "none") ? bytes / 2 : 0,
          .on_chip = bytes * conflicts * shuffle_overhead(config),
          .atomic = bytes / run_length * narrowness(config, 32),
          .registers = 56};
}

class TileReduce final : public Family {
 public:
  std::string_view name() const override { return "tile_reduce"; }
  int priority(const Target&) const override { return 30; }

  bool supports(const Target& target) const override {
    return is_gpu_pass(target, Direction::backward) && may_add_atomically(target.problem) &&
           fewest_parts(target) <= most_parts && target.problem.max_active <= 1 << 16 &&
           !packable_tiles(target.problem).empty();
  }

  Space space(const Target& target) const override {
    Space space;
    BackwardPlan::add_prologue_choice(space, target.problem);
    BackwardPlan::add_bias_choice(space, target.problem);
    add_slice_choices(space, target.problem.widest_vector(), target.problem.width);
    space.choices("clear", {"fused", "apart"}, Level::fusion)
        .choices("layout", layouts)
        .numbers("tile", packable_tiles(target.problem))
        .numbers("in_flight", {2, 4, 8}, Level::fine)
        .numbers("parts", powers_of_two(fewest_parts(target), most_parts), Level::fine);
    space.restriction = [](const Config& config) {
      const int chunks = slice_chunks(config);
      return slice_is_sound(config) && config.number("threads") >= 256 && slice_columns(config) <= 128 &&
             config.number("in_flight") * chunks * config.number("vector") <= 32 &&
             !(config.is("layout", "none") && config.is("bias", "fused"));
    };
    return space;
  }

  Config guess(const Target& target) const override {
    const Problem& problem = target.problem;
    Config config = slice_guess(std::string(name()), problem.widest_vector(), problem.width, 32, 8);
    const std::int64_t slices = ceil_div(problem.width, slice_columns(config));
    std::vector<int> sizes = packable_tiles(problem);
    std::erase_if(sizes, [&](std::int64_t size) {
      return size * slice_columns(config) * 4 > target.device.shared_bytes_per_block;
    });
    constexpr int atomics_in_rows = 500;  // What a larger tile would have saved.
    const int tile = best_tile(target, sizes, slices, atomics_in_rows);
    int parts = fewest_parts(target);
    while (parts < 4 && ceil_div(problem.most_rows(), tile) * parts * 2 <= target.device.processors)
      parts *= 2;
    return config.set("tile", tile)
        .set("threads", tile > 512 ? 1024 : 512)
        .set("order", table_bytes(problem) < 1.2e8 ? "rows" : "slices")  // Whether the rows in use fit in L2.
        .set("layout", "swizzled")
        .set("in_flight", slice_chunks(config) > 1 ? 2 : 4)
        .set("parts", parts);
  }

  Plan plan(const Target& target, const Config& config) const override {
    const Problem& problem = target.problem;
    const int tile = config.number("tile"), parts = config.number("parts");
    const Constants tiling{{"tile", tile}, {"feature_bits", BackwardPlan::key_bits(problem.inputs)}};
    BackwardPlan plan(problem, config);
    const Extent entries{32, problem.max_active * 4};
    plan.reserve(region::counters, {0, 4, tile});
    plan.reserve(region::keys, entries);
    if (problem.values) plan.reserve(region::values, entries);

    if (config.is("clear", "apart")) plan.add_clearing();
    const bool clears = config.is("clear", "fused");
    plan.add({make_kernel(problem, "tile_sort", "kernels/sparse_linear/tile_reduce/sort.cuh", 1024,
                          tiling + Constants{{"parts", parts}} + BackwardPlan::clear_constants()),
              {clears ? plan.clear_pieces() : 0, parts, tile},
              counter_bytes(problem, parts),
              {.memory = clears ? table_bytes(problem) : 0}});

    // With one vector a lane there is nothing to swizzle, and the two layouts share a kernel.
    const bool as_plain = config.is("layout", "swizzled") && slice_chunks(config) == 1;
    const auto layout =
        std::ranges::find(layouts, as_plain ? "plain" : config.values().at("layout")) - layouts.begin();
    const int pitch = slice_columns(config) + (config.is("layout", "padded") ? config.number("vector") : 0);
    const Constants constants{
        {"in_flight", config.number("in_flight")}, {"layout", layout}, {"fused_bias", plan.bias_is_fused()}};
    plan.add({plan.reading_gradient(
                  make_kernel(problem, "tile_reduce", "kernels/sparse_linear/tile_reduce/kernel.cuh",
                              config.number("threads"), tiling + slice_constants(config) + constants)),
              {0, ceil_div(problem.width, slice_columns(config)), tile},
              config.is("layout", "none") ? 0 : std::int64_t{tile} * pitch * 4,
              reduce_traffic(problem, config)});
    return plan.finish();
  }
};

}  // namespace

const Family& tile_reduce_family() {
  static const TileReduce family;
  return family;
}

}  // namespace sparsesmith
