// A group of P::lanes lanes takes P::each entries: the gradient of an entry's weight is its table row times
// its bag's gradient.
#pragma once

#include "kernels/embedding/lookup/entries.cuh"

namespace sparsesmith {

template <class P>
SPARSESMITH_DEVICE void values_gradient(const ArgsOf<P>& args) {
  constexpr int element_bytes = element::bytes(P::dtype), V = P::alignment / element_bytes;
  survey_bags<P>(args);
  const unsigned lane = threadIdx.x % P::lanes;
  const unsigned first = (blockIdx.x * (P::threads / P::lanes) + threadIdx.x / P::lanes) * P::each;
  const auto rows = trained_rows<P, P::each>(args, first, 1);
  unsigned bags[P::each];
  float sums[P::each] = {};
#pragma unroll
  for (int u = 0; u < P::each; ++u) bags[u] = rows.at[u] == no_row ? 0 : bag_of<P>(args, first + u);
  for (int at = static_cast<int>(lane) * P::alignment; at < P::width * element_bytes;
       at += P::lanes * P::alignment) {
#pragma unroll
    for (int u = 0; u < P::each; ++u) {
      const auto row = load_if<P::dtype, V>(rows.at[u] != no_row, args.weight.row(rows.at[u]) + at);
      const auto gradient = load_if<P::dtype, V>(rows.at[u] != no_row, args.grad_out.row(bags[u]) + at);
#pragma unroll
      for (int i = 0; i < V; ++i) sums[u] += row.at[i] * gradient.at[i];
    }
  }
#pragma unroll
  for (unsigned u = 0; u < P::each; ++u) {
    const float sum = sum_across_lanes<1, P::lanes>(sums[u]);
    if (lane == 0 && first + u < static_cast<unsigned>(args.entries))
      elements<float>(args.grad_values)[first + u] = sum;
  }
}

}  // namespace sparsesmith
