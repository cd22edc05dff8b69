// One step on the CPU, for the dense update and for deferred rows alike.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/common/rules.h"
#include "kernels/update/update/args.h"
#include "kernels/update/update/problem.hpp"

namespace sparsesmith {

/// Up to a piece of one tensor's elements.
struct HostSpan {
  const UpdatedTensor& tensor;
  std::int64_t start, count;

  float* in(const Tensor& whole) const {
    return whole.data == nullptr ? nullptr : elements<float>(whole) + start;
  }
};

/// A span stays in the cache, so each stage is a loop of its own, which the compiler vectorises. Without
/// `has_gradient`, the tensor's gradient is not used and counts as zeros.
template <int Rule>
void step_on_host(const HostSpan& span, const rule::Coefficients c, bool has_gradient) {
  const UpdatedTensor& t = span.tensor;
  const std::int64_t count = span.count;
  float *weight = span.in(t.weight), *variance = span.in(t.variance), *moment = span.in(t.moment),
        *other = span.in(t.other_moment), *slow = span.in(t.slow_weight);
  if (c.swaps_moments != 0) std::swap(moment, other);
  std::array<float, piece_elements> gradient;  // NOLINT(*-member-init): it is written before it is read.
  if (has_gradient) {
    float* given = span.in(t.gradient);
    for (std::int64_t i = 0; i < count; ++i) gradient[i] = rule::clipped(c, given[i]);
    const bool keeps_zeros = t.touched_rows.data != nullptr;
    for (std::int64_t i = 0; c.clip != 1 && i < count; ++i)
      given[i] = keeps_zeros && given[i] == 0 ? given[i] : given[i] * c.clip;
  } else {
    std::fill_n(gradient.begin(), count, rule::clipped(c, 0));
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

inline auto host_step_for(UpdateRule rule) {
  constexpr std::array by_rule{step_on_host<rule::adamw>, step_on_host<rule::sgd>,
                               step_on_host<rule::ranger>};
  return by_rule.at(static_cast<std::size_t>(rule));
}

}  // namespace sparsesmith
