// Summing entries that are grouped by feature, with one write for each run of equal features.
#pragma once

#include "kernels/common/parts.cuh"

namespace sparsesmith {

/// Stands in an entry that adds nothing.
constexpr unsigned no_row = 0xffffffffU;

/// Grouped entries in scratch memory. Each array starts on 32 bytes and has 32 spare bytes after its end.
struct Entries {
  unsigned* keys;  ///< The feature; where P::feature_bits is below 32, the row stands above it.
  unsigned* rows;  ///< Used where it is 32.
  float* values;   ///< Used where P::has_values.

  SPARSESMITH_DEVICE explicit Entries(const Args& args, long long first = 0)
      : keys(static_cast<unsigned*>(args.scratch[region::keys]) + first),
        rows(static_cast<unsigned*>(args.scratch[region::rows]) + first),
        values(static_cast<float*>(args.scratch[region::values]) + first) {}
};

/// The entries that one group takes. `length` is the same across the warp, and reaches from `begin`, rounded
/// down to a multiple of P::in_flight, to `end` or beyond.
struct Share {
  unsigned begin, end, length;
};

/// Equal shares keep a hot feature from holding up one group, at the price of a run cut where a share ends.
/// They begin on multiples of P::in_flight, unless `begin` itself is not one.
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
struct Run {
  unsigned feature;
  Floats<V> sum[Chunks];
};

/// A group of `Lanes` lanes sums `fetch(row, c)` over each run of its share, and calls `write(run)` as the
/// run ends. The last is given back instead; its feature may be `no_feature`. Unless `Ragged`, the share
/// begins on a multiple of P::in_flight.
template <class P, int Lanes, int Chunks, bool Ragged, class Fetch, class Write>
SPARSESMITH_DEVICE Run<P::vector, Chunks> reduce_runs(const Entries& entries, Share share, Fetch fetch,
                                                      Write write) {
  // A wide group has enough loaded ahead with one entry a lane, which saves registers.
  constexpr int V = P::vector, held = P::in_flight, each = Lanes >= 16 ? 1 : held;
  unsigned position = share.begin / held * held + threadIdx.x % Lanes * each;
  HeldEntries<P, each> next{};
  next.read(entries, position, share.end);
  Run<V, Chunks> run{no_feature<P>};
  if constexpr (!Ragged)
    run.feature = __shfl_sync(whole_warp, position < share.end ? next.keys.at[0] : no_feature<P>, 0, Lanes);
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
      Floats<V> terms[held][Chunks];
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
        const bool new_run = ((keys[u] ^ run.feature) & feature_mask<P>) != 0;
        if (new_run) {
          run.feature &= feature_mask<P>;
          if (!Ragged || run.feature != no_feature<P>) write(run);
        }
        run.feature = keys[u];
#pragma unroll
        for (int c = 0; c < Chunks; ++c) {
          if constexpr (P::has_values) scale(terms[u][c], scales[u]);
          add_unless(new_run, terms[u][c], run.sum[c]);
          run.sum[c] = terms[u][c];
        }
      }
    }
  }
  run.feature &= feature_mask<P>;
  return run;
}

/// Writes runs with atomic adds to the weight gradient, at `column[c]` where `active[c]`.
template <class P, int Chunks>
class AddToTable {
 public:
  SPARSESMITH_DEVICE AddToTable(const Args& args, const int (&column)[Chunks], const bool (&active)[Chunks])
      : args_(args), column_(column), active_(active) {
#pragma unroll
    for (int c = 0; c < Chunks; ++c) first_row_[c] = settled(weight_gradient<P>(args, 0, column[c]));
  }

  SPARSESMITH_DEVICE void operator()(const Run<P::vector, Chunks>& run) const {
    const auto offset = static_cast<unsigned long long>(run.feature) * args_.pitch[slot::grad_weight];
#pragma unroll
    for (int c = 0; c < Chunks; ++c) {
      if (!active_[c]) continue;
      atomic_add(P::tables > 1 ? weight_gradient<P>(args_, run.feature, column_[c]) : first_row_[c] + offset,
                 run.sum[c]);
    }
  }

 private:
  const Args& args_;
  const int (&column_)[Chunks];
  const bool (&active_)[Chunks];
  char* first_row_[Chunks];
};

}  // namespace sparsesmith
