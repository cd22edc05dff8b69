// A group of P::lanes lanes walks one share of the sorted entries over one slice, reading rows of P::from
// through L2.
//
// Shares are equal, so a hot row holds up no one, and yet nearly every row of the gradient is written once,
// by a plain store. The rows that no entry names are zeroed by the same blocks.
#pragma once

#include "kernels/embedding/backward/row_sort.cuh"

namespace sparsesmith {

/// Tells `reduce_segments` that each key has its row beside it.
template <class P>
struct Paired : P {};

template <class P, int Count>
struct HeldEntries<Paired<P>, Count> : HeldEntries<P, Count> {
  SPARSESMITH_DEVICE void read(const Entries& entries, unsigned position, unsigned end) {
    if (position >= end) return;
    const auto pairs = *reinterpret_cast<const Pack<unsigned, 2 * Count>*>(entries.keys + 2ULL * position);
#pragma unroll
    for (int u = 0; u < Count; ++u) {
      this->keys.at[u] = pairs.at[2 * u];
      this->rows.at[u] = pairs.at[2 * u + 1];
    }
    if constexpr (P::has_values)
      this->values = *reinterpret_cast<const Floats<Count>*>(entries.values + position);
  }
};

template <class P>
SPARSESMITH_DEVICE void share_reduce(const ArgsOf<P>& args) {
  constexpr int V = P::vector, floats = smaller(V, 4);
  const RowSort<P> sort{args};
  const SliceOfLane<P> slice;
  const unsigned total = sort.sorted_entries(), shares = (total + P::share - 1) / P::share;
  clear_untouched<P>(args);
  if (!__any_sync(whole_warp, slice.group < shares)) return;
  const auto fetch = [&](unsigned row, int c) {
    return load_if<P::dtype, V>(slice.has(c) && row != no_row,
                                matrix_row<P>(args.*P::from, row) + slice.offset(c));
  };
  const auto write = [&](const Segment<V, P::chunks>& segment) {
    const unsigned target = segment.feature & ~split_segment;
#pragma unroll
    for (int c = 0; c < P::chunks; ++c) {
      if (!slice.has(c)) continue;
      char* to = matrix_row<P>(args.*P::to, target) + slice.offset(c);
      if (segment.feature < split_segment) {
        store_streaming<P::dtype>(to, segment.sum[c]);
        continue;
      }
      float* sums =
          RowSort<P>::sums_apart ? sort.split_sums(target) + slice.column(c) : reinterpret_cast<float*>(to);
#pragma unroll
      for (int first = 0; first < V; first += floats) {
        Floats<floats> part;
#pragma unroll
        for (int i = 0; i < floats; ++i) part.at[i] = segment.sum[c].at[first + i];
        atomic_add(sums + first, part);
      }
    }
  };
  const unsigned begin = slice.group * P::share;
  const auto last = reduce_segments<Paired<P>, P::lanes, P::chunks, false>(
      Entries(args), {begin, smaller(begin + P::share, total), P::share}, fetch, write);
  if (last.feature != no_feature<P>) write(last);
}

/// A warp rounds one split segment's sums to the 16-bit type.
template <class P>
SPARSESMITH_DEVICE void finish_split_segments(const ArgsOf<P>& args) {
  constexpr int V = P::alignment / element::bytes(P::dtype);
  const RowSort<P> sort{args};
  const unsigned share = blockIdx.x * (P::threads / 32) + threadIdx.x / 32;
  const unsigned target = share < sort.shares() ? elements<unsigned>(args.split_owners)[share] : no_row;
  if (target == no_row) return;
#pragma unroll 4
  for (int column = static_cast<int>(threadIdx.x % 32) * V; column < P::width; column += 32 * V) {
    store_streaming<P::dtype>(matrix_row<P>(args.*P::to, target) + column * element::bytes(P::dtype),
                              load<V>(sort.split_sums(share) + column));
  }
}

}  // namespace sparsesmith
