#include "kernels/dense/bucketed_linear/plan.hpp"

#include "kernels/dense/bucketed_linear/args.h"

namespace sparsesmith {
namespace {

constexpr const char* products_header = "kernels/dense/bucketed_linear/products.cuh";

/// The product's result has so many tiles for each span.
Step product_step(const BucketedProblem& problem, const char* name, const Tiling& tiling, std::int64_t tiles,
                  const Constants& more = {}) {
  const auto rows = static_cast<double>(problem.bucket), in = static_cast<double>(problem.in_features),
             out = static_cast<double>(problem.out_features);
  const Constants constants{{"has_tensor_cores", tiling.has_tensor_cores},
                            {"span", tiling.span},
                            {"tile_rows", tiling.rows},
                            {"tile_columns", tiling.columns},
                            {"depth", tiling.depth},
                            {"each_rows", tiling.each_rows},
                            {"splits", tiling.splits}};
  const double read_for_each = tiling.has_tensor_cores ? 0.15 : (1 + 4.0 / tiling.each_rows) / 2;
  return {.kernel = bucketed_kernel(problem, name, products_header, tiling.threads(), constants + more),
          .blocks = for_each_span(problem, tiling.span, tiles),
          .shared_bytes = tiling.shared_bytes(),
          .traffic = {.memory = rows * (in + out) * problem.element_bytes(),
                      .on_chip = rows * in * out * read_for_each,
                      .registers = tiling.has_tensor_cores ? 96 : 16 * tiling.each_rows}};
}

Plan grouping_plan(const BucketedProblem& problem) {
  Plan plan{{grouping_step(problem, usual_grouping_threads(problem))}};
  plan.reserve(ARGS_FIELD(BucketedArgs, own_groups), {4 * (problem.buckets + 2), 4});
  plan.steps[0].needed = {[](const Args& args) { return args_as<BucketedArgs>(args).groups.data == nullptr; },
                          "without the caller's groups"};
  return plan;
}

}  // namespace

bool Tiling::is_sound() const {
  const bool is_whole = has_tensor_cores ? columns >= 16 * splits && columns <= 64 * splits
                                         : rows >= each_rows && depth >= 4 * splits;
  return is_whole && threads() >= std::max(32, rows) && threads() <= 512 &&
         (rows + columns) * depth <= (has_tensor_cores ? 96 : 48) * threads();
}

/// The operands' padding is counted for whichever way they lie.
std::int64_t Tiling::shared_bytes() const {
  const int staged = (rows + columns) * depth * (has_tensor_cores ? 2 : 4) +
                     16 * (std::max(rows, depth) + std::max(columns, depth));
  return 4 * span + std::max(staged, 4 * (has_tensor_cores ? 1 : splits) * rows * (columns + 4));
}

int side_for(std::int64_t features, int low, int high) {
  return std::clamp(covering_power_of_two(features), low, high);
}

int usual_chunk(const BucketedTarget& target) {
  const BucketedProblem& problem = target.problem;
  const std::int64_t blocks =
      problem.bucket * ceil_div(problem.in_features, 128) * ceil_div(problem.out_features, 32);
  return static_cast<int>(std::clamp<std::int64_t>(blocks / (3 * target.device.processors), 64, 2048));
}

Plan bucketed_forward_plan(const BucketedProblem& problem, const Tiling& tiling) {
  Plan plan = grouping_plan(problem);
  plan.steps.push_back(
      product_step(problem, "bucketed_forward", tiling, ceil_div(problem.out_features, tiling.columns)));
  return plan;
}

Extent for_each_span(const BucketedProblem& problem, int span, std::int64_t each) {
  return {(problem.buckets + 1) * each, each, span};
}

Kernel bucketed_kernel(const BucketedProblem& problem, const char* name, const char* header, int threads,
                       const Constants& more) {
  return make_kernel(problem, name, header, threads,
                     Constants{{"in_features", problem.in_features},
                               {"out_features", problem.out_features},
                               {"buckets", problem.buckets},
                               {"activation", static_cast<int>(problem.activation)},
                               {"vector", problem.widest_vector() == 4 ? 4 : 1}} +
                         more);
}

Plan plan_with_partials(const BucketedProblem& problem, int chunk, const Step& partials,
                        const std::optional<Tiling>& inputs) {
  const std::int64_t in = problem.in_features, vectors = problem.out_features * (ceil_div(in, 4) + 1);
  Plan plan = grouping_plan(problem);
  const Extent bytes = for_each_span(problem, chunk, 16 * vectors);
  plan.reserve(ARGS_FIELD(BucketedArgs, partials), bytes);
  plan.steps.push_back(partials);
  // The input's gradient is written last, so that the layer before this one finds most of it in L2.
  Step& last =
      plan.steps.emplace_back(inputs ? product_step(problem, "bucketed_gradients", *inputs,
                                                    ceil_div(in, inputs->columns), {{"chunk", chunk}})
                                     : Step{bucketed_kernel(problem, "write_weight_gradient", products_header,
                                                            128, {{"chunk", chunk}})});
  last.blocks.fixed += ceil_div(problem.buckets * vectors, last.kernel.threads);
  last.traffic.l2 = static_cast<double>(bytes.at(problem.bucket));
  return plan;
}

Plan bucketed_backward_plan(const BucketedProblem& problem, const Tiling& weights, const Tiling& inputs) {
  const std::int64_t tiles =
      ceil_div(problem.in_features, weights.columns) * ceil_div(problem.out_features, weights.rows);
  return plan_with_partials(problem, weights.span,
                            product_step(problem, "bucketed_weight_partials", weights, tiles), inputs);
}

}  // namespace sparsesmith
