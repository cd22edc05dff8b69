#include <algorithm>

#include "kernels/nnue/composed_transformer/operation.hpp"
#include "kernels/nnue/double_transformer/operation.hpp"
#include "kernels/nnue/forward/forward_plan.hpp"
#include "kernels/nnue/tables/packed_table.h"

namespace sparsesmith {
namespace {

constexpr const char* packing_header = "kernels/nnue/composed_transformer/packing.cuh";
constexpr const char* marks_header = "kernels/nnue/composed_transformer/marks.cuh";
constexpr int threads = 256;

PackedLayout layout_for(const LayerProblem& problem, const Config& config, PackingWish wish) {
  PackedLayout layout{static_cast<int>(problem.inputs),
                      static_cast<int>(problem.width - problem.psqt),
                      static_cast<int>(problem.psqt),
                      table_type(problem, config),
                      wish.plane_columns,
                      wish.stripe};
  if (layout.plane_columns == 0) layout.plane_columns = layout.place(layout.l1 - 1) + 1;
  layout.plane_columns = static_cast<int>(round_up(layout.plane_columns, 128 / element::bytes(layout.type)));
  return layout;
}

Step marking_step(const LayerProblem& problem) {
  constexpr int rows = 128;
  const std::int64_t bytes = ceil_div(problem.inputs, 32) * 4;
  const bool in_shared = bytes <= 48 << 10;
  return {layer_kernel(problem, "mark_rows", marks_header, 1024, {{"rows", rows}, {"in_shared", in_shared}}),
          {0, 1, rows},
          in_shared ? bytes : 0};
}

bool catches_up(const Args& args) {
  return args_as<ComposedTransformerArgs>(args).deferred.table_count > 0;
}

/// These take the place of `pack_rows`, which is the plan's first step, in a launch with deferred rows.
void add_catching_up(const LayerTarget& target, Plan& plan) {
  constexpr const char* header = "kernels/nnue/composed_transformer/catching_up.cuh";
  constexpr int replaying_threads = 128, waves = 8;
  const LayerProblem& problem = target.problem;
  const Condition needed{catches_up, "with deferred rows"};
  Kernel replay = layer_kernel(problem, "replay_and_pack", header, replaying_threads,
                               {{"vector", problem.widest_vector()}, {"streams", 0}});
  replay.resident_blocks = 8;
  plan.steps.front().needed = {[](const Args& args) { return !catches_up(args); }, "without deferred rows"};
  plan.steps.insert(
      plan.steps.begin() + 1,
      {{.kernel = layer_kernel(problem, "list_marked_rows", header, replaying_threads),
        .blocks = {ceil_div(problem.inputs, replaying_threads)},
        .needed = needed},
       {.kernel = replay,
        .blocks = {std::min(std::int64_t{target.device.processors} * replay.resident_blocks * waves,
                            ceil_div(problem.inputs * problem.width, replaying_threads))},
        .needed = needed}});
  plan.reserve_staging(ARGS_FIELD(ComposedTransformerArgs, deferred.jobs), {problem.inputs * 8});
  plan.reserve_staging(ARGS_FIELD(ComposedTransformerArgs, deferred.job_count), {2 * sizeof(unsigned)});
}

void pack(const LayerTarget& target, const Config& config, PackingWish wish, Plan& plan) {
  const LayerProblem& problem = target.problem;
  if (target.device.kind == DeviceKind::cpu) return pack_on_host(problem, plan);
  const PackedLayout layout = layout_for(problem, config, wish);
  plan.reserve_staging(ARGS_FIELD(LayerArgs, staged), {layout.bytes()});

  const double touched = std::min(gathered_bytes(problem), table_bytes(problem) / 2);
  plan.steps.insert(plan.steps.begin(), {layer_kernel(problem, "pack_rows", packing_header, threads),
                                         {ceil_div(problem.inputs, threads / 32)},
                                         0,
                                         {.memory = touched * (4 + element::bytes(layout.type)) / 4}});
  if (problem.touched_rows) add_catching_up(target, plan);
  if (layout.type == element::int16) {
    const int format = saved_format_of(problem, config);
    plan.steps.push_back(
        {layer_kernel(problem, "repair_positions", "kernels/nnue/composed_transformer/repair.cuh", threads,
                      {{"format", format}}),
         {std::int64_t{4} * target.device.processors}});
  }
  for (Step& step : plan.steps) {
    set_constant(step.kernel, "table_type", layout.type);
    set_constant(step.kernel, "plane_columns", layout.plane_columns);
    set_constant(step.kernel, "packed_stripe", layout.stripe);
  }
  // The bias lies in the same place in every layout, so all share these kernels.
  const std::int64_t words = ceil_div(problem.inputs, 32);
  plan.reserve(ARGS_FIELD(ComposedTransformerArgs, marks), {words * 4});
  plan.steps.insert(plan.steps.begin(),
                    {{layer_kernel(problem, "begin_packing", packing_header, threads, {{"has_counters", 0}}),
                      {ceil_div(std::max(8 * words, problem.width), threads)}},
                     marking_step(problem)});
}

Step folding_step(const LayerProblem& problem) {
  std::int64_t virtual_rows = 0, folded_rows = 0;
  for (const TablePart& part : problem.parts) {
    virtual_rows += part.virtual_rows;
    folded_rows += part.virtual_rows > 0 ? part.rows : 0;
  }
  const std::int64_t floats_per_block = std::int64_t{threads} * problem.widest_vector();
  return {.kernel = layer_kernel(problem, "fold_virtual_rows",
                                 "kernels/nnue/composed_transformer/folding.cuh", threads,
                                 {{"has_flags", problem.touched_rows},
                                  {"measures", problem.touched_rows && !problem.deterministic}}),
          .blocks = {std::max<std::int64_t>(1, ceil_div(virtual_rows * problem.width, floats_per_block))},
          .traffic = {.memory = 4 * static_cast<double>(folded_rows * problem.width)},
          .host = [=](const Args& args, std::int64_t block) {
            fold_on_host(problem, args_as<ComposedTransformerArgs>(args), block, floats_per_block);
          }};
}

/// These follow the scatter, since its clearing reads the last batch's flags.
std::vector<Step> flagging_steps(const LayerProblem& problem) {
  const Constants measures{{"measures", !problem.deterministic}};
  std::vector<Step> steps{
      {layer_kernel(problem, "clear_marks", marks_header, threads, measures),
       {ceil_div(problem.inputs, std::int64_t{32} * threads)}},
      marking_step(problem),
      {layer_kernel(problem, "write_flags", marks_header, threads), {ceil_div(problem.inputs, threads)}}};
  // The CPU does it all in one task.
  for (Step& step : steps) step.host = [](const Args&, std::int64_t) {};
  steps.back().host = [=](const Args& args, std::int64_t block) {
    if (block == 0)
      flag_on_host(problem, args, elements<bool>(args_as<ComposedTransformerArgs>(args).touched_rows));
  };
  if (problem.deterministic) return steps;
  // A plan that has no norm as a by-product pays for it here, where the tuner sees the cost.
  steps.push_back({.kernel = layer_kernel(problem, "measure_rows", marks_header, threads, measures),
                   .blocks = {ceil_div(problem.inputs, threads / 32)},
                   .traffic = {.memory = std::min(gathered_bytes(problem), table_bytes(problem) / 2)},
                   .needed = {[](const Args& args) {
                                return args_as<ComposedTransformerArgs>(args).gradient_squares.data !=
                                       nullptr;
                              },
                              "for a caller that takes the sums of squares"},
                   .host = steps.front().host});
  return steps;
}

}  // namespace

Stages with_composed_table(Stages stages, const LayerProblem& problem) {
  stages.pack = pack;
  stages.packed_on_host = packed_on_host;
  if (problem.touched_rows) {
    stages.flagging = flagging_steps(problem);
    stages.backward_staging.push_back(
        {ARGS_FIELD(ComposedTransformerArgs, marks), {ceil_div(problem.inputs, 32) * 4}});
    stages.backward_staging.push_back(
        {ARGS_FIELD(LayerArgs, squares), {std::int64_t{square_slots} * max_tables * 4}});
  }
  stages.after_backward.push_back(folding_step(problem));
  return stages;
}

}  // namespace sparsesmith
