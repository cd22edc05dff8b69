// A counting sort of a flat list of args.entries entries, with a counter for each key. It makes one round of
// atomics, and few of them are global, however skewed the keys are.
//
// With P::compact, the distinct keys are numbered in rising order, and those numbers stand for the keys in
// `place`. Where P::share is 0, that is all that the sort does. The whole warp calls `open`, also for empty
// segments, and with the key's number as a last argument. It gives flags in the top bit, which `place` gets
// back with the segment's start.
#pragma once

#include "kernels/common/segments.cuh"
#include "kernels/sorts/source.h"

namespace sparsesmith {

template <class P>
struct HashedSort {
  static constexpr unsigned counter_vectors = groups_of(P::inputs, 4);

  const ArgsOf<P>& args;

  SPARSESMITH_DEVICE unsigned* header() const { return elements<unsigned>(args.counters); }
  SPARSESMITH_DEVICE unsigned& distinct_keys() const { return header()[0]; }
  SPARSESMITH_DEVICE unsigned& sorted_entries() const { return header()[1]; }
  /// For each key: first the number of its entries, and then where they start, or `no_row` if it has none.
  SPARSESMITH_DEVICE unsigned* counters() const { return header() + sort_header_words; }
  /// The numbers of entries and of distinct keys in each block's span of the keys.
  SPARSESMITH_DEVICE unsigned* span_totals() const { return counters() + 4ULL * counter_vectors; }

  /// The whole grid calls it.
  SPARSESMITH_DEVICE void reset() const {
    for (unsigned i = blockIdx.x * P::threads + threadIdx.x; i < sort_header_words / 4 + counter_vectors;
         i += gridDim.x * P::threads)
      write_words<16>(header() + 4ULL * i, {});
  }

  /// Calls `visit(first_key, counts)` with four counts in each thread, until the block's span is through.
  template <class Visit>
  SPARSESMITH_DEVICE void for_each_count(Visit visit) const {
#pragma unroll 1
    for (unsigned round = 0; round < P::rounds; ++round) {
      const unsigned vector = (blockIdx.x * P::rounds + round) * P::threads + threadIdx.x;
      Pack<unsigned, 4> counts{};
      if (vector < counter_vectors) counts = read_words<16>(counters() + 4ULL * vector);
      visit(4 * vector, counts);
    }
  }
};

/// A block counts its entries in a hash table first, so that even the hottest key costs it one global atomic.
/// A key that finds both of its cells taken goes to the global counter alone. The atomics' results are the
/// ranks.
template <class P, class Source>
SPARSESMITH_DEVICE void count_hashed(const ArgsOf<P>& args, const Source& source) {
  constexpr unsigned cells = P::threads * P::each;
  auto* holders = static_cast<unsigned*>(shared_memory());
  unsigned *counts = holders + cells, *counters = HashedSort<P>{args}.counters();
  const unsigned first = blockIdx.x * cells + threadIdx.x;
  if (blockIdx.x * cells >= static_cast<unsigned>(args.entries)) return;
  const auto keys = source.template keys_at<P::each>(first, P::threads);
  unsigned cell[P::each], rank[P::each], base[P::each];
#pragma unroll
  for (unsigned i = 0; i < P::each; ++i) {
    holders[i * P::threads + threadIdx.x] = no_row;
    counts[i * P::threads + threadIdx.x] = 0;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < P::each; ++i) {
    const unsigned key = keys.at[i];
    if (key == no_row) continue;
    const auto claim = [&](unsigned at) {
      const unsigned holder = atomicCAS(holders + at, no_row, key);
      return holder == no_row || holder == key;
    };
    const unsigned hash = key * 0x9e3779b1U, home = (hash >> 18) % cells, spare = (hash >> 5) % cells;
    cell[i] = claim(home) ? home : claim(spare) ? spare : no_row;
    if (cell[i] == no_row) {
      rank[i] = atomicAdd(counters + key, 1U);
    } else {
      rank[i] = atomicAdd(counts + cell[i], 1U);
    }
  }
  __syncthreads();
#pragma unroll
  for (unsigned i = 0; i < P::each; ++i) {
    const unsigned at = i * P::threads + threadIdx.x;
    base[i] = 0;
    if (holders[at] != no_row) base[i] = atomicAdd(counters + holders[at], counts[at]);
  }
  if constexpr (P::share > 0) {
#pragma unroll
    for (unsigned i = 0; i < P::each; ++i) counts[i * P::threads + threadIdx.x] = base[i];
    __syncthreads();
#pragma unroll
    for (unsigned i = 0; i < P::each; ++i) {
      if (keys.at[i] == no_row) continue;
      elements<unsigned>(args.ranks)[first + i * P::threads] =
          rank[i] + (cell[i] == no_row ? 0 : counts[cell[i]]);
    }
  }
}

struct KeyTotals {
  unsigned entries = 0, keys = 0;

