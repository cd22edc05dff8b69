// A group of P::lanes lanes owns one slice of one bag's sum, in registers. Each lane loads one index, a step
// ahead; they are shuffled round, and P::in_flight rows are loaded before the first is added.
//
// Rows are added in index order, so every config and every layout gives the same bits.
#pragma once

#include "kernels/embedding/source.cuh"

namespace sparsesmith {

/// A place in a Source, or `no_row`, and what its row is multiplied by.
struct Term {
  unsigned place;
  float value;
};

/// Adds the rows of `term_at(position)` over a range, past whose end that must give `no_row`. Gives how many
/// of this lane's terms had a row.
template <class P, class TermAt>
SPARSESMITH_DEVICE unsigned add_rows(const Args& args, const SliceOfLane<P>& slice, Bag bag, TermAt term_at,
                                     Floats<P::vector> (&sums)[P::chunks]) {
  using Slice = SliceOfLane<P>;
  constexpr int V = P::vector;
  const unsigned lane = threadIdx.x % P::lanes;
  unsigned taken = 0;
  Term next = term_at(bag.begin + lane);
  for (unsigned at = bag.begin; __any_sync(whole_warp, at < bag.end); at += P::lanes) {
    const Term mine = next;
    taken += mine.place != no_row;
    next = term_at(at + P::lanes + lane);
#pragma unroll 1
    for (int k = 0; k < P::lanes && __any_sync(whole_warp, at + k < bag.end); k += P::in_flight) {
      Words<Slice::bytes> terms[P::in_flight][P::chunks];
      float values[P::in_flight];
#pragma unroll
      for (int u = 0; u < P::in_flight; ++u) {
        const unsigned place = __shfl_sync(whole_warp, mine.place, k + u, P::lanes);
        values[u] = P::has_values ? __shfl_sync(whole_warp, mine.value, k + u, P::lanes) : 1;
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
  return taken;
}

template <class P>
SPARSESMITH_DEVICE void pool_bags(const Args& args) {
  const SliceOfLane<P> slice;
  const bool is_bag = slice.group < static_cast<unsigned>(args.rows);
  const Bag bag = is_bag ? bag_at<P>(args, slice.group) : Bag{0, 0};
  const auto term_at = [&](unsigned entry) {
    const unsigned place =
        Source<P>::place_of(args, rows_of_entries<P, 1>(args, entry, 1, bag.end, args.padding_index).at[0]);
    return Term{place, P::has_values && place != no_row ? args.get<float>(slot::values)[entry] : 0};
  };
  Floats<P::vector> sums[P::chunks] = {};
  unsigned taken = add_rows<P>(args, slice, bag, term_at, sums);
  if constexpr (P::pooling == mean_pooling) taken = sum_across_lanes<1, P::lanes>(taken);
#pragma unroll
  for (int c = 0; c < P::chunks; ++c) {
    if constexpr (P::pooling == mean_pooling) scale(sums[c], 1.0F / static_cast<float>(larger(taken, 1U)));
    if (is_bag && slice.has(c))
      store_streaming<P::dtype>(args.row(slot::out, slice.group) + slice.offset(c), sums[c]);
  }
}

}  // namespace sparsesmith
