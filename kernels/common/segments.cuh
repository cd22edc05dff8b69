// A segmented reduction. The entries are sorted by feature, a segment is the entries of one feature, and each
// segment is summed in registers and written once.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/common/table_args.h"

namespace sparsesmith {

/// This row number marks an entry that adds nothing.
constexpr unsigned no_row = 0xffffffffU;

/// Grouped entries in scratch memory. Each array starts on 32 bytes and has 32 spare bytes after its end.
struct Entries {
  unsigned* keys;  ///< The feature; where P::feature_bits is below 32, the row stands above it.
  unsigned* rows;  ///< The entry's row, where P::feature_bits is 32.
  float* values;   ///< The entry's value, where P::has_values.

  SPARSESMITH_DEVICE explicit Entries(const TableArgs& args, long long first = 0)
      : keys(elements<unsigned>(args.entry_keys) + first),
        rows(elements<unsigned>(args.entry_rows) + first),
        values(elements<float>(args.entry_values) + first) {}
};

/// The entries that one group takes. `length` is the same across the warp, and reaches from `begin`, rounded
/// down to a multiple of P::in_flight, to `end` or beyond.
struct Share {
  unsigned begin, end, length;
};

/// Equal shares keep a hot feature from holding up one group, at the price of a segment cut where a share
/// ends. They begin on multiples of P::in_flight, unless `begin` itself is not one.
template <class P>
SPARSESMITH_DEVICE Share equal_share(unsigned begin, unsigned end, unsigned group, unsigned groups) {
  constexpr unsigned held = P::in_flight;
  const unsigned first = begin / held * held;
  const unsigned length = ((end - first + groups - 1) / groups + held - 1) / held * held;
  return {larger(first + group * length, begin), smaller(first + group * length + length, end), length};
}

template <class P>
constexpr unsigned feature_mask = 0xffffffffU >> (32 - P::feature_bits);

/// The feature of entries outside a share. It is never written.
template <class P>
constexpr unsigned no_feature = feature_mask<P>;

/// The `Count` entries that one lane has loaded for its group.
template <class P, int Count>
struct HeldEntries {
  static constexpr bool packed = P::feature_bits < 32;
  Pack<unsigned, Count> keys, rows;
  Pack<float, Count> values;

  SPARSESMITH_DEVICE void read(const Entries& entries, unsigned position, unsigned end) {
    if (position < end) {
      keys = *reinterpret_cast<const decltype(keys)*>(entries.keys + position);
      if constexpr (!packed) rows = *reinterpret_cast<const decltype(rows)*>(entries.rows + position);
      if constexpr (P::has_values)
        values = *reinterpret_cast<const decltype(values)*>(entries.values + position);
    }
  }

  SPARSESMITH_DEVICE void blank_outside(unsigned position, unsigned begin, unsigned end) {
#pragma unroll
    for (int u = 0; u < Count; ++u) {
      if (position + u >= begin && position + u < end) continue;
      keys.at[u] = no_feature<P>;
      rows.at[u] = no_row;
    }
  }
};

template <int V, int Chunks>
struct Segment {
  unsigned feature;
  Floats<V> sum[Chunks];
};

/// A term is a vector of floats, or has a packed form and adds itself to one.
template <class Term>
constexpr bool is_packed_term = true;
template <int V>
constexpr bool is_packed_term<Floats<V>> = false;

/// A group of `Lanes` lanes sums `fetch(row, c)` over each segment of its share, and calls `write(segment)`
/// as the segment ends. The last is given back instead; its feature may be `no_feature`. Unless `Ragged`, the
/// share begins on a multiple of P::in_flight.
template <class P, int Lanes, int Chunks, bool Ragged, class Fetch, class Write>
SPARSESMITH_DEVICE Segment<P::vector, Chunks> reduce_segments(const Entries& entries, Share share,
                                                              Fetch fetch, Write write) {
  // A wide group has enough loaded ahead with one entry a lane, which saves registers.
  constexpr int V = P::vector, held = P::in_flight, each = Lanes >= 16 ? 1 : held;
  using Term = decltype(fetch(0U, 0));
  unsigned position = share.begin / held * held + threadIdx.x % Lanes * each;
  HeldEntries<P, each> next{};
  next.read(entries, position, share.end);
  Segment<V, Chunks> segment{no_feature<P>};
  if constexpr (!Ragged)
    segment.feature =
        __shfl_sync(whole_warp, position < share.end ? next.keys.at[0] : no_feature<P>, 0, Lanes);
  for (unsigned done = 0; done < share.length; done += Lanes * each) {
    HeldEntries<P, each> mine = next;
    mine.blank_outside(position, Ragged ? share.begin : 0, share.end);
    position += Lanes * each;
    next.read(entries, position, share.end);
    const int holders = static_cast<int>(smaller<unsigned>(Lanes, (share.length - done + each - 1) / each));
#pragma unroll 1
    for (int holder = 0; holder < holders; holder += held / each) {
      unsigned keys[held];
      float scales[held];
      Term terms[held][Chunks];
#pragma unroll
      for (int u = 0; u < held; ++u) {
        keys[u] = __shfl_sync(whole_warp, mine.keys.at[u % each], holder + u / each, Lanes);
        if constexpr (P::has_values)
          scales[u] = __shfl_sync(whole_warp, mine.values.at[u % each], holder + u / each, Lanes);
        unsigned row = keys[u] >> (P::feature_bits % 32);
        if constexpr (!HeldEntries<P, each>::packed)
          row = __shfl_sync(whole_warp, mine.rows.at[u % each], holder + u / each, Lanes);
#pragma unroll
        for (int c = 0; c < Chunks; ++c) terms[u][c] = fetch(row, c);
      }
#pragma unroll
      for (int u = 0; u < held; ++u) {
        const bool new_segment = ((keys[u] ^ segment.feature) & feature_mask<P>) != 0;
        if (new_segment) {
          segment.feature &= feature_mask<P>;
          if (!Ragged || segment.feature != no_feature<P>) write(segment);
          if constexpr (is_packed_term<Term>) segment = {};
        }
        segment.feature = keys[u];
#pragma unroll
        for (int c = 0; c < Chunks; ++c) {
          if constexpr (is_packed_term<Term>) {
            terms[u][c].add_to(segment.sum[c]);
          } else {
            if constexpr (P::has_values) scale(terms[u][c], scales[u]);
            add_unless(new_segment, terms[u][c], segment.sum[c]);
            segment.sum[c] = terms[u][c];
          }
        }
      }
    }
  }
  segment.feature &= feature_mask<P>;
  return segment;
}

}  // namespace sparsesmith
