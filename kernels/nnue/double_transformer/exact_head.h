// The plain kernels of a head's float64 reference.
#pragma once

#include "kernels/common/exact.h"

namespace sparsesmith {

/// `joined` is the head's input, with `columns` for each position.
struct ExactHeadArgs : ItemArgs {
  const long long* buckets;
  const float *weight, *bias, *grad_out;
  float* joined;
  long long positions, columns;
};

/// Writes the gradient of the head's input into `joined`. An item is an element of it.
struct HeadUpstreamArgs : ExactHeadArgs {};

SPARSESMITH_SHARED void work_on(const HeadUpstreamArgs& a, long long item) {
  const long long position = item / a.columns;
  a.joined[item] = a.grad_out[position] * a.weight[a.buckets[position] * a.columns + item % a.columns];
}

/// The first items are the positions. Each bucket then has one for each weight, and one for its bias.
struct HeadResultArgs : ExactHeadArgs {
  Expected out, grad_weight, grad_bias;
};

SPARSESMITH_SHARED void work_on(const HeadResultArgs& a, long long item) {
  Exact sum;
  const auto add = [&](double term) { sum = {sum.value + term, sum.magnitude + size_of(term)}; };
  if (item < a.positions) {
    add(a.bias[a.buckets[item]]);
    for (long long c = 0; c < a.columns; ++c)
      add(double{a.weight[a.buckets[item] * a.columns + c]} * a.joined[item * a.columns + c]);
    return a.out.set(item, sum);
  }
  const long long bucket = (item - a.positions) / (a.columns + 1), c = (item - a.positions) % (a.columns + 1);
  for (long long p = 0; p < a.positions; ++p) {
    if (a.buckets[p] == bucket)
      add(double{a.grad_out[p]} * (c < a.columns ? a.joined[p * a.columns + c] : 1));
  }
  if (c == a.columns) return a.grad_bias.set(bucket, sum);
  a.grad_weight.set(bucket * a.columns + c, sum);
}

}  // namespace sparsesmith
