#include "kernels/embedding/lookup/planning.hpp"

#include <algorithm>

namespace sparsesmith {

Extent per_entries(const LookupProblem& problem, std::int64_t each, std::int64_t entries) {
  return {0, each * ceil_div(problem.max_active, entries), ceil_div(entries, problem.max_active)};
}

Kernel embedding_kernel(const LookupProblem& problem, std::string name, std::string header, int threads,
                        const Constants& more) {
  const Constants shape{{"pooling", static_cast<int>(problem.pooling)},
                        {"has_offsets", problem.offsets},
                        {"alignment", problem.alignment}};
  Kernel kernel = make_kernel(problem, std::move(name), std::move(header), threads,
                              table_constants(problem) + shape + more);
  if (problem.direction == Direction::backward && problem.pooling == Pooling::mean)
    set_constant(kernel, "has_values", 1);
  return kernel;
}

Space row_space(const LookupProblem& problem, int widest_vector) {
  Space space;
  add_slice_choices(space, widest_vector, problem.width);
  space.numbers("in_flight", {1, 2, 4, 8, 16});
  space.restriction = [bytes = problem.element_bytes()](const Config& config) {
    const int in_flight = config.number("in_flight");
    return slice_is_sound(config) && in_flight <= config.number("lanes") &&
           in_flight * slice_chunks(config) * config.number("vector") * bytes <= 256;
  };
  return space;
}

Space row_space(const LookupProblem& problem) {
  return row_space(problem, problem.alignment / problem.element_bytes());
}

Config row_guess(std::string_view family, const LookupProblem& problem) {
  const int vector = problem.alignment / problem.element_bytes();
  Config config = slice_guess(family, vector, problem.width, 32 * vector, 32);
  return config.set("in_flight", std::min(4, config.number("lanes")))
      .set("threads", 256)
      .set("order", "rows");
}

Step row_step(const LookupProblem& problem, const Config& config, std::string name, std::string header,
              int entries, const Constants& more) {
  const int threads = config.number("threads"), lanes = config.number("lanes"),
            vector_bytes = config.number("vector") * problem.element_bytes();
  const std::int64_t groups = threads / lanes, slices = ceil_div(problem.width, slice_columns(config));
  const auto moved = static_cast<double>(most_entries(problem) * row_bytes(problem));
  return {embedding_kernel(problem, std::move(name), std::move(header), threads,
                           slice_constants(config) + numbers_of(config, {"in_flight"}) + more),
          entries == 0 ? Extent{0, slices, groups} : per_entries(problem, slices, groups * entries),
          0,
          {.memory = static_cast<double>(problem.most_rows() * row_bytes(problem)),
           .l2 = moved * std::max(1.0, 64.0 / (lanes * vector_bytes)),
           .on_chip = moved * 32 / vector_bytes,
           .registers = 24 + (config.number("in_flight") + 1) * slice_chunks(config) * vector_bytes / 4}};
}

void SourceLayout::apply(Kernel& kernel) const {
  kernel.constants =
      kernel.constants +
      Constants{{"plane_columns", plane_columns}, {"reordered", reordered}, {"tiered", tiered}};
  kernel.members.emplace_back("from", matrix.name());
}

Step copy_step(const LookupProblem& problem, const Config& config, const SourceLayout& from, MatrixField to) {
  Step step = row_step(problem, config, "copy_rows", "kernels/embedding/forward/copy.cuh",
                       config.number("in_flight"), {});
  step.kernel.members.emplace_back("to", to.name());
  step.kernel.policy = "LookedUpRows";
  from.apply(step.kernel);
  return step;
}

std::vector<Step> lookup_steps(const LookupTarget& target, const Config& config, const SourceLayout& from) {
  const LookupProblem& problem = target.problem;
  if (problem.pooling == Pooling::none)
    return {copy_step(problem, config, from, ARGS_FIELD(LookupArgs, out))};
  // The kernel for long bags is not worth its launch unless a bag can be much longer than
  // `longest_short_bag`.
  const bool has_long_bags =
      (problem.offsets ? most_entries(problem) / 2 : problem.max_active) > longest_short_bag;
  std::vector<Step> steps{row_step(problem, config, "pool_bags", "kernels/embedding/forward/pool.cuh", 0,
                                   {{"skips_long_bags", has_long_bags}})};
  if (has_long_bags) {
    constexpr int threads = 1024, lanes = 2;
    const int vector = config.number("vector");
    const std::int64_t slices = ceil_div(problem.width, std::int64_t{lanes} * vector);
    steps.push_back(
        {embedding_kernel(problem, "pool_long_bags", "kernels/embedding/forward/long_bags.cuh", threads,
                          {{"vector", vector}, {"lanes", lanes}, {"chunks", 1}, {"slice_major", false}}),
         {slices * std::max<std::int64_t>(1, target.device.processors / slices)},
         (threads + 1 + std::int64_t{threads} / 32 * lanes * (vector + 1)) * 4});
  }
  for (Step& step : steps) from.apply(step.kernel);
  return steps;
}

void add_values_gradient(Plan& plan, const LookupProblem& problem) {
  if (!problem.values_gradient) return;
  constexpr int threads = 256, each = 4;
  const int lanes = std::min(32, covering_power_of_two(row_bytes(problem) / problem.alignment));
  plan.steps.push_back(
      {embedding_kernel(problem, "values_gradient", "kernels/embedding/backward/values_gradient.cuh", threads,
                        {{"lanes", lanes}, {"each", each}}),
       per_entries(problem, 1, threads / lanes * each)});
}

}  // namespace sparsesmith
