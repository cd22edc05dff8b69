// A group of P::lanes lanes copies one slice of P::in_flight rows, bit for bit, to neighbouring rows of
// P::to. All its loads are issued before its first store.
#pragma once

#include "kernels/embedding/forward/source.cuh"

namespace sparsesmith {

/// Which rows `copy_rows` takes: `count` of them, where `no_row` stands for zeros, or with `or_bias` for the
/// bias.
template <class P>
struct LookedUpRows {
  static constexpr bool or_bias = false;
  static SPARSESMITH_DEVICE unsigned count(const ArgsOf<P>& args) { return args.rows; }
  static SPARSESMITH_DEVICE auto rows(const ArgsOf<P>& args, unsigned first) {
    return rows_of_entries<P, P::in_flight>(args, first, 1, args.rows, -1);
  }
};

/// Whether a pointer to a member of the arguments names one of the caller's matrices.
template <class Member>
constexpr bool is_callers = false;

template <class Struct>
constexpr bool is_callers<Tensor Struct::* const> = true;

template <class P, class Pick>
SPARSESMITH_DEVICE void copy_rows(const ArgsOf<P>& args) {
  using Slice = SliceOfLane<P>;
  const Slice slice;
  const unsigned first = slice.group * P::in_flight, count = Pick::count(args);
  if (first >= count) return;
  Pack<unsigned, P::in_flight> places = Pick::rows(args, first);
#pragma unroll
  for (int u = 0; u < P::in_flight; ++u) places.at[u] = Source<P>::place_of(args, places.at[u]);
  Words<Slice::bytes> words[P::in_flight][P::chunks];
#pragma unroll
  for (int u = 0; u < P::in_flight; ++u) {
#pragma unroll
    for (int c = 0; c < P::chunks; ++c) {
      words[u][c] = {};
      if (!slice.has(c)) continue;
      if (places.at[u] != no_row) {
        words[u][c] = Source<P>::read(args, places.at[u], slice.column(c));
      } else if (Pick::or_bias) {
        words[u][c] = load_words<Slice::bytes>(elements<char>(args.bias) + slice.offset(c));
      }
    }
  }
#pragma unroll
  for (int u = 0; u < P::in_flight; ++u) {
#pragma unroll
    for (int c = 0; c < P::chunks; ++c) {
      if (first + u >= count || !slice.has(c)) continue;
      char* to = matrix_row<P>(args.*P::to, first + u) + slice.offset(c);
      // The next kernel reads scratch memory at once, so these stores should stay in the cache.
      if constexpr (Slice::bytes >= 4 && is_callers<decltype(P::to)>) {
        store_streaming(to, widen<element::float32, Slice::bytes / 4>(words[u][c]));
      } else {
        write_words<Slice::bytes>(to, words[u][c]);
      }
    }
  }
}

}  // namespace sparsesmith
