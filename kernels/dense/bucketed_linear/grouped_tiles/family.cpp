#include "kernels/common/planning.hpp"
#include "kernels/dense/bucketed_linear/args.h"
#include "kernels/dense/bucketed_linear/problem.hpp"

namespace sparsesmith {
namespace {

using BucketedTarget = TargetOf<BucketedProblem>;

constexpr const char* header = "kernels/dense/bucketed_linear/grouped_tiles/kernel.cuh";

/// The shape of one block's work, as TileProduct takes it. The block takes `span` rows of the batch.
struct Tiling {
  int span, rows, columns, depth, each_rows, splits;

  int threads() const { return rows / each_rows * (columns / 4) * splits; }

  /// It bounds the registers that hold a step's loads, and gives every row of the tile a thread.
  bool is_sound() const {
    return rows >= each_rows && depth >= 4 * splits && threads() >= std::max(32, rows) && threads() <= 512 &&
           (rows + columns) * depth <= 48 * threads();
  }

  /// The operands' padding is counted for whichever way they lie.
  std::int64_t shared_bytes() const {
    const int staged = (rows + columns) * depth + 4 * (std::max(rows, depth) + std::max(columns, depth));
    return 4 * (span + std::max(staged, splits * rows * (columns + 4)));
  }
};

/// The side of a tile that covers `features`, within bounds.
int side_for(std::int64_t features, int low, int high) {
  return std::clamp(covering_power_of_two(features), low, high);
}

Tiling forward_tiling(const BucketedProblem& problem, const Config& config) {
  const int rows = config.number("rows");
  return {rows,
          rows,
          side_for(problem.out_features, 4, 64),
          config.number("depth"),
          config.number("each"),
          config.number("splits")};
}

Tiling input_tiling(const BucketedProblem& problem, const Config& config) {
  const int rows = config.number("input_rows");
  return {rows,
          rows,
          config.number("input_columns"),
          side_for(problem.out_features, 8, 32),
          config.number("input_each"),
          1};
}

Tiling weight_tiling(const BucketedProblem& problem, const Config& config) {
  const int rows = side_for(problem.out_features, 4, 32);
  return {config.number("chunk"), rows, config.number("columns"), 32, std::min(rows, config.number("each")),
          config.number("splits")};
}

Kernel layer_kernel(const BucketedProblem& problem, const char* name, int threads, const Constants& more) {
  return make_kernel(problem, name, header, threads,
                     Constants{{"in_features", problem.in_features},
                               {"out_features", problem.out_features},
                               {"buckets", problem.buckets},
                               {"vector", problem.widest_vector() == 4 ? 4 : 1}} +
                         more);
}

/// Each bucket, and the bad rows, may end in a span that is not full.
Extent for_each_span(const BucketedProblem& problem, int span, std::int64_t each) {
  return {(problem.buckets + 1) * each, each, span};
}

/// The product's result has so many tiles for each span.
Step product_step(const BucketedProblem& problem, const char* name, const Tiling& tiling,
                  std::int64_t tiles) {
  const auto rows = static_cast<double>(problem.bucket), in = static_cast<double>(problem.in_features),
             out = static_cast<double>(problem.out_features);
  return {.kernel = layer_kernel(problem, name, tiling.threads(),
                                 {{"span", tiling.span},
                                  {"tile_rows", tiling.rows},
                                  {"tile_columns", tiling.columns},
                                  {"depth", tiling.depth},
                                  {"each_rows", tiling.each_rows},
                                  {"splits", tiling.splits}}),
          .blocks = for_each_span(problem, tiling.span, tiles),
          .shared_bytes = tiling.shared_bytes(),
          .traffic = {.memory = rows * (in + out) * problem.element_bytes(),
                      .on_chip = rows * in * out * (1 + 4.0 / tiling.each_rows) / 2,
                      .registers = 16 * tiling.each_rows}};
}

void add_backward_steps(Plan& plan, const BucketedProblem& problem, const Config& config) {
  const std::int64_t in = problem.in_features, out = problem.out_features,
                     vectors = out * (ceil_div(in, 4) + 1);
  const Tiling weights = weight_tiling(problem, config), inputs = input_tiling(problem, config);
  plan.reserve(ARGS_FIELD(BucketedArgs, partials), for_each_span(problem, weights.span, 16 * vectors));
  plan.steps.push_back(product_step(problem, "bucketed_weight_partials", weights,
                                    ceil_div(in, weights.columns) * ceil_div(out, weights.rows)));
  constexpr int threads = 128;
  plan.steps.push_back(
      {.kernel = layer_kernel(problem, "bucketed_weight_gradient", threads, {{"span", weights.span}}),
       .blocks = {ceil_div(problem.buckets * vectors, threads)},
       .traffic = {.l2 = static_cast<double>(plan.scratch.back().bytes.at(problem.bucket))}});
  // The input's gradient is written last, so that the layer before this one finds most of it in L2.
  plan.steps.push_back(
      product_step(problem, "bucketed_input_gradient", inputs, ceil_div(in, inputs.columns)));
}

/// Shares the terms among as many threads as give a block up to `threads`.
Config with_threads(Config& config, int threads, const std::function<Tiling()>& tiling) {
  config.set("splits", 1);
  return config.set("splits", std::clamp(threads / tiling().threads(), 1, 8));
}

class GroupedTiles : public FamilyOf<BucketedProblem> {
 public:
  bool supports(const BucketedTarget& target) const override {
    return target.device.kind == DeviceKind::cuda;
  }
  int priority(const BucketedTarget&) const override { return 10; }

