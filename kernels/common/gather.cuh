// The sum of one index row over a few columns, kept in registers.
#pragma once

#include "kernels/common/indices.cuh"

namespace sparsesmith {

/// Each lane of a group sums `Chunks` vectors, at `column[c]` where `active[c]`. It adds in
/// index order and the bias last, and so rounds as PyTorch's own operations do.
/// `InFlight` table rows are loaded before the first is added.
template <class P, int InFlight, int Chunks>
SPARSESMITH_DEVICE void gather_row(const Args& args, int row, const int (&column)[Chunks],
                                   const bool (&active)[Chunks], Floats<P::vector> (&sum)[Chunks]) {
  constexpr int V = P::vector;
  RowCursor<P, P::lanes> cursor;
  cursor.start(args, row);
#pragma unroll
  for (int c = 0; c < Chunks; ++c) sum[c] = {};
  const char* table = settled(args.get<char>(slot::weight) + column[0] * sizeof(float));
  while (cursor.advance(args)) {
#pragma unroll 1
    for (int k = 0; k < P::lanes && __any_sync(whole_warp, k < cursor.count); k += InFlight) {
      Floats<V> terms[InFlight][Chunks];
      float scales[InFlight];
#pragma unroll
      for (int u = 0; u < InFlight; ++u) {
        const unsigned long long feature = __shfl_sync(whole_warp, cursor.feature, k + u, P::lanes);
        if constexpr (P::has_values) scales[u] = __shfl_sync(whole_warp, cursor.value, k + u, P::lanes);
        const auto* from = reinterpret_cast<const float*>(table + feature * args.pitch[slot::weight]);
#pragma unroll
        for (int c = 0; c < Chunks; ++c) {
          terms[u][c] = {};
          if (k + u < cursor.count && active[c]) terms[u][c] = load<V>(from + (column[c] - column[0]));
        }
      }
#pragma unroll
      for (int u = 0; u < InFlight; ++u) {
#pragma unroll
        for (int c = 0; c < Chunks; ++c) {
          if constexpr (P::has_values) {
            add_scaled(sum[c], terms[u][c], scales[u]);
          } else {
            add(sum[c], terms[u][c]);
          }
        }
      }
    }
  }
#pragma unroll
  for (int c = 0; c < Chunks; ++c) {
    if (P::has_bias && active[c]) add(sum[c], load<V>(args.get<float>(slot::bias) + column[c]));
  }
}

}  // namespace sparsesmith
