// Summing entries that are grouped by feature, with one atomic for each run of equal features.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/common/slots.h"

namespace sparsesmith {

/// Grouped entries in scratch memory. Each array starts on 32 bytes and has 32 spare bytes after its end.
struct Entries {
  const unsigned* keys;  ///< The feature; where P::feature_bits is below 32, the row stands above it.
  const unsigned* rows;  ///< Used where it is 32.
  const float* values;   ///< Used where P::has_values.
  unsigned count;
};

/// The entries that one lane has loaded for its group. Past the end they name row 0 and feature
/// P::inputs, a run that is never written.
template <class P>
struct HeldEntries {
  static constexpr bool packed = P::feature_bits < 32;
  Pack<unsigned, P::in_flight> keys, rows;
  Pack<float, P::in_flight> values;

  SPARSESMITH_DEVICE void read(const Entries& entries, unsigned position, unsigned end) {
    if (position < end) {
      keys = *reinterpret_cast<const decltype(keys)*>(entries.keys + position);
      if constexpr (!packed) rows = *reinterpret_cast<const decltype(rows)*>(entries.rows + position);
      if constexpr (P::has_values)
        values = *reinterpret_cast<const decltype(values)*>(entries.values + position);
    }
  }

  SPARSESMITH_DEVICE void blank_the_rest(unsigned position, unsigned end) {
#pragma unroll
    for (int u = 0; u < P::in_flight; ++u) {
      if (position + u < end) continue;
      keys.at[u] = P::inputs;
      rows.at[u] = 0;
    }
  }
};

/// Group `group` of `groups`, each `Lanes` wide, takes an equal share of the entries. Its lanes add
/// `fetch(row, c)` into the weight gradient at `column[c]` where `active[c]`. Equal shares keep a hot
/// feature from holding up one group, at the price of an extra atomic where a share ends.
template <class P, int Lanes, int Chunks, class Fetch>
SPARSESMITH_DEVICE void reduce_runs(const Args& args, const Entries& entries, unsigned group, unsigned groups,
                                    const int (&column)[Chunks], const bool (&active)[Chunks], Fetch fetch) {
  constexpr int V = P::vector, held = P::in_flight;
  constexpr unsigned feature_mask = 0xffffffffU >> (32 - P::feature_bits);
  const unsigned share = ((entries.count + groups - 1) / groups + held - 1) / held * held;
  const unsigned end = smaller(group * share + share, entries.count);
  unsigned position = group * share + threadIdx.x % Lanes * held;

  char* target[Chunks];
#pragma unroll
  for (int c = 0; c < Chunks; ++c)
    target[c] = settled(args.get<char>(slot::grad_weight) + column[c] * sizeof(float));
  Floats<V> sum[Chunks] = {};
  unsigned current = 0;
  const auto flush = [&] {
    const unsigned long long offset =
        static_cast<unsigned long long>(current & feature_mask) * args.pitch[slot::grad_weight];
#pragma unroll
    for (int c = 0; c < Chunks; ++c) {
      if (active[c]) atomic_add(reinterpret_cast<float*>(target[c] + offset), sum[c]);
    }
  };

  HeldEntries<P> next{};
  next.read(entries, position, end);
  current = __shfl_sync(whole_warp, position < end ? next.keys.at[0] : P::inputs, 0, Lanes);
  for (unsigned done = 0; done < share; done += Lanes * held) {
    HeldEntries<P> mine = next;
    mine.blank_the_rest(position, end);
    position += Lanes * held;
    next.read(entries, position, end);
    const int holders = static_cast<int>(smaller<unsigned>(Lanes, (share - done) / held));
#pragma unroll 1
    for (int holder = 0; holder < holders; ++holder) {
      unsigned keys[held];
      float scales[held];
      Floats<V> terms[held][Chunks];
#pragma unroll
      for (int u = 0; u < held; ++u) {
        keys[u] = __shfl_sync(whole_warp, mine.keys.at[u], holder, Lanes);
        if constexpr (P::has_values) scales[u] = __shfl_sync(whole_warp, mine.values.at[u], holder, Lanes);
        unsigned row = keys[u] >> (P::feature_bits % 32);
        if constexpr (!HeldEntries<P>::packed) row = __shfl_sync(whole_warp, mine.rows.at[u], holder, Lanes);
#pragma unroll
        for (int c = 0; c < Chunks; ++c) terms[u][c] = fetch(row, c);
      }
#pragma unroll
      for (int u = 0; u < held; ++u) {
        const bool new_run = ((keys[u] ^ current) & feature_mask) != 0;
        if (new_run) flush();
        current = keys[u];
#pragma unroll
        for (int c = 0; c < Chunks; ++c) {
          if constexpr (P::has_values) scale(terms[u][c], scales[u]);
          add_unless(new_run, terms[u][c], sum[c]);
          sum[c] = terms[u][c];
        }
      }
    }
  }
  if ((current & feature_mask) != P::inputs) flush();
}

}  // namespace sparsesmith