  Config guess(const BucketedTarget& target) const override {
    const BucketedProblem& problem = target.problem;
    const std::int64_t in = problem.in_features, out = problem.out_features;
    const bool is_large = in >= 256 && out > 16;
    Config config("grouped_tiles");
    config.set("each", is_large ? 8 : 4);
    if (problem.direction == Direction::forward) {
      config.set("rows", 64).set("depth", is_large ? 64 : 32);
      return with_threads(config, 256, [&] { return forward_tiling(problem, config); });
    }
    // A chunk is as long as leaves a few blocks for each multiprocessor.
    const std::int64_t blocks = problem.bucket * ceil_div(in, 128) * ceil_div(out, 32),
                       chunk = std::clamp<std::int64_t>(blocks / (3 * target.device.processors), 64, 2048);
    config.set("chunk", static_cast<int>(chunk))
        .set("columns", side_for(in, 32, 128))
        .set("input_rows", 64)
        .set("input_columns", side_for(in, 32, 64))
        .set("input_each", is_large ? 8 : 4);
    return with_threads(config, 128, [&] { return weight_tiling(problem, config); });
  }

  Space space(const BucketedTarget& target) const override {
    const BucketedProblem problem = target.problem;
    Space space;
    space.numbers("each", {4, 8}).numbers("splits", powers_of_two(1, 8));
    if (problem.direction == Direction::forward) {
      space.numbers("rows", powers_of_two(32, 128)).numbers("depth", powers_of_two(16, 64));
      space.restriction = [=](const Config& config) { return forward_tiling(problem, config).is_sound(); };
      return space;
    }
    const std::vector<int> columns = powers_of_two(32, side_for(problem.in_features, 32, 128));
    space.numbers("chunk", powers_of_two(64, 2048))
        .numbers("columns", columns)
        .numbers("input_rows", powers_of_two(32, 128), Level::fine)
        .numbers("input_columns", columns, Level::fine)
        .numbers("input_each", {4, 8}, Level::fine);
    space.restriction = [=](const Config& config) {
      return weight_tiling(problem, config).is_sound() && input_tiling(problem, config).is_sound();
    };
    return space;
  }

  Plan plan(const BucketedTarget& target, const Config& config) const override {
    const BucketedProblem& problem = target.problem;
    Plan plan;
    plan.reserve(ARGS_FIELD(BucketedArgs, order), {.each = 4});
    plan.reserve(ARGS_FIELD(BucketedArgs, starts), {4 * (problem.buckets + 2)});
    plan.steps.push_back(
        {.kernel = make_kernel(problem, "group_rows", header,
                               static_cast<int>(std::clamp<std::int64_t>(problem.bucket / 8, 64, 1024)),
                               {{"buckets", problem.buckets}, {"index_bytes", problem.index_bytes()}}),
         .blocks = {problem.buckets + 1},
         .shared_bytes = 256});
    if (problem.direction == Direction::backward) {
      add_backward_steps(plan, problem, config);
      return plan;
    }
    const Tiling tiling = forward_tiling(problem, config);
    plan.steps.push_back(
        product_step(problem, "bucketed_forward", tiling, ceil_div(problem.out_features, tiling.columns)));
    return plan;
  }
};

}  // namespace

DEFINE_FAMILY(GroupedTiles, grouped_tiles)

}  // namespace sparsesmith
