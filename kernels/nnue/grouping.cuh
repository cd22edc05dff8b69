// A counting sort of a batch's entries.
//
// Entries of cold rows are grouped by feature over the whole batch, from the front of the arrays. Where
// P::hot is not 0, those of hot rows are grouped within each tile of args.tile index rows, from the back. A
// block counts its P::rows index rows' hot entries in shared memory, so hot rows make few global atomics.
//
// With P::whole_segments, a table row that no entry names gets one that adds nothing: writing every segment
// then writes the whole gradient, and nothing needs clearing.
#pragma once

#include "kernels/nnue/add_to_table.cuh"
#include "kernels/nnue/gradients.cuh"
#include "kernels/nnue/hot_rows.cuh"

namespace sparsesmith {

template <class P>
struct Grouping {
  static constexpr unsigned sums_pitch = groups_of(P::width, 32) * 128;

  const ArgsOf<P>& args;

  /// After the sort, `row_counters` holds the end of each cold segment, and these follow it.
  SPARSESMITH_DEVICE unsigned& cold_entries() const { return row_counters(args)[P::inputs]; }
  SPARSESMITH_DEVICE unsigned& hot_entries() const { return row_counters(args)[P::inputs + 1U]; }
  SPARSESMITH_DEVICE unsigned& irregular() const { return row_counters(args)[P::inputs + 2U]; }

  /// The sorting blocks of one tile.
  SPARSESMITH_DEVICE int pieces() const { return groups_of(args.tile, P::rows); }
  SPARSESMITH_DEVICE int tiles() const { return larger(1, groups_of(args.rows, args.tile)); }

  /// The position where the hot entries end. Each tile's hot entries begin on a multiple of 8.
  SPARSESMITH_DEVICE unsigned back() const {
    return (static_cast<unsigned>(args.rows) * args.slots + P::inputs + 8 * tiles() + 8) / 8 * 8;
  }

  /// After the sort: where each hot row's segment begins in this tile, and then where the last ends.
  SPARSESMITH_DEVICE unsigned* tile_starts(unsigned tile) const {
    return elements<unsigned>(args.tile_starts) + 1LL * tile * (args.hot + 1);
  }

  /// For each hot row: first how many entries a sorting block has, and then where they begin in the segment.
  SPARSESMITH_DEVICE unsigned* piece_starts(unsigned block) const {
    return elements<unsigned>(args.piece_starts) + 1LL * block * P::hot;
  }

  /// With P::sums_apart, hot rows are summed in scratch memory, and the bias after them.
  SPARSESMITH_DEVICE char* hot_sums(unsigned hot_id) const {
    return elements<char>(args.hot_sums) + 1ULL * hot_id * sums_pitch;
  }

  /// Reports bad inputs in these rows, no more than the block has threads, and notes an irregular one.
  template <class Prologue>
  SPARSESMITH_DEVICE void check_rows(int first, int count) const {
    const int row = first + static_cast<int>(threadIdx.x);
    if (row >= smaller(first + count, args.rows)) return;
    Prologue::check(args, row);
    if (Prologue::tag(args, row) == irregular_row) irregular() = 1;
  }

  template <class Visit>
  SPARSESMITH_DEVICE void with_piece(Visit visit) const {
    const int skipped = static_cast<int>(blockIdx.x % pieces()) * P::rows;
    visit(static_cast<int>(blockIdx.x / pieces()) * args.tile + skipped,
          smaller(P::rows, args.tile - skipped));
  }

  SPARSESMITH_DEVICE void put_hot(unsigned position, const Entry& entry, unsigned hot_id) const {
    const Entries entries(args, position);
    *entries.keys = static_cast<unsigned>(entry.row % args.tile) << P::hot_bits |
                    (P::sums_apart ? hot_id : entry.feature);
    if constexpr (P::has_values) *entries.values = entry.value;
  }

