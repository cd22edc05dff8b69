#include "kernels/embedding/embedding_linear/linear_plan.hpp"

#include <algorithm>

namespace sparsesmith {

Space LinearPlan::space(const LookupTarget& target, bool sorts) {
  Space space;
  space.numbers("threads", {128, 256, 512}, Level::fine).numbers("in_flight", {2, 4, 8});
  if (sorts) add_sort_choices(space, target.problem.direction == Direction::backward);
  return space;
}

Config LinearPlan::guess(std::string_view family, const LookupProblem& problem) {
  return with_sort_guess(Config(family).set("threads", 256).set("in_flight", 4), problem);
}

LinearPlan::LinearPlan(const LookupTarget& target, const Config& config, bool distinct)
    : target_(target),
      problem_(target.problem),
      config_(config),
      parts_(std::clamp<std::int64_t>(problem_.most_rows() / 64, 1, 128)) {
  const std::int64_t outputs = problem_.outputs;
  // cuBLAS splits the long sums of the layer's gradient, with a float32 result for each part.
  workspace_bytes_ = std::max(4 * parts_ * outputs,
                              std::clamp<std::int64_t>(64 * outputs * problem_.width, 1 << 20, 32 << 20));
  plan.reserve_staging(ARGS_FIELD(EmbeddingLinearArgs, gemm_workspace), {workspace_bytes_});
  const auto reserve_rows = [&](Field<Scratch> region, std::int64_t columns) {
    const std::int64_t bytes = columns * problem_.element_bytes();
    plan.reserve_staging(region, distinct && problem_.inputs < problem_.most_rows()
                                     ? Extent{problem_.inputs * bytes}
                                     : Extent{0, bytes});
  };
  reserve_rows(table_side, problem_.width);
  if (distinct) reserve_rows(output_side, outputs);
}

LookupTarget LinearPlan::at_output_width() const {
  LookupTarget wide = target_;
  wide.problem.width = problem_.outputs;
  return wide;
}

Config LinearPlan::config_for(const LookupProblem& problem) const {
  Config full = row_guess(config_.family(), problem);
  for (const auto& [name, value] : config_.values()) full.set(name, value);
  return full.set("in_flight", std::min(full.number("in_flight"), full.number("lanes")));
}

void LinearPlan::add_gemm(Operand left, Operand right, Operand result, std::optional<Field<Tensor>> bias) {
  plan.steps.back().gemms.push_back({left, right, result, bias, problem_.dtype, problem_.tf32,
                                     problem_.alignment, ARGS_FIELD(EmbeddingLinearArgs, gemm_workspace),
                                     workspace_bytes_, problem_.most_rows()});
}

void LinearPlan::project(MatrixField result) {
  const std::int64_t width = problem_.width, outputs = problem_.outputs;
  add_gemm({table_side, 0, width}, {ARGS_FIELD(EmbeddingLinearArgs, dense_weight), outputs, width, true},
           {result, 0, outputs},
           problem_.bias ? std::optional<Field<Tensor>>(ARGS_FIELD(LookupArgs, bias)) : std::nullopt);
}

void LinearPlan::differentiate(MatrixField gradient, MatrixField result) {
  const std::int64_t width = problem_.width, outputs = problem_.outputs;
  add_gemm({gradient, 0, outputs, true}, {table_side, 0, width},
           {ARGS_FIELD(EmbeddingLinearArgs, grad_dense_weight), outputs, width});
  if (problem_.gradient != TableGradient::none)
    add_gemm({gradient, 0, outputs}, {ARGS_FIELD(EmbeddingLinearArgs, dense_weight), outputs, width},
             {result, 0, width});
}

void LinearPlan::add_bias_gradient() {
  if (!problem_.bias) return;
  constexpr const char* header = "kernels/embedding/embedding_linear/bias_gradient.cuh";
  constexpr int threads = 256;
  const LookupProblem wide = at_output_width().problem;
  const std::int64_t vector = wide.alignment / wide.element_bytes();
  plan.steps.push_back({embedding_kernel(wide, "sum_columns", header, threads, {{"parts", parts_}}),
                        {parts_ * ceil_div(wide.width, 32 * vector)},
                        threads * vector * 4});
  plan.steps.push_back({embedding_kernel(wide, "finish_column_sums", header, threads, {{"parts", parts_}}),
                        {ceil_div(wide.width, threads / 32)}});
}

Plan LinearPlan::finish() {
  // The cost model knows nothing of the GEMMs, so it is given nothing to judge by.
  for (Step& step : plan.steps) step.traffic = {};
  return std::move(plan);
}

}  // namespace sparsesmith
