#include <cmath>

#include "kernels/nnue/composed_transformer/operation.hpp"
#include "kernels/nnue/double_transformer/state.h"
#include "kernels/nnue/forward_plan.hpp"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/nnue/composed_transformer/tensor_gather/kernel.cuh";
constexpr int sample_rows = 2048, slice_columns = 64, row_bytes = 2 * slice_columns;

std::int64_t slices_of(const LayerProblem& problem) {
  return (problem.width - problem.psqt) / slice_columns;
}

class TensorGather final : public LayerFamily {
 public:
  std::string_view name() const override { return "tensor_gather"; }
  bool serves(const Operation& operation) const override {
    return &operation == &composed_transformer_operation();
  }
  int priority(const LayerTarget&) const override { return 4; }

  bool supports(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    return is_gpu_pass(target, Direction::forward) && target.device.architecture >= 80 &&
           problem.max_active > 0 && narrowest_table(problem).is("table", "int16") &&
           problem.widest_vector() == 4 && (problem.width - problem.psqt) % slice_columns == 0;
  }

  Space space(const LayerTarget& target) const override {
    Space space;
    space.choices("saves", {"factors"}).choices("table", {"int16"}).choices("planes", {"slices"});
    space.numbers("hot", hot_counts(target.problem, {64, 128, 256, 512, 768, 1024}))
        .numbers("runs", {1, 2})
        .numbers("rows", {256, 512, 768, 1024, 1536, 2048, 4096})
        .numbers("threads", {256, 384, 512, 768, 1024}, Level::fine)
        .numbers("in_flight", {1, 2, 4}, Level::fine);
    return space;
  }

  Config guess(const LayerTarget&) const override {
    return Config(std::string(name()))
        .set("hot", 512)
        .set("runs", 1)
        .set("rows", 1024)
        .set("threads", 512)
        .set("in_flight", 2);
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    const LayerProblem& problem = target.problem;
    const int hot = config.number("hot");
    const double bytes = gathered_bytes(problem) / 2,
                 cold = std::min(1.0, 0.45 * std::pow(hot / 512.0, -0.45));
    Plan plan;
    plan.steps.push_back(
        {layer_kernel(problem, "encode_hits", header, 256, {{"hot", hot}}), {0, 1, 8}, 1024});
    plan.steps.push_back({layer_kernel(problem, "tensor_gather", header, config.number("threads"),
                                       numbers_of(config, {"hot", "runs", "in_flight"}) +
                                           Constants{{"format", transformer::factors_format}}),
                          {0, slices_of(problem), config.number("rows")},
                          std::int64_t{hot} * row_bytes,
                          {.memory = batch_bytes(problem) + std::min(bytes, table_bytes(problem)) / 2,
                           .l2 = bytes * cold,
                           .on_chip = bytes,
                           .registers = 64}});
    plan = with_packing(target, config, {slice_columns, slice_columns / 2}, std::move(plan));

    const std::vector<Step> gathering = std::exchange(plan.steps, {});
    plan.reserve(ARGS_FIELD(LayerArgs, counters), {problem.inputs * 4});
    plan.reserve(ARGS_FIELD(LayerArgs, list_lengths), {0, 4});
    plan.reserve(ARGS_FIELD(LayerArgs, hot_list), {0, std::int64_t{3} * hot, 16});
    plan.reserve(ARGS_FIELD(LayerArgs, entry_keys), {0, round_up(problem.max_active, 8) * 4});
    plan.numbers.emplace_back(ARGS_FIELD(LayerArgs, tile), config.number("rows"));
    plan.steps.push_back({layer_kernel(problem, "reset_counters", "kernels/nnue/hot_rows.cuh", 1024),
                          {ceil_div(problem.inputs, 1024)}});
    add_hot_row_steps(plan, problem, hot, sample_rows);
    plan.steps.insert(plan.steps.end(), gathering.begin(), gathering.end());
    return plan;
  }
};

}  // namespace

const Family& tensor_gather_family() {
  static const TensorGather family;
  return family;
}

}  // namespace sparsesmith