  SPARSESMITH_DEVICE void add(const Pack<unsigned, 4>& counts) {
#pragma unroll
    for (const unsigned count : counts.at) {
      entries += count;
      keys += count != 0;
    }
  }

  /// `shared` is 64 words.
  template <int Threads>
  SPARSESMITH_DEVICE KeyTotals over_block(unsigned* shared) const {
    return {scan_block<Threads>(entries, shared).total, scan_block<Threads>(keys, shared + 32).total};
  }

  /// `totals` has the two numbers of each block of the grid.
  template <int Threads>
  static SPARSESMITH_DEVICE KeyTotals of_earlier_blocks(const unsigned* totals, unsigned* shared) {
    KeyTotals mine;
    for (unsigned block = threadIdx.x; block < blockIdx.x; block += Threads) {
      mine.entries += totals[2 * block];
      mine.keys += totals[2 * block + 1];
    }
    return mine.over_block<Threads>(shared);
  }
};

template <class P>
SPARSESMITH_DEVICE void total_spans(const ArgsOf<P>& args) {
  const HashedSort<P> sort{args};
  KeyTotals mine;
  sort.for_each_count([&](unsigned, const Pack<unsigned, 4>& counts) { mine.add(counts); });
  const KeyTotals all = mine.over_block<P::threads>(static_cast<unsigned*>(shared_memory()));
  if (threadIdx.x == 0) write_words<8>(sort.span_totals() + 2 * blockIdx.x, {{all.entries, all.keys}});
}

/// Turns counts into starts. Unless the keys must be in order, a block takes its range with one atomic.
template <class P, class Source>
SPARSESMITH_DEVICE void allot_hashed(const ArgsOf<P>& args, const Source& source) {
  const HashedSort<P> sort{args};
  auto* shared = static_cast<unsigned*>(shared_memory());
  KeyTotals before;
  if constexpr (P::compact) before = KeyTotals::of_earlier_blocks<P::threads>(sort.span_totals(), shared);
  sort.for_each_count([&](unsigned first_key, const Pack<unsigned, 4>& counts) {
    KeyTotals mine;
    mine.add(counts);
    __syncthreads();
    const Scan entries = scan_block<P::threads>(mine.entries, shared);
    Scan keys{};
    if constexpr (P::compact) {
      keys = scan_block<P::threads>(mine.keys, shared + 32);
    } else {
      if (threadIdx.x == 0) shared[32] = atomicAdd(&sort.sorted_entries(), entries.total);
      __syncthreads();
      before.entries = shared[32];
    }
    unsigned start = before.entries + entries.before, number = before.keys + keys.before;
    before = {before.entries + entries.total, before.keys + keys.total};
    Pack<unsigned, 4> starts, numbers;
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      const unsigned count = counts.at[i], flags = source.open(first_key + i, start, count, number);
      starts.at[i] = count == 0 ? no_row : start | flags;
      numbers.at[i] = count == 0 ? no_row : number;
      start += count;
      number += count != 0;
    }
    if (first_key >= P::inputs) return;
    write_words<16>(sort.counters() + first_key, starts);
    if constexpr (P::compact) write_words<16>(elements<unsigned>(args.distinct_places) + first_key, numbers);
  });
  if (!P::compact || blockIdx.x + 1 < gridDim.x || threadIdx.x > 0) return;
  sort.sorted_entries() = before.entries;
  sort.distinct_keys() = before.keys;
}

/// Here `place` takes a position as two numbers: the segment's flagged start, and the entry's rank in the
/// segment.
template <class P, class Source>
SPARSESMITH_DEVICE void place_hashed(const ArgsOf<P>& args, const Source& source) {
  const unsigned first = blockIdx.x * (P::threads * P::each) + threadIdx.x;
  const auto keys = source.template keys_at<P::each>(first, P::threads);
  unsigned starts[P::each], ranks[P::each], targets[P::each];
#pragma unroll
  for (unsigned i = 0; i < P::each; ++i) {
    starts[i] = ranks[i] = 0;
    targets[i] = keys.at[i];
    if (keys.at[i] == no_row) continue;
    starts[i] = load_words<4>(HashedSort<P>{args}.counters() + keys.at[i]).at[0];
    ranks[i] = load_once(elements<unsigned>(args.ranks) + (first + i * P::threads));
    if constexpr (P::compact)
      targets[i] = load_words<4>(elements<unsigned>(args.distinct_places) + keys.at[i]).at[0];
  }
#pragma unroll
  for (unsigned i = 0; i < P::each; ++i) {
    if (keys.at[i] != no_row) source.place(starts[i], ranks[i], targets[i], first + i * P::threads);
  }
}

}  // namespace sparsesmith
