// The plain kernels of the update's example. They are written from the rules' definitions, in float64, and
// share no arithmetic with the families.
#pragma once

#include "kernels/common/exact.h"
#include "kernels/update/update/args.h"

namespace sparsesmith {

/// Makes noise into a gradient with rows of zeros and a positive variance, and sums both. An item is a span.
struct ShapingArgs : ItemArgs {
  static constexpr long long span = 512, row_elements = 1032;

  const char* flags;
  float *gradient, *variance;
  double* sums;  ///< For each span, the sum of its squared gradients and then that of its variances.
  long long count;
};

SPARSESMITH_SHARED void work_on(const ShapingArgs& a, long long item) {
  double squares = 0, variances = 0;
  for (long long i = item * ShapingArgs::span; i < (item + 1) * ShapingArgs::span && i < a.count; ++i) {
    if (a.flags[i / ShapingArgs::row_elements] == 0) a.gradient[i] = 0;
    if (a.variance[i] < 0) a.variance[i] = -a.variance[i];
    squares += 1.0 * a.gradient[i] * a.gradient[i];
    variances += a.variance[i];
  }
  a.sums[2 * item] = squares;
  a.sums[2 * item + 1] = variances;
}

/// One step of one tensor. An item is an element.
struct ExactStepArgs : ItemArgs {
  const float *weight, *gradient, *moment, *other, *variance, *slow;
  Expected weight_out, gradient_out, moment_out, other_out, variance_out, slow_out;
  UpdateGroup group;
  double clip, k, beta, rate, variance_correction, decay;
  bool is_sgd, has_moment, merges;
};

SPARSESMITH_SHARED void work_on(const ExactStepArgs& a, long long i) {
  const UpdateGroup& s = a.group;
  const double p = a.weight[i], g = a.clip * a.gradient[i], kept = a.has_moment ? a.beta * a.moment[i] : 0;
  Exact m{kept + g + s.weight_decay * p, size_of(kept) + size_of(g) + size_of(p)};
  Exact w{p - s.lr * m.value, size_of(p) + s.lr * m.magnitude};
  if (!a.is_sgd) {
    m = {kept + (1 - a.beta) * g, size_of(kept) + (1 - a.beta) * size_of(g)};
    const double v = s.beta2 * a.variance[i] + (1 - s.beta2) * g * g,
                 unused = a.k == 0 ? 0 : a.k * a.other[i],
                 size = a.rate / (root_of(v / a.variance_correction) + s.eps);
    a.variance_out.set(i, {v, v});
    w = {p * (1 - a.decay) - size * ((1 + a.k) * m.value - unused),
         size_of(p) + size * ((1 + a.k) * m.magnitude + size_of(unused))};
  }
  if (a.merges) {
    const double slow = (1 - s.lookahead_alpha) * a.slow[i];
    w = {s.lookahead_alpha * w.value + slow, w.magnitude + size_of(slow)};
  }
  a.gradient_out.set(i, {g, size_of(g)});
  a.moment_out.set(i, m);
  if (a.other_out.value != nullptr) a.other_out.set(i, {a.other[i], 0});
  a.slow_out.set(i, w);
  if (s.low < s.high) w.value = w.value < s.low ? s.low : w.value > s.high ? s.high : w.value;
  a.weight_out.set(i, w);
}

}  // namespace sparsesmith
