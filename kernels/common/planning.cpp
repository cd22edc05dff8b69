#include "kernels/common/planning.hpp"

#include <algorithm>
#include <bit>

#include "core/text.hpp"
#include "kernels/common/slots.h"

namespace sparsesmith {
namespace {

constexpr int helper_threads = 256;
constexpr int fewest_lanes = 2;

}  // namespace

std::vector<int> powers_of_two(std::int64_t low, std::int64_t high) {
  std::vector<int> powers{static_cast<int>(low)};
  while (powers.back() <= high / 2) powers.push_back(powers.back() * 2);
  return powers;
}

int covering_power_of_two(std::int64_t value) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

Constants operator+(Constants first, const Constants& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Kernel make_kernel(const Problem& problem, std::string name, std::string header, int threads,
                   Constants more) {
  const Constants shape{{"inputs", problem.inputs},
                        {"width", problem.width},
                        {"psqt", problem.psqt},
                        {"max_active", problem.max_active},
                        {"views", problem.views()},
                        {"index_bytes", problem.index_type == IndexType::int64 ? 8 : 4},
                        {"has_values", problem.values},
                        {"has_bias", problem.bias},
                        {"activation", static_cast<int>(problem.activation)},
                        {"widest_vector", problem.widest_vector()},
                        {"dtype", static_cast<int>(problem.dtype)},
                        {"deterministic", problem.deterministic},
                        {"table_type", static_cast<int>(problem.dtype)},
                        {"plane_columns", 0},
                        {"packed_run", 0},
                        {"tables", problem.tables()},
                        {"threads", threads}};
  more.insert(more.begin(), shape.begin(), shape.end());
  for (std::size_t i = 0; problem.is_composed() && i < problem.parts.size(); ++i) {
    more.emplace_back(text("rows_{}", i), problem.parts[i].rows);
    more.emplace_back(text("virtual_{}", i), problem.parts[i].virtual_rows);
  }
  return {std::move(name), {std::move(header)}, std::move(more), "", threads};
}

Kernel with_end(Kernel kernel, const Ends& ends, const std::string& end) {
  kernel.headers.push_back(end == ends.gradient ? ends.gradient_header : ends.header);
  kernel.end = end;
  return kernel;
}

void set_constant(Kernel& kernel, std::string_view name, std::int64_t value) {
  std::ranges::find(kernel.constants, name, &Constants::value_type::first)->second = value;
}

Constants numbers_of(const Config& config, const std::vector<std::string>& names) {
  Constants constants;
  for (const std::string& name : names) constants.emplace_back(name, config.number(name));
  return constants;
}

Step elementwise_step(const Problem& problem, std::string name, std::string header) {
  const std::int64_t rows = ceil_div(4096, problem.width);
  return {make_kernel(problem, std::move(name), std::move(header), helper_threads, {{"rows", rows}}),
          {0, 1, rows},
          0,
          {.memory = 2 * batch_bytes(problem)}};
}

void add_slice_choices(Space& space, int widest_vector, std::int64_t columns, int most_lanes) {
  space.numbers("vector", powers_of_two(1, widest_vector))
      .numbers("lanes", powers_of_two(fewest_lanes, std::min(most_lanes, covering_power_of_two(columns))))
      .numbers("columns", powers_of_two(fewest_lanes, std::clamp(covering_power_of_two(columns),
                                                                 fewest_lanes * widest_vector,
                                                                 4 * most_lanes * widest_vector)))
      .numbers("threads", powers_of_two(32, 1024), Level::fine)
      .choices("order", {"slices", "rows"});
}

int slice_columns(const Config& config) {
  return config.number("columns");
}

int slice_chunks(const Config& config) {
  return slice_columns(config) / (config.number("lanes") * config.number("vector"));
}

bool slice_is_sound(const Config& config) {
  return slice_chunks(config) >= 1 && slice_chunks(config) <= 4;
}

Config slice_guess(std::string family, int vector, std::int64_t columns, int wanted, int lanes) {
  const int vectors =
      std::clamp(std::min(wanted, covering_power_of_two(columns)) / vector, fewest_lanes, 4 * lanes);
  Config config(std::move(family));
  config.set("vector", vector)
      .set("lanes", std::min(lanes, vectors))
      .set("columns", vectors * vector)
      .set("threads", 128);
  return config;
}

Constants slice_constants(const Config& config) {
  return numbers_of(config, {"vector", "lanes"}) +
         Constants{{"chunks", slice_chunks(config)}, {"slice_major", config.is("order", "slices")}};
}

std::vector<int> tile_sizes(const Problem& problem) {
  std::vector<int> sizes{64,   128,  256,  384,  512,  640,  784,  896,  1024, 1176,
                         1280, 1368, 1496, 1640, 1728, 1808, 2048, 2736, 3280, 3616};
  std::erase_if(sizes, [&](int size) { return size > problem.most_rows(); });
  return sizes;
}

int best_tile(const Target& target, const std::vector<int>& sizes, std::int64_t slices, int overhead) {
  return *std::ranges::min_element(sizes, {}, [&](int size) {
    return ceil_div(ceil_div(target.problem.most_rows(), size) * slices, target.device.processors) *
           (size + overhead);
  });
}

void add_hot_row_steps(Plan& plan, const Problem& problem, int hot, int sample_rows) {
  constexpr const char* header = "kernels/common/hot_rows.cuh";
  constexpr int rows = 2 * helper_threads / 32;
  const std::int64_t period = rows * ceil_div(problem.most_rows(), sample_rows);
  const int hands = problem.inputs > 1 << 18 && hot % 128 == 0 ? 128 : problem.inputs > 1 << 15 ? 32 : 16;
  plan.reserve(region::slots, {problem.inputs * 2});
  plan.reserve(region::hot_rows, {std::int64_t{hot} * 4});
  plan.steps.push_back(
      {make_kernel(problem, "count_sample", header, helper_threads, {{"rows", rows}, {"period", period}}),
       {0, 1, period}});
  plan.steps.push_back({make_kernel(problem, "pick_hot_rows", header, 1024, {{"hot", hot}, {"hands", hands}}),
                        {hands},
                        (256 + 97) * sizeof(unsigned)});
}

std::vector<int> hot_counts(const Problem& problem, std::vector<int> sizes) {
  while (sizes.size() > 1 && sizes[sizes.size() - 2] >= round_up(problem.inputs, 256)) sizes.pop_back();
  return sizes;
}

}  // namespace sparsesmith
