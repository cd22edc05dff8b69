// The column sums of the output's gradient, in two steps and a fixed order: P::parts blocks for each slice of
// 32 vectors, and then a warp for each column.
#pragma once

#include "kernels/embedding/lookup/entries.cuh"

namespace sparsesmith {

template <class P>
SPARSESMITH_DEVICE void sum_columns(const ArgsOf<P>& args) {
  constexpr int V = P::alignment / element::bytes(P::dtype), warps = P::threads / 32, held = 4;
  const unsigned part = blockIdx.x % P::parts, warp = threadIdx.x / 32;
  const int column = static_cast<int>(blockIdx.x / P::parts * 32 + threadIdx.x % 32) * V;
  Floats<V> sum{};
  for (unsigned first = (part * warps + warp) * held; first < static_cast<unsigned>(args.rows);
       first += P::parts * warps * held) {
    Floats<V> terms[held];
#pragma unroll
    for (unsigned u = 0; u < held; ++u) {
      terms[u] = load_if<P::dtype, V>(first + u < static_cast<unsigned>(args.rows) && column < P::width,
                                      element_at<P>(args.grad_out, first + u, column));
    }
#pragma unroll
    for (const Floats<V>& term : terms) add(sum, term);
  }
  auto* sums = static_cast<Floats<V>*>(shared_memory());
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (warp > 0 || column >= P::width) return;
  for (int other = 1; other < warps; ++other) add(sum, sums[other * 32 + threadIdx.x]);
#pragma unroll
  for (int i = 0; i < V; ++i)
    elements<float>(args.gemm_workspace)[1LL * (column + i) * P::parts + part] = sum.at[i];
}

template <class P>
SPARSESMITH_DEVICE void finish_column_sums(const ArgsOf<P>& args) {
  const unsigned column = blockIdx.x * (P::threads / 32) + threadIdx.x / 32;
  if (column >= P::width) return;
  float sum = 0;
  for (unsigned part = threadIdx.x % 32; part < P::parts; part += 32)
    sum += elements<float>(args.gemm_workspace)[1LL * column * P::parts + part];
  sum = sum_across_lanes<1, 32>(sum);
  if (threadIdx.x % 32 == 0) element::write(P::dtype, args.grad_bias.data, column, sum);
}

}  // namespace sparsesmith
