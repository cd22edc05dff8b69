// The guard of 16-bit tables. A position that uses a row with a weight out of range is worked out again, in
// float32 and from the caller's tables. Usually there is none, and the kernel ends at once.
#pragma once

#include "kernels/nnue/composed_transformer/packing.cuh"
#include "kernels/nnue/double_transformer/epilogue.cuh"

namespace sparsesmith {

/// A warp takes a position, with a view in each half.
template <class P>
SPARSESMITH_DEVICE void repair_positions(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector, lanes = 16, half = l1_of<P> / 2;
  if (Table<P>::any_inexact(args) == 0) return;
  const int lane = static_cast<int>(threadIdx.x % lanes);
  for (int row = static_cast<int>((blockIdx.x * P::threads + threadIdx.x) / lanes); row < args.rows;
       row += static_cast<int>(gridDim.x) * (P::threads / lanes)) {
    RowCursor<P, lanes> cursor;
    cursor.start(args, row);
    bool inexact = false;
    int length = 0;
    for (; cursor.advance(args); length += cursor.count)
      inexact |= cursor.holds_entry() && inexact_rows<P>(args)[cursor.feature];
    if (!__any_sync(whole_warp, inexact)) continue;

    for (int first = 0; first < half; first += lanes / 2 * V) {
      const int offset = first + lane % (lanes / 2) * V, column = lane / (lanes / 2) * half + offset;
      Floats<V> sum{};
      for (int k = 0; k < length && offset < half; ++k) {
        const auto feature = static_cast<unsigned>(index_row<P>(args, row)[k]);
        const Floats<V> weights = SourceRow<P>(args, feature).template read<V>(column);
#pragma unroll
        for (int i = 0; i < V; ++i) sum.at[i] += rounded(weights.at[i], args.weight_scale);
      }
      if (offset < half) add(sum, Table<P>::template bias<V>(args, column));
      PairedSlices<P>::template finish<lanes>(args, row, column, offset < half, sum);
    }
  }
}

}  // namespace sparsesmith
