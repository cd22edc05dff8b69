#include "kernels/common/planning.hpp"

#include <algorithm>
#include <bit>

namespace sparsesmith {
namespace {

constexpr const char* gradients_header = "kernels/common/gradients.cuh";
constexpr int helper_threads = 256;
constexpr int clear_floats = 32768;
constexpr int bias_rows = 64;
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
                        {"threads", threads}};
  more.insert(more.begin(), shape.begin(), shape.end());
  return {std::move(name), {std::move(header)}, std::move(more), "", threads};
}

Kernel with_end(Kernel kernel, const Ends& ends, const std::string& end) {
  kernel.headers.push_back(ends.header);
  kernel.end = end;
  return kernel;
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

void add_slice_choices(Space& space, const Problem& problem, std::int64_t columns, int most_lanes) {
  space.numbers("vector", powers_of_two(1, problem.widest_vector()))
      .numbers("lanes", powers_of_two(fewest_lanes, std::min(most_lanes, covering_power_of_two(columns))))
      .numbers("columns", powers_of_two(fewest_lanes, std::clamp(covering_power_of_two(columns),
                                                                 fewest_lanes * problem.widest_vector(),
                                                                 4 * most_lanes * problem.widest_vector())))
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

Config slice_guess(std::string family, const Problem& problem, std::int64_t columns, int wanted, int lanes) {
  const int vector = problem.widest_vector();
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

void add_gather_choices(Space& space, int vectors_per_chunk) {
  space.numbers("in_flight", {1, 2, 4, 8})
      .numbers("rows", {1, 2, 4}, Level::fine)
      .choices("occupancy", {"free", "three_quarters", "full"}, Level::fine);
  space.restriction = [=](const Config& config) {
    const int in_flight = config.number("in_flight");
    return slice_is_sound(config) && in_flight <= config.number("lanes") &&
           in_flight * slice_chunks(config) * config.number("vector") * vectors_per_chunk <= 64;
  };
}

Kernel gather_kernel(const Target& target, const Config& config, std::string name, std::string header,
                     const Constants& more) {
  const int threads = config.number("threads");
  Kernel kernel = make_kernel(target.problem, std::move(name), std::move(header), threads,
                              slice_constants(config) + numbers_of(config, {"in_flight", "rows"}) + more);
  const int quarters = config.is("occupancy", "full") ? 4 : config.is("occupancy", "three_quarters") ? 3 : 0;
  const int most_blocks = target.device.threads_per_processor == 2048 ? 32 : 16;
  kernel.resident_blocks =
      std::clamp(target.device.threads_per_processor * quarters / 4 / threads, 1, most_blocks);
  return kernel;
}

void add_epilogue_choices(Space& space, const Problem& problem) {
  const Ends ends = ends_of(problem);
  if (ends.finish && !ends.fused_output.empty())
    space.choices("activation", {"fused", "apart"}, Level::fusion);
  if (problem.views() == 2) space.choices("views", {"together", "apart"}, Level::fusion);
}

Plan forward_plan(const Problem& problem, const Config& config, const Step& gather) {
  const Ends ends = ends_of(problem);
  const bool fused = !ends.fused_output.empty() && !config.is("activation", "apart");
  Plan plan;
  for (const int view : config.is("views", "apart") ? std::vector{0, 1} : std::vector{-1}) {
    Step& step = plan.steps.emplace_back(gather);
    step.kernel = with_end(gather.kernel, ends, fused ? ends.fused_output : ends.plain_output);
    step.kernel.constants.emplace_back("view", view);
    if (view < 0) continue;
    step.blocks.group *= 2;
    for (double* bytes : {&step.traffic.memory, &step.traffic.l2, &step.traffic.on_chip}) *bytes /= 2;
  }
  if (!fused && ends.finish) {
    plan.steps.push_back(*ends.finish);
    plan.borrowed_state = ends.borrowed_state;
  }
  return plan;
}

void BackwardPlan::add_choices(Space& space, const Problem& problem) {
  const std::int64_t rows = problem.most_rows();
  if (ends_of(problem).finish && rows * problem.width * 4 <= scratch_allowance(problem, rows)) {
    space.choices("prologue", {"fused", "apart"}, Level::fusion);
  }
  if (problem.bias) space.choices("bias", {"fused", "apart"}, Level::fusion);
}

BackwardPlan::BackwardPlan(const Problem& problem, const Config& config)
    : problem_(problem),
      ends_(ends_of(problem)),
      prologue_apart_(config.is("prologue", "apart")),
      bias_apart_(config.is("bias", "apart")) {
  add_scratch({0, prologue_apart_ ? problem.width * 4 : 0});
  if (prologue_apart_) {
    Step step = elementwise_step(problem, "store_gradient", gradients_header);
    step.kernel = with_end(step.kernel, ends_, ends_.gradient);
    add(std::move(step));
  }
}

Kernel BackwardPlan::reading_gradient(Kernel kernel) const {
  return with_end(std::move(kernel), ends_, prologue_apart_ ? "StoredGradient" : ends_.gradient);
}

Constants BackwardPlan::clear_constants() const {
  return {{"clear_floats", clear_floats}};
}

std::int64_t BackwardPlan::clear_pieces() const {
  return ceil_div(problem_.inputs * problem_.width, clear_floats);
}

void BackwardPlan::add_clearing() {
  add({.kernel = make_kernel(problem_, "clear_gradients", gradients_header, 512, clear_constants()),
       .blocks = {clear_pieces()},
       .traffic = {.memory = table_bytes(problem_)},
       .only_clears = true});
}

void BackwardPlan::add_entry_scratch(bool used) {
  add_scratch(used ? Extent{32, problem_.max_active * 4} : Extent{});
}

Plan BackwardPlan::finish() {
  if (bias_apart_) {
    add({reading_gradient(
             make_kernel(problem_, "sum_bias", gradients_header, helper_threads, {{"rows", bias_rows}})),
         {0, ceil_div(problem_.width, std::int64_t{32} * problem_.widest_vector()),
          std::int64_t{helper_threads} / 32 * bias_rows},
         0,
         {.memory = batch_bytes(problem_)}});
  }
  return std::move(plan_);
}

}  // namespace sparsesmith
