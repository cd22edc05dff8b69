#include "kernels/nnue/forward/forward_plan.hpp"

#include <algorithm>

#include "core/elements.h"

namespace sparsesmith {
namespace {

/// An index row must be short enough that its sum of 16-bit integers fits in 32 bits. The kernel that
/// repairs weights out of range cannot redo a head.
bool allows_int16(const LayerProblem& problem) {
  return problem.rounding == Rounding::binary && problem.max_active < 1 << 16 && problem.head == 0;
}

}  // namespace

int table_type(const LayerProblem& problem, const Config& config) {
  return config.is("table", "int16") ? element::int16 : static_cast<int>(problem.dtype);
}

int widest_table_vector(const LayerProblem& problem, const Config& config) {
  if (!config.is("table", "int16")) return problem.alignment / problem.element_bytes();
  return problem.widest_vector() == 4 && problem.l1() % 16 == 0 ? 8 : problem.widest_vector();
}

Config narrowest_table(const LayerProblem& problem, std::string_view family) {
  return Config(family).set("table", allows_int16(problem) ? "int16" : "float32");
}

void add_table_choices(Space& space, const LayerProblem& problem) {
  if (stages_of(problem).pack == nullptr) return;
  if (allows_int16(problem)) space.choices("table", {"int16", "float32"}, Level::fusion);
  space.choices("planes", {"slices", "rows"}, Level::fine);
}

void add_gather_choices(Space& space, const LayerProblem& problem, int vectors_per_chunk) {
  space.numbers("in_flight", {1, 2, 4, 8})
      .numbers("rows", {1, 2, 4}, Level::fine)
      .choices("occupancy", {"free", "three_quarters", "full"}, Level::fine);
  space.restriction = [=](const Config& config) {
    const int in_flight = config.number("in_flight"), vector = config.number("vector");
    const int bytes = vector * element::bytes(table_type(problem, config));
    return slice_is_sound(config) && in_flight <= config.number("lanes") &&
           vector <= widest_table_vector(problem, config) &&
           in_flight * slice_chunks(config) * std::max(4, bytes) * vectors_per_chunk <= 256;
  };
}

Kernel gather_kernel(const LayerTarget& target, const Config& config, std::string name, std::string header,
                     const Constants& more) {
  const int threads = config.number("threads");
  Kernel kernel = layer_kernel(target.problem, std::move(name), std::move(header), threads,
                               slice_constants(config) + numbers_of(config, {"in_flight", "rows"}) + more);
  const int quarters = config.is("occupancy", "full") ? 4 : config.is("occupancy", "three_quarters") ? 3 : 0;
  const int most_blocks = target.device.threads_per_processor == 2048 ? 32 : 16;
  kernel.resident_blocks =
      std::clamp(target.device.threads_per_processor * quarters / 4 / threads, 1, most_blocks);
  return kernel;
}

void add_epilogue_choices(Space& space, const LayerProblem& problem) {
  const Stages stages = stages_of(problem);
  if (stages.finish && !stages.fused_epilogue.empty() && problem.dtype == DataType::float32)
    space.choices("activation", {"fused", "apart"}, Level::fusion);
}

Plan forward_plan(const LayerTarget& target, const Config& config, const Step& gather) {
  const Stages stages = stages_of(target.problem);
  const bool fused = !stages.fused_epilogue.empty() && !config.is("activation", "apart");
  Plan plan{{gather}};
  plan.steps[0].kernel =
      with_stage(gather.kernel, stages, fused ? stages.fused_epilogue : stages.plain_epilogue);
  if (!fused && stages.finish) {
    plan.steps.push_back(*stages.finish);
    plan.borrowed_state = stages.borrowed_state;
  }
  return with_packing(target, config, {}, std::move(plan));
}

Plan with_packing(const LayerTarget& target, const Config& config, PackingWish wish, Plan plan) {
  set_slots(plan, target.problem);
  if (!config.is("planes", "slices")) wish.plane_columns = 0;
  if (const auto pack = stages_of(target.problem).pack) pack(target, config, wish, plan);
  return plan;
}

}  // namespace sparsesmith