  template <class Prologue>
  SPARSESMITH_DEVICE void put_cold(unsigned position, const Entry& entry) const {
    const Entries entries(args, position);
    *entries.keys = entry.feature;
    *entries.rows = entry.row | (Prologue::tag(args, entry.row) & swapped_row);
    if constexpr (P::has_values) *entries.values = entry.value;
  }

  /// What a deterministic sort places first: a key for the segment or its piece, and the entry's number in
  /// the batch, from 1.
  SPARSESMITH_DEVICE void put_unordered(unsigned position, unsigned key, unsigned number) const {
    const Entries entries(args, position);
    *entries.keys = key;
    *reinterpret_cast<unsigned*>(entries.values) = number;
  }
};

template <class P>
SPARSESMITH_DEVICE void reset_grouping(const ArgsOf<P>& args) {
  const unsigned i = blockIdx.x * P::threads + threadIdx.x;
  if (i < P::inputs + 3U) row_counters(args)[i] = 0;
  if (blockIdx.x == 0) clear_bias<P>(args);
}

/// A warp zeroes where one hot row will be summed.
template <class P>
SPARSESMITH_DEVICE void clear_hot_row(const ArgsOf<P>& args, unsigned hot_id) {
  const unsigned row = hot_id < P::hot ? HotRows(args).rows[hot_id] : P::inputs;
  if (P::sums_apart ? hot_id > P::hot || (hot_id < P::hot && row == P::inputs)
                    : row == P::inputs || args.accumulate)
    return;
  clear_row<P>(P::sums_apart ? Grouping<P>{args}.hot_sums(hot_id) : weight_gradient<P>(args, row, 0));
}

/// Blocks past the batch do the clearing: they wait on memory while the others wait on atomics.
template <class P, class Prologue>
SPARSESMITH_DEVICE void count_entries(const ArgsOf<P>& args) {
  const Grouping<P> grouping{args};
  const unsigned counting = groups_of(args.rows, args.tile) * grouping.pieces();
  if (blockIdx.x >= counting) {
    if constexpr (P::hot > 0)
      clear_hot_row<P>(args, (blockIdx.x - counting) * (P::threads / 32) + threadIdx.x / 32);
    if constexpr (!P::whole_segments) clear_piece<P>(args, blockIdx.x - counting);
    return;
  }
  auto* counts = static_cast<unsigned*>(shared_memory());
  if constexpr (P::hot > 0) {
    for (int hot_id = static_cast<int>(threadIdx.x); hot_id < P::hot; hot_id += P::threads)
      counts[hot_id] = 0;
    __syncthreads();
  }
  grouping.with_piece([&](int first, int count) {
    grouping.template check_rows<Prologue>(first, count);
    for_each_entry<P, (P::hot > 0 ? 4 : 2)>(args, first, count, [&](const Entry& entry) {
      const unsigned hot_id = P::hot > 0 ? HotRows(args).id_of(entry.feature) : not_hot;
      if (hot_id == not_hot) {
        atomicAdd(row_counters(args) + entry.feature, 1U);
      } else {
        atomicAdd(counts + hot_id, 1U);
      }
    });
  });
  if constexpr (P::hot > 0) {
    __syncthreads();
    for (int hot_id = static_cast<int>(threadIdx.x); hot_id < P::hot; hot_id += P::threads)
      grouping.piece_starts(blockIdx.x)[hot_id] = counts[hot_id];
  }
}

/// A thread takes a few neighbouring hot rows. Each segment's pieces lie in order.
template <class P>
SPARSESMITH_DEVICE void allot_tile(const ArgsOf<P>& args, unsigned tile, unsigned* shared) {
  constexpr int each = P::hot > 4 * P::threads ? 8 : 4;
  static_assert(P::hot % each == 0 && P::hot <= each * P::threads);
  using Counts = Pack<unsigned, each>;
  const Grouping<P> grouping{args};
  unsigned* starts = grouping.tile_starts(tile);
  const int first = static_cast<int>(threadIdx.x) * each;
  const int pieces = first < P::hot && args.rows > 0 ? grouping.pieces() : 0;
  auto* counts = reinterpret_cast<Counts*>(grouping.piece_starts(tile * grouping.pieces()) + first);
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
    shared[0] = grouping.back() - atomicAdd(&grouping.hot_entries(), padded) - padded;
    starts[P::hot] = shared[0] + scan.total;
  }
  __syncthreads();
  if (P::deterministic && scan.total + threadIdx.x < padded)
    grouping.put_unordered(shared[0] + scan.total + threadIdx.x, no_row, no_row);
  unsigned start = shared[0] + scan.before;
#pragma unroll
  for (int i = 0; i < each; ++i) {
    if (first + i < P::hot) starts[first + i] = start;
    start += totals.at[i];
  }
}

