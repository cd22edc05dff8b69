// A counting sort of a batch of args.rows rows with args.slots slots each, in three kernels: count, allot and
// place.
//
// Entries of cold keys are grouped over the whole batch, from the front of the arrays. Where P::hot is not 0,
// entries of hot keys are grouped within each tile of args.tile rows, from the back. A block takes a piece of
// P::rows rows, and counts its hot entries in shared memory, so hot keys make few global atomics.
//
// The source also has `hot_id(key)`, which gives a hot key's number or else `Source::cold`, and for
// ordering.cuh `number_of(entry)`. With P::whole_segments, a cold key that no entry has gets a segment of one
// position, which `open` must fill. `open` is called for no other segment. Every thread that allots a key's
// segment calls `allotted(key, is_cold, start, count, shared)`, where `shared` has 32 words.
#pragma once

#include "kernels/common/segments.cuh"

namespace sparsesmith {

template <class P>
struct BatchSort {
  const ArgsOf<P>& args;

  /// After the sort, these hold the end of each cold segment. The two totals follow them.
  SPARSESMITH_DEVICE unsigned* counters() const { return elements<unsigned>(args.counters); }
  SPARSESMITH_DEVICE unsigned& cold_entries() const { return counters()[P::inputs]; }
  SPARSESMITH_DEVICE unsigned& hot_entries() const { return counters()[P::inputs + 1U]; }

  /// The sorting blocks of one tile.
  SPARSESMITH_DEVICE int pieces() const { return groups_of(args.tile, P::rows); }
  SPARSESMITH_DEVICE int tiles() const { return larger(1, groups_of(args.rows, args.tile)); }

  /// The position where the hot entries end. Each tile's hot entries begin on a multiple of 8.
  SPARSESMITH_DEVICE unsigned back() const {
    return (static_cast<unsigned>(args.rows) * args.slots + P::inputs + 8 * tiles() + 8) / 8 * 8;
  }

  /// After the sort: where each hot key's segment begins in this tile, and then where the last ends.
  SPARSESMITH_DEVICE unsigned* tile_starts(unsigned tile) const {
    return elements<unsigned>(args.tile_starts) + 1LL * tile * (args.hot + 1);
  }

  /// For each hot key: first how many entries a sorting block has, and then where they begin in the segment.
  SPARSESMITH_DEVICE unsigned* piece_starts(unsigned block) const {
    return elements<unsigned>(args.piece_starts) + 1LL * block * P::hot;
  }

