// The sum of one index row over a few columns, kept in registers.
#pragma once

#include "kernels/nnue/indices/indices.cuh"
#include "kernels/nnue/tables/table.cuh"

namespace sparsesmith {

/// Each lane of a group sums `Chunks` vectors, at `column[c]` where `active[c]`. It adds in
/// index order and the bias last, and so rounds as PyTorch's own operations do.
/// `InFlight` table rows are loaded before the first is added.
template <class P, int InFlight, int Chunks>
SPARSESMITH_DEVICE void gather_row(const ArgsOf<P>& args, RowCursor<P, P::lanes> cursor,
                                   const int (&column)[Chunks], const bool (&active)[Chunks],
                                   Floats<P::vector> (&sum)[Chunks]) {
  constexpr int V = P::vector;
  using Sum = RowSum<P, V>;
  Sum sums[Chunks];
  const char* starts[Chunks];
#pragma unroll
  for (int c = 0; c < Chunks; ++c) {
    // In the caller's table the chunks lie at constant distances, which cost no register.
    starts[c] = c == 0 || Table<P>::packed ? kept_in_register(Table<P>::column(args, column[c]))
                                           : starts[0] + (column[c] - column[0]) * Table<P>::element_bytes;
  }
  while (cursor.advance(args)) {
#pragma unroll 1
    for (int k = 0; k < P::lanes && __any_sync(whole_warp, k < cursor.count); k += InFlight) {
      Words<Sum::bytes> terms[InFlight][Chunks];
      float scales[InFlight];
#pragma unroll
      for (int u = 0; u < InFlight; ++u) {
        const auto offset = Table<P>::offset(args, __shfl_sync(whole_warp, cursor.feature, k + u, P::lanes));
        scales[u] = P::has_values ? __shfl_sync(whole_warp, cursor.value, k + u, P::lanes) : 1;
#pragma unroll
        for (int c = 0; c < Chunks; ++c) {
          const char* from =
              Table<P>::packed ? starts[c] + offset : starts[0] + offset + (starts[c] - starts[0]);
          terms[u][c] = {};
          if (k + u < cursor.count && active[c]) terms[u][c] = load_words<Sum::bytes>(from);
        }
      }
#pragma unroll
      for (int u = 0; u < InFlight; ++u) {
#pragma unroll
        for (int c = 0; c < Chunks; ++c) sums[c].add(terms[u][c], scales[u]);
      }
    }
  }
#pragma unroll
  for (int c = 0; c < Chunks; ++c) {
    sum[c] = sums[c].total(args);
    if (P::has_bias && active[c]) add(sum[c], Table<P>::template bias<V>(args, column[c]));
  }
}

/// Calls `visit(row, cursor)` for each of the group's P::rows rows in this part of the batch. A short row
/// takes no longer to sum than its indices take to arrive, so the next row's are on their way meanwhile.
template <class P, class Visit>
SPARSESMITH_DEVICE void for_each_row(const ArgsOf<P>& args, unsigned part, Visit visit) {
  constexpr int groups = P::threads / P::lanes;
  int row = static_cast<int>(part * P::rows * groups + threadIdx.x / P::lanes);
  RowCursor<P, P::lanes> next;
  next.start(args, row);
#pragma unroll 1
  for (int i = 1; i <= P::rows; ++i, row += groups) {
    const RowCursor<P, P::lanes> cursor = next;
    if (i < P::rows) next.start(args, row + groups);
    visit(row, cursor);
  }
}

}  // namespace sparsesmith
