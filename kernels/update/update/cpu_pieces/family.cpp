// The update on the CPU. A task takes one piece.
#include <numeric>

#include "kernels/common/planning.hpp"
#include "kernels/update/update/problem.hpp"
#include "kernels/update/update/scalars.h"

namespace sparsesmith {
namespace {

using UpdateTarget = TargetOf<UpdateProblem>;

struct HostPiece {
  HostPiece(const UpdateArgs& args, std::int64_t number)
      : owner(args.owner_of(static_cast<int>(number))),
        tensor(args.tensors[owner]),
        start((number - tensor.first_piece) * piece_elements),
        count(std::min<std::int64_t>(tensor.count - start, piece_elements)) {}

  float* in(const Tensor& whole) const {
    return whole.data == nullptr ? nullptr : elements<float>(whole) + start;
  }

  int owner;
  const UpdatedTensor& tensor;
  std::int64_t start, count;
};

void sum_squares(const Args& given, std::int64_t number) {
  const auto& args = args_as<UpdateArgs>(given);
  const HostPiece piece(args, number);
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
    const double sum =
        std::accumulate(squares + args.tensors[t].first_piece, squares + args.end_piece(t), 0.0);
    totals = combined(totals, measured(args, t, static_cast<float>(sum), problem.stable_decay));
    *elements<UpdateTotals>(args.totals) = totals;
  }
  const UpdateKind kind{static_cast<int>(problem.rule), problem.clip, problem.stable_decay,
                        problem.lookahead};
  for (int t = 0; problem.applies() && t < args.tensor_count; ++t)
    elements<rule::Coefficients>(args.coefficients)[t] = advanced(args, t, totals, kind);
}

/// A piece stays in the cache, so each stage is a loop of its own, which the compiler vectorises.
template <int Rule>
void apply_update(const Args& given, std::int64_t number) {
  const auto& args = args_as<UpdateArgs>(given);
  const HostPiece piece(args, number);
  const rule::Coefficients c = elements<rule::Coefficients>(args.coefficients)[piece.owner];
  const UpdatedTensor& t = piece.tensor;
  const std::int64_t count = piece.count;
  float *weight = piece.in(t.weight), *gradient = piece.in(t.gradient), *variance = piece.in(t.variance),
        *moment = piece.in(t.moment), *other = piece.in(t.other_moment), *slow = piece.in(t.slow_weight);
  if (c.swaps_moments != 0) std::swap(moment, other);
  std::array<float, piece_elements> scaled;  // NOLINT(*-member-init): it is written before it is read.
  if (c.clip != 1) {
    const bool keeps_zeros = t.touched_rows.data != nullptr;
    for (std::int64_t i = 0; i < count; ++i) {
      scaled[i] = gradient[i] * c.clip;
      if (!keeps_zeros || gradient[i] != 0) gradient[i] = scaled[i];
    }
    gradient = scaled.data();
  }
  if (moment == nullptr) {
    for (std::int64_t i = 0; i < count; ++i) {
      float unkept = 0;
      weight[i] = rule::moved<rule::sgd>(c, weight[i], gradient[i], unkept, 0, unkept);
    }
  } else {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      weight[i] = rule::moved<Rule>(c, weight[i], gradient[i], moment[i], Rule == rule::ranger ? other[i] : 0,
                                    Rule == rule::sgd ? moment[i] : variance[i]);
    }
  }
  if (c.merges != 0) {
    for (std::int64_t i = 0; i < count; ++i) weight[i] = slow[i] = rule::merged(c, weight[i], slow[i]);
  }
  for (std::int64_t i = 0; i < count; ++i) weight[i] = rule::clamped(c, weight[i]);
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
    constexpr std::array by_rule{apply_update<rule::adamw>, apply_update<rule::sgd>,
                                 apply_update<rule::ranger>};
    if (problem.applies()) {
      plan.steps.push_back({.kernel = kernel,
                            .blocks = {.each = 1},
                            .host = by_rule.at(static_cast<std::size_t>(problem.rule))});
    }
    return plan;
  }
};

}  // namespace

DEFINE_FAMILY(CpuPieces, cpu_pieces)

}  // namespace sparsesmith
