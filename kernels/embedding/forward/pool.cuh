// A group of P::lanes lanes owns one slice of one bag's sum, in registers. Each lane loads one index, a step
// ahead; they are shuffled round, and P::in_flight rows are loaded before the first is added.
//
// Rows are added in index order, so every config and every layout gives the same bits. With
// P::skips_long_bags, long_bags.cuh sums those.
#pragma once

#include "kernels/embedding/forward/source.cuh"

namespace sparsesmith {

template <class P>
SPARSESMITH_DEVICE void pool_bags(const ArgsOf<P>& args) {
  using Slice = SliceOfLane<P>;
  constexpr int V = P::vector;
  const Slice slice;
  const unsigned lane = threadIdx.x % P::lanes;
  bool is_bag = slice.group < static_cast<unsigned>(args.rows);
  Bag bag = is_bag ? bag_at<P>(args, slice.group) : Bag{0, 0};
  if (P::skips_long_bags && bag.is_long()) {
    is_bag = false;
    bag = {0, 0};
  }
  unsigned next = no_row, taken = 0;
  float next_value = 0;
  const auto fetch = [&](unsigned entry) {
    next =
        Source<P>::place_of(args, rows_of_entries<P, 1>(args, entry, 1, bag.end, args.padding_index).at[0]);
    if constexpr (P::has_values) next_value = next == no_row ? 0 : elements<float>(args.values)[entry];
  };
  fetch(bag.begin + lane);
  Floats<V> sums[P::chunks] = {};
  for (unsigned at = bag.begin; __any_sync(whole_warp, at < bag.end); at += P::lanes) {
    const unsigned mine = next;
    const float my_value = next_value;
    taken += mine != no_row;
    fetch(at + P::lanes + lane);
#pragma unroll 1
    for (int k = 0; k < P::lanes && __any_sync(whole_warp, at + k < bag.end); k += P::in_flight) {
      Words<Slice::bytes> terms[P::in_flight][P::chunks];
      float values[P::in_flight];
#pragma unroll
      for (int u = 0; u < P::in_flight; ++u) {
        const unsigned place = __shfl_sync(whole_warp, mine, k + u, P::lanes);
        values[u] = P::has_values ? __shfl_sync(whole_warp, my_value, k + u, P::lanes) : 1;
#pragma unroll
        for (int c = 0; c < P::chunks; ++c) {
          terms[u][c] = {};
          if (place != no_row && slice.has(c)) terms[u][c] = Source<P>::read(args, place, slice.column(c));
        }
      }
#pragma unroll
      for (int u = 0; u < P::in_flight; ++u) {
#pragma unroll
        for (int c = 0; c < P::chunks; ++c) add_scaled(sums[c], widen<P::dtype, V>(terms[u][c]), values[u]);
      }
    }
  }
  if constexpr (P::pooling == mean_pooling) taken = sum_across_lanes<1, P::lanes>(taken);
#pragma unroll
  for (int c = 0; c < P::chunks; ++c) {
    if constexpr (P::pooling == mean_pooling) scale(sums[c], 1.0F / static_cast<float>(larger(taken, 1U)));
    if (is_bag && slice.has(c))
      store_streaming<P::dtype>(args.out.row(slice.group) + slice.offset(c), sums[c]);
  }
}

}  // namespace sparsesmith
