#include "kernels/common/planning.hpp"

#include <algorithm>
#include <bit>

namespace sparsesmith {
namespace {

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

Extent per_span(std::int64_t per_row, std::int64_t span, std::int64_t each) {
  // A group of rows fills several spans, so that rounding it up to whole spans wastes little.
  constexpr std::int64_t least_spans = 8;
  const std::int64_t group = span % per_row == 0 ? span / per_row : ceil_div(least_spans * span, per_row);
  return {0, each * ceil_div(group * per_row, span), group};
}

Constants operator+(Constants first, const Constants& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Kernel make_kernel(const ProblemBase& problem, std::string name, std::string header, int threads,
                   const Constants& more) {
  const ArgsType& args = problem.op->declared.args;
  return {.name = std::move(name),
          .headers = {args.header, std::move(header)},
          .constants = Constants{{"dtype", static_cast<int>(problem.dtype)}, {"threads", threads}} + more,
          .args = args.name,
          .threads = threads};
}

Constants table_constants(const TableProblem& problem) {
  return {
      {"inputs", problem.inputs},     {"width", problem.width},   {"index_bytes", problem.index_bytes()},
      {"has_values", problem.values}, {"has_bias", problem.bias}, {"widest_vector", problem.widest_vector()}};
}

std::vector<int> host_thread_counts(const DeviceInfo& device) {
  std::vector<int> threads = powers_of_two(1, device.processors);
  if (threads.back() < device.processors) threads.push_back(device.processors);
  return threads;
}

void set_constant(Kernel& kernel, std::string_view name, std::int64_t value) {
  std::ranges::find(kernel.constants, name, &Constants::value_type::first)->second = value;
}

Constants numbers_of(const Config& config, const std::vector<std::string>& names) {
  Constants constants;
  for (const std::string& name : names) constants.emplace_back(name, config.number(name));
  return constants;
}

void add_slice_choices(Space& space, int widest_vector, std::int64_t columns, int least_lanes,
                       int most_lanes) {
  const int covering = covering_power_of_two(columns);
  const int lanes = std::clamp(covering / widest_vector, fewest_lanes, least_lanes);
  const int most_columns = std::clamp(covering, fewest_lanes * widest_vector, 4 * most_lanes * widest_vector);
  space.numbers("vector", powers_of_two(1, widest_vector))
      .numbers("lanes", powers_of_two(lanes, std::min(most_lanes, covering)))
      .numbers("columns", powers_of_two(lanes, most_columns))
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

Config slice_guess(std::string_view family, int vector, std::int64_t columns, int wanted, int lanes) {
  const int vectors =
      std::clamp(std::min(wanted, covering_power_of_two(columns)) / vector, fewest_lanes, 4 * lanes);
  Config config(family);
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

}  // namespace sparsesmith
