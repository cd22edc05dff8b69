// The update on the CPU. A task takes one piece.
#include <numeric>

#include "kernels/common/planning.hpp"
#include "kernels/update/update/host_step.hpp"
#include "kernels/update/update/scalars.h"

namespace sparsesmith {
namespace {

using UpdateTarget = TargetOf<UpdateProblem>;

HostSpan piece_at(const UpdateArgs& args, std::int64_t number) {
  const UpdatedTensor& tensor = args.tensors[args.owner_of(static_cast<int>(number))];
  const std::int64_t start = (number - tensor.first_piece) * piece_elements;
  return {tensor, start, std::min<std::int64_t>(tensor.count - start, piece_elements)};
}

void sum_squares(const Args& given, std::int64_t number) {
  const auto& args = args_as<UpdateArgs>(given);
  const HostSpan piece = piece_at(args, number);
  const float* gradient = piece.in(piece.tensor.gradient);
  double squares = 0;
#pragma omp simd reduction(+ : squares)
  for (std::int64_t i = 0; i < piece.count; ++i) squares += double{gradient[i]} * gradient[i];
  elements<float>(args.piece_squares)[number] = static_cast<float>(squares);
}

void settle_scalars(const UpdateProblem& problem, const UpdateArgs& args) {
  UpdateTotals totals{};
  if (problem.measures() ? args.adds_to_totals != 0 : problem.needs_totals())
    totals = *elements<UpdateTotals>(args.totals);
  for (int t = 0; problem.measures() && t < args.tensor_count; ++t) {
    const float* squares = elements<float>(args.piece_squares);
    const float known = args.known_squares_of(args.tensors[t]);
    const double sum = !(known < 0) ? known
                                    : std::accumulate(squares + args.tensors[t].first_piece,
                                                      squares + args.end_piece(t), 0.0);
    totals = combined(totals, measured(args, t, static_cast<float>(sum), problem.stable_decay));
    *elements<UpdateTotals>(args.totals) = totals;
  }
  const UpdateKind kind{static_cast<int>(problem.rule), problem.clip, problem.stable_decay,
                        problem.lookahead};
  for (int t = 0; problem.applies() && t < args.tensor_count; ++t)
    elements<rule::Coefficients>(args.coefficients)[t] = advanced(args, args.tensors[t], totals, kind);
}

class CpuPieces : public FamilyOf<UpdateProblem> {
 public:
  bool supports(const UpdateTarget& target) const override { return target.device.kind == DeviceKind::cpu; }
  int priority(const UpdateTarget&) const override { return 10; }

  Config guess(const UpdateTarget& target) const override {
    return Config("cpu_pieces").set("threads", static_cast<int>(target.problem.bucket / 64));
  }

  Space space(const UpdateTarget& target) const override {
    return Space().numbers("threads", host_thread_counts(target.device));
  }

  Plan plan(const UpdateTarget& target, const Config& config) const override {
    const UpdateProblem& problem = target.problem;
    const Kernel kernel =
        make_kernel(problem, "cpu_pieces", "kernels/update/update/scalars.h", config.number("threads"));
    Plan plan;
    plan.reserve(ARGS_FIELD(UpdateArgs, piece_squares), {.each = sizeof(float)});
    plan.reserve(ARGS_FIELD(UpdateArgs, coefficients),
                 {.fixed = tensors_per_launch * sizeof(rule::Coefficients)});
    if (problem.measures())
      plan.steps.push_back({.kernel = kernel, .blocks = {.each = 1}, .host = sum_squares});
    plan.steps.push_back({.kernel = kernel,
                          .blocks = {.each = 1, .group = largest_batch},
                          .host = [problem](const Args& args, std::int64_t) {
                            settle_scalars(problem, args_as<UpdateArgs>(args));
                          }});
    const auto apply = [step = host_step_for(problem.rule)](const Args& given, std::int64_t number) {
      const auto& args = args_as<UpdateArgs>(given);
      step(piece_at(args, number),
           elements<rule::Coefficients>(args.coefficients)[args.owner_of(static_cast<int>(number))], true);
    };
    if (problem.applies()) plan.steps.push_back({.kernel = kernel, .blocks = {.each = 1}, .host = apply});
    return plan;
  }
};

}  // namespace

DEFINE_FAMILY(CpuPieces, cpu_pieces)

}  // namespace sparsesmith