  /// A deterministic sort first stores a key for the segment or its piece, and the entry's number in the
  /// batch, counted from 1.
  SPARSESMITH_DEVICE void put_unordered(unsigned position, unsigned key, unsigned number) const {
    const Entries entries(args, position);
    *entries.keys = key;
    *reinterpret_cast<unsigned*>(entries.values) = number;
  }
};

template <class P, class Source>
SPARSESMITH_DEVICE void count_piece(const ArgsOf<P>& args, const Source& source) {
  const BatchSort<P> sort{args};
  auto* counts = static_cast<unsigned*>(shared_memory());
  if constexpr (P::hot > 0) {
    for (int hot_id = static_cast<int>(threadIdx.x); hot_id < P::hot; hot_id += P::threads)
      counts[hot_id] = 0;
    __syncthreads();
  }
  source.for_each([&](unsigned key, const auto&) {
    const unsigned hot_id = source.hot_id(key);
    if (hot_id == Source::cold) {
      atomicAdd(sort.counters() + key, 1U);
    } else {
      atomicAdd(counts + hot_id, 1U);
    }
  });
  if constexpr (P::hot > 0) {
    __syncthreads();
    for (int hot_id = static_cast<int>(threadIdx.x); hot_id < P::hot; hot_id += P::threads)
      sort.piece_starts(blockIdx.x)[hot_id] = counts[hot_id];
  }
}

/// A thread takes so many neighbouring hot keys.
template <class P>
constexpr int hot_keys_each = P::hot > 4 * P::threads ? 8 : 4;

/// Each segment's pieces lie in order.
template <class P>
SPARSESMITH_DEVICE void allot_tile(const ArgsOf<P>& args, unsigned tile, unsigned* shared) {
  constexpr int each = hot_keys_each<P>;
  static_assert(P::hot % each == 0 && P::hot <= each * P::threads);
  using Counts = Pack<unsigned, each>;
  const BatchSort<P> sort{args};
  unsigned* starts = sort.tile_starts(tile);
  const int first = static_cast<int>(threadIdx.x) * each;
  const int pieces = first < P::hot && args.rows > 0 ? sort.pieces() : 0;
  auto* counts = reinterpret_cast<Counts*>(sort.piece_starts(tile * sort.pieces()) + first);
  Counts totals{};
#pragma unroll 4
  for (int piece = 0; piece < pieces; ++piece) {
    const Counts own = counts[piece * (P::hot / each)];
    counts[piece * (P::hot / each)] = totals;
#pragma unroll
    for (int i = 0; i < each; ++i) totals.at[i] += own.at[i];
  }
  unsigned mine = 0;
#pragma unroll
  for (int i = 0; i < each; ++i) mine += totals.at[i];
  const Scan scan = scan_block<P::threads>(mine, shared + 1);
  const unsigned padded = (scan.total + 7) / 8 * 8;
  if (threadIdx.x == 0) {
    shared[0] = sort.back() - atomicAdd(&sort.hot_entries(), padded) - padded;
    starts[P::hot] = shared[0] + scan.total;
  }
  __syncthreads();
  if (P::deterministic && scan.total + threadIdx.x < padded)
    sort.put_unordered(shared[0] + scan.total + threadIdx.x, no_row, no_row);
  unsigned start = shared[0] + scan.before;
#pragma unroll
  for (int i = 0; i < each; ++i) {
    if (first + i < P::hot) starts[first + i] = start;
    start += totals.at[i];
  }
}

/// Turns counts into starts. Segments and tiles may lie in any order, so a block takes its range with one
/// atomic.
template <class P, class Source>
SPARSESMITH_DEVICE void allot_batch(const ArgsOf<P>& args, const Source& source) {
  constexpr unsigned cold_blocks = groups_of(P::inputs, P::threads);
  auto* shared = static_cast<unsigned*>(shared_memory());
  if constexpr (P::hot > 0) {
    if (blockIdx.x >= cold_blocks) return allot_tile<P>(args, blockIdx.x - cold_blocks, shared);
  }
  const BatchSort<P> sort{args};
  const unsigned key = blockIdx.x * P::threads + threadIdx.x;
  const bool is_cold = key < P::inputs && source.hot_id(key) == Source::cold;
  const unsigned count = is_cold ? sort.counters()[key] : 0;
  const unsigned filler = P::whole_segments && is_cold && count == 0 && !args.accumulate;
  const Scan scan = scan_block<P::threads>(count + filler, shared + 1);
  if (threadIdx.x == 0) shared[0] = atomicAdd(&sort.cold_entries(), scan.total);
  __syncthreads();
  const unsigned start = shared[0] + scan.before;
  if (is_cold) sort.counters()[key] = start + filler;
  if (filler != 0) source.open(key, start, count);
  source.allotted(key, is_cold, start, count, shared + 1);
}

/// A hot entry is placed with its key's number among the hot ones, through the source's `place_hot`.
template <class P, class Source>
SPARSESMITH_DEVICE void place_piece(const ArgsOf<P>& args, const Source& source) {
  const BatchSort<P> sort{args};
  const unsigned tile = blockIdx.x / sort.pieces();
  auto* cursors = static_cast<unsigned*>(shared_memory());
  if constexpr (P::hot > 0) {
#pragma unroll
    for (int hot_id = static_cast<int>(threadIdx.x); hot_id < P::hot; hot_id += P::threads)
      cursors[hot_id] = sort.tile_starts(tile)[hot_id] + sort.piece_starts(blockIdx.x)[hot_id];
    __syncthreads();
  }
  source.for_each([&](unsigned key, const auto& entry) {
    const unsigned hot_id = source.hot_id(key);
    const bool is_cold = hot_id == Source::cold;
    const unsigned position =
        is_cold ? atomicAdd(sort.counters() + key, 1U) : atomicAdd(cursors + hot_id, 1U);
    if constexpr (P::deterministic) {
      sort.put_unordered(position, is_cold ? key : P::inputs + blockIdx.x * P::hot + hot_id,
                         source.number_of(entry));
    } else if (is_cold) {
      source.place(position, key, entry);
    } else {
      source.place_hot(position, hot_id, entry);
    }
  });
}

/// It is `place_piece` for hot entries of one word, `source.hot_word(hot_id, entry)`, whose low bits are the
/// key's number. A warp's entries all have different keys, so each would cost L2 a sector of its own. Here up
/// to P::staged of them are first sorted in shared memory, and then stored in runs.
template <class P, class Source>
SPARSESMITH_DEVICE void place_piece_in_runs(const ArgsOf<P>& args, const Source& source) {
  constexpr int each = hot_keys_each<P>;
  using Counts = Pack<unsigned, each>;
  const BatchSort<P> sort{args};
  auto* cursors = static_cast<unsigned*>(shared_memory());
  unsigned *staged = cursors + P::hot, *words = Entries(args).keys;
  const int first = static_cast<int>(threadIdx.x) * each;
  Counts starts{}, counts{};
  unsigned mine = 0;
  if (first < P::hot) {
    const unsigned* segments = sort.tile_starts(blockIdx.x / sort.pieces()) + first;
    const bool is_last = (blockIdx.x + 1) % sort.pieces() == 0;
    starts = *reinterpret_cast<const Counts*>(sort.piece_starts(blockIdx.x) + first);
    if (!is_last) counts = *reinterpret_cast<const Counts*>(sort.piece_starts(blockIdx.x + 1) + first);
#pragma unroll
    for (int i = 0; i < each; ++i) {
      counts.at[i] = (is_last ? segments[i + 1] - segments[i] : counts.at[i]) - starts.at[i];
      starts.at[i] += segments[i];
      mine += counts.at[i];
    }
  }
  const Scan scan = scan_block<P::threads>(mine, staged + P::staged);
  const bool fits = scan.total <= P::staged;
  Counts shifts;
  unsigned before = scan.before;
#pragma unroll
  for (int i = 0; i < each; ++i) {
    if (first < P::hot) cursors[first + i] = fits ? before : starts.at[i];
    shifts.at[i] = starts.at[i] - before;
    before += counts.at[i];
  }
  __syncthreads();
  source.for_each([&](unsigned key, const auto& entry) {
    const unsigned hot_id = source.hot_id(key);
    if (hot_id == Source::cold) return source.place(atomicAdd(sort.counters() + key, 1U), key, entry);
    (fits ? staged : words)[atomicAdd(cursors + hot_id, 1U)] = source.hot_word(hot_id, entry);
  });
  if (!fits) return;
  __syncthreads();
  if (first < P::hot) *reinterpret_cast<Counts*>(cursors + first) = shifts;
  __syncthreads();
  for (unsigned i = threadIdx.x; i < scan.total; i += P::threads)
    words[i + cursors[staged[i] % (1U << P::hot_bits)]] = staged[i];
}

}  // namespace sparsesmith
