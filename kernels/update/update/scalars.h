// A step's work on scalars, for the host and the GPU: from settings, step counts and sums to coefficients.
#pragma once

#include "core/elements.h"
#include "kernels/common/rules.h"
#include "kernels/update/update/args.h"

namespace sparsesmith {

/// The divisor that takes the bias of its first steps out of a moving average.
SPARSESMITH_SHARED float bias_correction(const UpdateGroup& group, double beta, long long steps) {
  return group.without_bias_correction != 0 ? 1 : static_cast<float>(1 - whole_power(beta, steps));
}

/// Records the sum of one tensor's squared gradients, and gives the tensor's part of the totals. Once the
/// gradients are clipped by c, the corrected variances will add up to kept_variance + c^2 * added_variance.
/// Stable weight decay therefore needs no pass over the variances.
SPARSESMITH_SHARED UpdateTotals measured(const UpdateArgs& args, int index, float squares,
                                         bool stable_decay) {
  const UpdatedTensor& tensor = args.tensors[index];
  UpdateProgress& progress = *elements<UpdateProgress>(tensor.progress);
  progress.gradient_squares = squares;
  // Clipping may change the gradient, so a sum from the caller serves only once.
  if (tensor.known_place != 0) elements<float>(args.known_squares)[tensor.known_place - 1] = -1;
  if (!stable_decay) return {0, squares, 0, 0, 0};
  const UpdateGroup& group = elements<const UpdateGroup>(args.groups)[tensor.group];
  const float correction = bias_correction(group, group.beta2, progress.step + 1);
  return {0, squares, static_cast<float>(group.beta2) * progress.variance_sum / correction,
          static_cast<float>(1 - group.beta2) * squares / correction, static_cast<float>(tensor.count)};
}

SPARSESMITH_SHARED UpdateTotals combined(const UpdateTotals& a, const UpdateTotals& b) {
  const float squares = a.gradient_squares + b.gradient_squares;
  return {square_root(squares), squares, a.kept_variance + b.kept_variance,
          a.added_variance + b.added_variance, a.elements + b.elements};
}

/// The options of an update, as its scalar work needs them.
struct UpdateKind {
  int rule;
  bool clip, stable_decay, lookahead;
};

SPARSESMITH_SHARED void set_moment_coefficients(rule::Coefficients& c, const UpdateGroup& group, int kind,
                                                long long step) {
  const auto lr = static_cast<float>(group.lr);
  const double beta = kind == rule::ranger ? group.beta1 * group.beta1 : group.beta1;
  c.moment_keep = static_cast<float>(beta);
  c.moment_gain = static_cast<float>(1 - beta);
  // Each of Ranger's two moments is updated at every other step.
  const long long updates = kind == rule::ranger ? (step + 1) / 2 : step;
  c.step = kind == rule::sgd ? -lr : -lr / bias_correction(group, beta, updates);
  if (kind != rule::ranger) return;
  const auto k = static_cast<float>(group.pnm_momentum);
  const float unit = c.step / square_root(multiply_add(1 + k, 1 + k, k * k));
  c.step = (1 + k) * unit;
  c.other_step = -k * unit;
  c.swaps_moments = step % 2 == 0;
}

/// Counts one step of one tensor, and gives that step's coefficients. `args` has the groups and the limit.
template <class Settings>
SPARSESMITH_SHARED rule::Coefficients advanced(const Settings& args, const UpdatedTensor& tensor,
                                               const UpdateTotals& totals, UpdateKind kind) {
  const UpdateGroup& group = elements<const UpdateGroup>(args.groups)[tensor.group];
  UpdateProgress& progress = *elements<UpdateProgress>(tensor.progress);
  const long long step = ++progress.step;

  rule::Coefficients c{};
  const float ratio =
      kind.clip ? static_cast<float>(*elements<const double>(args.max_grad_norm)) / (totals.norm + 1e-6F) : 1;
  c.clip = ratio > 1 ? 1 : ratio;  // A NaN norm gives NaN gradients, as in PyTorch.
  set_moment_coefficients(c, group, kind.rule, step);
  c.variance_keep = static_cast<float>(group.beta2);
  c.variance_gain = static_cast<float>(1 - group.beta2);
  c.root_scale = 1 / square_root(bias_correction(group, group.beta2, step));
  c.eps = static_cast<float>(group.eps);

  auto decay = static_cast<float>(group.lr * group.weight_decay);
  if (kind.stable_decay) {
    const float square = c.clip * c.clip;
    progress.variance_sum = multiply_add(c.variance_keep, progress.variance_sum,
                                         c.variance_gain * square * progress.gradient_squares);
    const float root =
        square_root(multiply_add(square, totals.added_variance, totals.kept_variance) / totals.elements);
    if (decay != 0) decay /= root < c.eps ? c.eps : root;
  }
  c.decay = kind.rule == rule::sgd ? static_cast<float>(group.weight_decay) : 1 - decay;

  const auto period = static_cast<long long>(group.lookahead_period);
  c.merges =
      kind.lookahead && period > 0 && (step + static_cast<long long>(group.lookahead_phase)) % period == 0;
  c.alpha = static_cast<float>(group.lookahead_alpha);
  const float infinity = element::from_bits(0x7f800000U);
  c.low = group.low < group.high ? static_cast<float>(group.low) : -infinity;
  c.high = group.low < group.high ? static_cast<float>(group.high) : infinity;
  return c;
}

}  // namespace sparsesmith