/// Turns counts into starts. Segments and tiles may lie in any order, so a block takes its range with one
/// atomic.
template <class P>
SPARSESMITH_DEVICE void allot_segments(const ArgsOf<P>& args) {
  constexpr unsigned cold_blocks = groups_of(P::inputs, P::threads);
  auto* shared = static_cast<unsigned*>(shared_memory());
  if constexpr (P::hot > 0) {
    if (blockIdx.x >= cold_blocks) return allot_tile<P>(args, blockIdx.x - cold_blocks, shared);
  }
  const Grouping<P> grouping{args};
  const unsigned feature = blockIdx.x * P::threads + threadIdx.x;
  const bool is_cold = feature < P::inputs && (P::hot == 0 || HotRows(args).id_of(feature) == not_hot);
  const unsigned count = is_cold ? row_counters(args)[feature] : 0;
  const unsigned filler = P::whole_segments && is_cold && count == 0 && !args.accumulate;
  const Scan scan = scan_block<P::threads>(count + filler, shared + 1);
  if (threadIdx.x == 0) shared[0] = atomicAdd(&grouping.cold_entries(), scan.total);
  __syncthreads();
  const unsigned start = shared[0] + scan.before;
  if (is_cold) row_counters(args)[feature] = start + filler;
  if (filler == 0) return;
  const Entries entries(args, start);
  *entries.keys = feature;
  *entries.rows = no_row;
  if constexpr (P::has_values || P::deterministic) *entries.values = 0;
}

template <class P, class Prologue>
SPARSESMITH_DEVICE void place_entries(const ArgsOf<P>& args) {
  const Grouping<P> grouping{args};
  const unsigned tile = blockIdx.x / grouping.pieces();
  auto* cursors = static_cast<unsigned*>(shared_memory());
  if constexpr (P::hot > 0) {
#pragma unroll
    for (int hot_id = static_cast<int>(threadIdx.x); hot_id < P::hot; hot_id += P::threads)
      cursors[hot_id] = grouping.tile_starts(tile)[hot_id] + grouping.piece_starts(blockIdx.x)[hot_id];
    __syncthreads();
  }
  grouping.with_piece([&](int first, int count) {
    for_each_entry<P, (P::hot > 0 ? 4 : 2)>(args, first, count, [&](const Entry& entry) {
      const unsigned hot_id = P::hot > 0 ? HotRows(args).id_of(entry.feature) : not_hot;
      const bool is_cold = hot_id == not_hot;
      const unsigned position =
          is_cold ? atomicAdd(row_counters(args) + entry.feature, 1U) : atomicAdd(cursors + hot_id, 1U);
      if constexpr (P::deterministic) {
        grouping.put_unordered(position, is_cold ? entry.feature : P::inputs + blockIdx.x * P::hot + hot_id,
                               static_cast<unsigned>(entry.row) * args.slots + entry.slot + 1);
      } else if (is_cold) {
        grouping.template put_cold<Prologue>(position, entry);
      } else {
        grouping.put_hot(position, entry, hot_id);
      }
    });
  });
}

}  // namespace sparsesmith
