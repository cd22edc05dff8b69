// The optimizers' arithmetic for one element. The host compiler and NVRTC both compile this file.
#pragma once

#include "core/args.h"

namespace sparsesmith {

SPARSESMITH_SHARED double whole_power(double base, long long exponent) {
  double power = 1;
  for (; exponent > 0; exponent /= 2, base *= base) power *= exponent % 2 != 0 ? base : 1;
  return power;
}

SPARSESMITH_SHARED float square_root(float value) {
#ifdef __CUDA_ARCH__
  return sqrtf(value);
#else
  return __builtin_sqrtf(value);
#endif
}

/// The rules spell each sum of products with this, so that the compiler has no choice of what to fuse. Every
/// kernel then gives the same bits, and a row that is updated late equals one that is updated at once.
SPARSESMITH_SHARED float multiply_add(float a, float b, float c) {
#ifdef __CUDA_ARCH__
  return fmaf(a, b, c);
#elif defined(__FP_FAST_FMAF) || defined(__aarch64__)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

namespace rule {

/// They are numbered as UpdateRule is. Ranger is Adam with positive-negative momentum.
enum : int { adamw, sgd, ranger };

/// All that one step does to one tensor, worked out from its group's settings and its step count.
struct alignas(16) Coefficients {
  float clip;   ///< It scales the gradient.
  float decay;  ///< SGD adds this share of the weight to its gradient. The others keep this share of it.
  float moment_keep, moment_gain;
  float variance_keep, variance_gain;
  float step;        ///< The weight moves by this times the moment that was updated...
  float other_step;  ///< ...and, under Ranger, by this times the one that was not.
  float root_scale, eps;
  float alpha;  ///< The share of the fast weight in a lookahead merge.
  float low, high;
  int merges;
  int swaps_moments;  ///< Whether this step updates the second moment buffer instead of the first.
};

/// The GPU's forms are within two units in the last place. The exactly rounded ones call a slow routine for
/// zeros and subnormal numbers, which is what the moments of a table's rare rows hold.
SPARSESMITH_SHARED float over_root(float top, float variance, const Coefficients& c) {
#ifdef __CUDA_ARCH__
  float root, quotient;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(variance));
  asm("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(top), "f"(multiply_add(root, c.root_scale, c.eps)));
  return quotient;
#else
  return top / multiply_add(__builtin_sqrtf(variance), c.root_scale, c.eps);
#endif
}

/// Adding zero makes a zero of either sign the same as one that was never read.
SPARSESMITH_SHARED float clipped(const Coefficients& c, float gradient) {
  return multiply_add(gradient, c.clip, 0);
}

/// `gradient` is already clipped. SGD leaves `variance` alone, and only Ranger reads `other_moment`.
template <int Rule>
SPARSESMITH_SHARED float moved(const Coefficients& c, float weight, float gradient, float& moment,
                               float other_moment, float& variance) {
  if constexpr (Rule == sgd) {
    moment = multiply_add(c.moment_keep, moment,
                          c.decay == 0 ? gradient : multiply_add(c.decay, weight, gradient));
    return multiply_add(c.step, moment, weight);
  }
  moment = multiply_add(c.moment_keep, moment, c.moment_gain * gradient);
  variance = multiply_add(c.variance_keep, variance, c.variance_gain * gradient * gradient);
  const float top =
      Rule == ranger ? multiply_add(c.step, moment, c.other_step * other_moment) : c.step * moment;
  return multiply_add(c.decay, weight, over_root(top, variance, c));
}

SPARSESMITH_SHARED float merged(const Coefficients& c, float weight, float slow_weight) {
  return multiply_add(c.alpha, weight, (1 - c.alpha) * slow_weight);
}

/// A NaN stays one, so that a run that has diverged still shows it.
SPARSESMITH_SHARED float clamped(const Coefficients& c, float weight) {
  return weight < c.low ? c.low : weight > c.high ? c.high : weight;
}

}  // namespace rule
}  // namespace sparsesmith
