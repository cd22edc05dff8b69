// The plain kernels of the example of deferred rows. They replay a history in float64, and share no
// arithmetic with the families.
#pragma once

#include "kernels/common/exact.h"
#include "kernels/common/rules.h"
#include "kernels/update/deferred_rows/args.h"

namespace sparsesmith {

/// Makes noise into a gradient with rows of zeros, and a positive variance. An item is an element.
struct ShapeRowsArgs : ItemArgs {
  const char* flags;
  float *gradient, *variance;
  long long width;
};

SPARSESMITH_SHARED void work_on(const ShapeRowsArgs& a, long long i) {
  if (a.flags[i / a.width] == 0) a.gradient[i] = 0;
  a.variance[i] = static_cast<float>(size_of(a.variance[i]) + 0.125);
}

/// An item is an element. Its row takes the last `steps[row]` steps up to `now`.
struct ExactReplayArgs : ItemArgs {
  const float *weight, *gradient, *moments[2], *variance, *slow;
  Expected weight_out, moments_out[2], variance_out, slow_out;
  const rule::Coefficients* history;
  const unsigned* steps;
  long long width;
  unsigned now;
  bool is_sgd, has_gradient;
};

SPARSESMITH_SHARED void work_on(const ExactReplayArgs& a, long long i) {
  const auto exactly = [](double value) { return Exact{value, 0}; };
  // Each step rounds anew, so a result's magnitude is the sum of those of all its steps.
  const auto mixed = [](double p, Exact x, double q, Exact y) {
    return Exact{p * x.value + q * y.value, size_of(p) * (size_of(x.value) + x.magnitude) +
                                                size_of(q) * (size_of(y.value) + y.magnitude)};
  };
  Exact w = exactly(a.weight[i]), m = exactly(a.moments[0][i]), n = exactly(a.moments[1][i]),
        v = exactly(a.variance[i]), slow = exactly(a.slow[i]);
  for (unsigned left = a.steps[i / a.width]; left > 0; --left) {
    const rule::Coefficients& c = a.history[(a.now + 1 - left) % history_steps];
    const double g = left == 1 && a.has_gradient ? a.gradient[i] : 0;
    const Exact old = c.swaps_moments != 0 ? n : m, other = c.swaps_moments != 0 ? m : n;
    const Exact moment = a.is_sgd ? mixed(c.moment_keep, old, 1, mixed(1, exactly(g), c.decay, w))
                                  : mixed(c.moment_keep, old, c.moment_gain, exactly(g));
    if (a.is_sgd) {
      w = mixed(1, w, c.step, moment);
    } else {
      v = mixed(c.variance_keep, v, c.variance_gain, exactly(g * g));
      w = mixed(c.decay, w, 1 / (root_of(v.value) * c.root_scale + c.eps),
                mixed(c.step, moment, c.other_step, other));
    }
    (c.swaps_moments != 0 ? n : m) = moment;
    if (c.merges != 0) w = slow = mixed(c.alpha, w, 1 - 1.0 * c.alpha, slow);
    w.value = w.value < c.low ? c.low : w.value > c.high ? c.high : w.value;
  }
  a.weight_out.set(i, w);
  a.moments_out[0].set(i, m);
  a.moments_out[1].set(i, n);
  a.variance_out.set(i, v);
  a.slow_out.set(i, slow);
}

}  // namespace sparsesmith
