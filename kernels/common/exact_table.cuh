// A table operation's float64 reference on a device. A thread takes one column of one row, and nothing here
// is shared with the families or with the host's reference.
#pragma once

#include "kernels/common/exact_table_args.h"

namespace sparsesmith {

SPARSESMITH_SHARED Exact exact_sum(const ExactTableArgs& a, long long row, long long column) {
  const double bias = a.bias == nullptr ? 0 : a.bias[column];
  Exact sum{bias, size_of(bias)};
  for (unsigned long entry = a.starts[row]; entry < a.starts[row + 1]; ++entry) {
    const double term =
        (a.scales == nullptr ? 1 : a.scales[entry]) * a.weight[a.entries[entry] * a.width + column];
    sum = {sum.value + term, sum.magnitude + size_of(term)};
  }
  return sum;
}

SPARSESMITH_SHARED void exact_scatter(const ExactTableArgs& a, long long row, long long column, Exact term) {
  if (term.magnitude == 0) return;
  const auto add = [&](long long place, double scale) {
    Exact& sum = a.gradients[place * a.width + column];
    atomicAdd(&sum.value, scale * term.value);
    atomicAdd(&sum.magnitude, size_of(scale) * term.magnitude);
  };
  if (a.bias != nullptr) add(a.bias_place, 1);
  for (unsigned long entry = a.starts[row]; entry < a.starts[row + 1]; ++entry) {
    if (const int place = a.places[a.entries[entry]]; place >= 0)
      add(place, a.scales == nullptr ? 1 : a.scales[entry]);
  }
}

SPARSESMITH_SHARED void work_on(const ExactSumsArgs& a, long long item) {
  const long long row = item / a.width, column = item % a.width;
  const Exact sum = exact_sum(a, row, column);
  a.out.set(item, a.activation.of(sum));
  const double term = a.activation.slope(sum.value) * a.grad_out[item];
  exact_scatter(a, row, column, {term, size_of(term)});
}

SPARSESMITH_SHARED void work_on(const ExactGradientArgs& a, long long item) {
  const long long place = item / a.width, column = item % a.width;
  if (place == a.bias_place) return a.grad_bias.set(column, a.gradients[item]);
  a.grad_weight.set((a.rows == nullptr ? place : a.rows[place]) * a.width + column, a.gradients[item]);
}

}  // namespace sparsesmith
