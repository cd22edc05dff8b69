// The transformers' float64 reference on a device.
#pragma once

#include "kernels/common/exact_table.cuh"
#include "kernels/nnue/double_transformer/exact_args.h"

namespace sparsesmith {

SPARSESMITH_SHARED void exact_psqt(const ExactTransformerArgs& a, long long position) {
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
  // Part 0 is the pair's low column and part 1 its high one. Each array is indexed by the view, then the
  // part.
  double sums[2][2];
  Exact gradients[2][2];
#pragma unroll 1
  for (int i = 0; i < 4; ++i)
    sums[i / 2][i % 2] = exact_sum(a, 2 * position + i / 2, i % 2 * a.half + pair).value;
  for (int side = 0; side < 2; ++side) {
    const double shares[2] = {side == 0 ? a.us[position] : a.them[position],
                              side == 0 ? a.them[position] : a.us[position]};
    double x[2];
    for (int part = 0; part < 2; ++part) {
      const double mixed = shares[0] * sums[0][part] + shares[1] * sums[1][part];
      x[part] = mixed < 0 ? 0 : mixed > a.top ? a.top : mixed;
    }
    const long long index = (2 * position + side) * a.half + pair;
    const double product = x[0] * x[1];
    const double out =
        a.scale * (a.steps == 0 ? product : static_cast<int>(product * a.steps + a.offset) / a.steps);
    a.l0.set(index, {out, out});
    for (int i = 0; i < 4; ++i) {
      const int view = i / 2, part = i % 2;
      if (x[part] == 0 || x[part] == a.top) continue;
      const double term = shares[view] * a.grad_l0[index] * x[1 - part] * a.scale;
      gradients[view][part].value += term;
      gradients[view][part].magnitude += size_of(term);
    }
  }
#pragma unroll 1
  for (int i = 0; i < 4; ++i)
    exact_scatter(a, 2 * position + i / 2, i % 2 * a.half + pair, gradients[i / 2][i % 2]);
}

}  // namespace sparsesmith
