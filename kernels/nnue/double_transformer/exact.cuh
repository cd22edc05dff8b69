// The transformers' float64 reference on a device.
#pragma once

#include "kernels/common/exact_table.cuh"
#include "kernels/nnue/double_transformer/exact_args.h"

namespace sparsesmith {

SPARSESMITH_SHARED void exact_psqt(const ExactTransformerArgs& a, long long position) {
  if (a.width == 2 * a.half) return;
  const long long column = 2 * a.half + a.buckets[position];
  for (int view = 0; view < 2; ++view) {
    a.psqt[view].set(position, exact_sum(a, 2 * position + view, column));
    const double term = a.grad_psqt[view][position];
    exact_scatter(a, 2 * position + view, column, {term, size_of(term)});
  }
}

SPARSESMITH_SHARED void work_on(const ExactTransformerArgs& a, long long item) {
  const long long position = item / (a.half + 1), pair = item % (a.half + 1);
  if (pair == a.half) return exact_psqt(a, position);
  double sums[2][2];
  Exact gradients[2][2];
#pragma unroll 1
  for (int i = 0; i < 4; ++i)
    sums[i / 2][i % 2] = exact_sum(a, 2 * position + i / 2, i % 2 * a.half + pair).value;
  const long long first = position * (a.pair.joined ? 4 : 2) * a.half;
  a.pair.work_out(sums, a.us[position], a.them[position], pair, a.half, a.grad_l0 + first, gradients,
                  [&](long long column, Exact out) { a.l0.set(first + column, out); });
#pragma unroll 1
  for (int i = 0; i < 4; ++i)
    exact_scatter(a, 2 * position + i / 2, i % 2 * a.half + pair, gradients[i / 2][i % 2]);
}

}  // namespace sparsesmith
