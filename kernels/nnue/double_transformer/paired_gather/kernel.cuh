// The column-sliced gather with the double transformer's epilogue inside it.
//
// A group of P::lanes lanes sums one view over the same slice of both halves, and the next group the other
// view. One exchange between them gives each all that its half of the output needs, so the sums never
// reach memory. The two views of a position are about equally long, so neither waits for the other.
#pragma once

#include "kernels/nnue/double_transformer/epilogue.cuh"
#include "kernels/nnue/forward/gather.cuh"

namespace sparsesmith {

template <class P, int Lanes>
SPARSESMITH_DEVICE void sum_psqt(const ArgsOf<P>& args, int row, RowCursor<P, Lanes> cursor) {
  PsqtSum<P> sum(args, row);
  while (cursor.advance(args)) sum.add(args, cursor);
  sum.template finish<Lanes>(args, row);
}

template <class P>
SPARSESMITH_DEVICE void gather_psqt(const ArgsOf<P>& args) {
  const int row = static_cast<int>(blockIdx.x * (P::threads / P::lanes) + threadIdx.x / P::lanes);
  RowCursor<P, P::lanes> cursor;
  cursor.start(args, row);
  sum_psqt(args, row, cursor);
}

/// With a head, it gives this lane's share of the head's sum.
template <class P, int V>
SPARSESMITH_DEVICE float finish_pair(const ArgsOf<P>& args, int row, int offset, bool active,
                                     const Halves<V>& own) {
  const bool writes = active && row < args.rows;
  if constexpr (V == 8) {
    const Halves<4> low = trade_fours<P::lanes>(own.low), high = trade_fours<P::lanes>(own.high);
    const Halves<4> white{low.low, high.low}, black{low.high, high.high};
    if (!writes) return 0;
    return finish_view<P, true>(args, row & ~1, offset + row % 2 * 4, white, black) +
           finish_view<P, true>(args, row | 1, offset + row % 2 * 4, black, white);
  } else {
    const Halves<V> other = of_other_view<P::lanes>(own);
    return writes ? finish_view<P, false>(args, row, offset, own, other) : 0;
  }
}

/// One of several slices leaves its share for `add_head_shares`.
template <class P, int Slices>
SPARSESMITH_DEVICE void finish_head(const ArgsOf<P>& args, int row, unsigned slice, float share) {
  share = sum_across_lanes<1, 2 * P::lanes>(share);
  if (threadIdx.x % (2 * P::lanes) != 0 || row >= args.rows) return;
  if constexpr (Slices == 1) return HeadLayer<P>(args, row >> 1).write(row >> 1, share);
  elements<float>(args.head_partials)[1LL * slice * (args.rows >> 1) + (row >> 1)] = share;
}

template <class P>
SPARSESMITH_DEVICE void paired_gather(const ArgsOf<P>& args) {
  constexpr int V = P::vector, half = l1_of<P> / 2, step = P::lanes * V, groups = P::threads / P::lanes;
  constexpr int slices = groups_of(half, step * P::chunks);
  const Place place =
      place_of_block<P::slice_major>(slices + P::fused_psqt, groups_of(args.rows, groups * P::rows));
  if (blockIdx.x == 0 && threadIdx.x == 0 && args.saved.data != nullptr) begin_state<P>(args);
  int column[2 * P::chunks];
  bool active[2 * P::chunks];
#pragma unroll
  for (int c = 0; c < P::chunks; ++c) {
    column[2 * c] = static_cast<int>((place.slice * P::chunks + c) * step + threadIdx.x % P::lanes * V);
    column[2 * c + 1] = column[2 * c] + half;
    active[2 * c] = active[2 * c + 1] = half % (step * P::chunks) == 0 || column[2 * c] < half;
  }
  for_each_row<P>(args, place.part, [&](int row, const auto& cursor) {
    if (P::fused_psqt && place.slice == slices) return sum_psqt(args, row, cursor);
    Floats<V> sum[2 * P::chunks];
    gather_row<P, P::in_flight>(args, cursor, column, active, sum);
    float share = 0;
#pragma unroll
    for (int c = 0; c < P::chunks; ++c)
      share += finish_pair<P>(args, row, column[2 * c], active[2 * c], Halves<V>{sum[2 * c], sum[2 * c + 1]});
    if constexpr (P::head > 0) finish_head<P, slices>(args, row, place.slice, share);
  });
}

}  // namespace sparsesmith
