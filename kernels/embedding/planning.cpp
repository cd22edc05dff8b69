#include "kernels/embedding/planning.hpp"

#include <algorithm>

namespace sparsesmith {

Extent per_entries(const Problem& problem, std::int64_t each, std::int64_t entries) {
  return {0, each * ceil_div(problem.max_active, entries), ceil_div(entries, problem.max_active)};
}

Kernel embedding_kernel(const Problem& problem, std::string name, std::string header, int threads,
                        const Constants& more) {
  const Constants shape{{"pooling", static_cast<int>(problem.embedding.pooling)},
                        {"has_offsets", problem.embedding.offsets},
                        {"alignment", problem.alignment}};
  Kernel kernel = make_kernel(problem, std::move(name), std::move(header), threads, shape + more);
  if (problem.direction == Direction::backward && problem.embedding.pooling == Pooling::mean)
    set_constant(kernel, "has_values", 1);
  return kernel;
}

Space row_space(const Problem& problem, int widest_vector) {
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

Space row_space(const Problem& problem) {
  return row_space(problem, problem.alignment / problem.element_bytes());
}

Config row_guess(std::string family, const Problem& problem) {
  const int vector = problem.alignment / problem.element_bytes();
  Config config = slice_guess(std::move(family), vector, problem.width, 32 * vector, 32);
  return config.set("in_flight", std::min(4, config.number("lanes")))
      .set("threads", 256)
      .set("order", "rows");
}

Step row_step(const Problem& problem, const Config& config, std::string name, std::string header, int entries,
              const Constants& more) {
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
      kernel.constants + Constants{{"from", matrix}, {"reordered", reordered}, {"tiered", tiered}};
  set_constant(kernel, "plane_columns", plane_columns);
}

Step copy_step(const Problem& problem, const Config& config, const SourceLayout& from, int to) {
  Step step = row_step(problem, config, "copy_rows", "kernels/embedding/copy.cuh", config.number("in_flight"),
                       {{"to", to}});
  step.kernel.end = "LookedUpRows";
  from.apply(step.kernel);
  return step;
}

Step lookup_step(const Problem& problem, const Config& config, const SourceLayout& from) {
  if (problem.embedding.pooling == Pooling::none) return copy_step(problem, config, from, slot::out);
  Step step = row_step(problem, config, "pool_bags", "kernels/embedding/pool.cuh", 0, {});
  from.apply(step.kernel);
  return step;
}

void add_values_gradient(Plan& plan, const Problem& problem) {
  if (!problem.embedding.values_gradient) return;
  constexpr int threads = 256, each = 4;
  const int lanes = std::min(32, covering_power_of_two(row_bytes(problem) / problem.alignment));
  plan.steps.push_back({embedding_kernel(problem, "values_gradient", "kernels/embedding/values_gradient.cuh",
                                         threads, {{"lanes", lanes}, {"each", each}}),
                        per_entries(problem, 1, threads / lanes * each)});
}

}  // namespace sparsesmith
