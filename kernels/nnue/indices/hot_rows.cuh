// Finds about the P::hot table rows that a batch uses most, from a sample of it.
//
// A wrong pick costs only time. Equal batches give equal picks in equal places, so a kernel whose order of
// summing depends on them still gives equal bits.
#pragma once

#include "kernels/nnue/indices/indices.cuh"

namespace sparsesmith {

constexpr unsigned short not_hot = 0xffffU;

struct HotRows {
  unsigned short* ids;  ///< For each table row, its number among the hot ones, or `not_hot`.
  unsigned* rows;       ///< For each such number, its table row, or P::inputs if it is unused.

  SPARSESMITH_DEVICE explicit HotRows(const LayerArgs& args)
      : ids(elements<unsigned short>(args.hot_ids)), rows(elements<unsigned>(args.hot_rows)) {}

  SPARSESMITH_DEVICE unsigned id_of(unsigned feature) const { return load_words<2>(ids + feature).at[0]; }
};

SPARSESMITH_DEVICE unsigned* row_counters(const LayerArgs& args) {
  return elements<unsigned>(args.counters);
}

template <class P>
SPARSESMITH_DEVICE void reset_counters(const ArgsOf<P>& args) {
  const unsigned i = blockIdx.x * P::threads + threadIdx.x;
  if (i < P::inputs) row_counters(args)[i] = 0;
}

/// Counts the table rows of a sample: one entry in P::thinning, from the first P::rows index rows of every
/// P::period.
template <class P>
SPARSESMITH_DEVICE void count_sample(const ArgsOf<P>& args) {
  for_each_entry<P, P::rows / (P::threads / 32)>(
      args, static_cast<int>(blockIdx.x) * P::period, P::rows, [&](const Entry& entry) {
        const unsigned mixed = static_cast<unsigned>(entry.row) * 0x9e3779b9U + entry.slot * 0x7feb352dU;
        if ((mixed ^ mixed >> 15) * 0x846ca68bU <= 0xffffffffU / P::thinning)
          atomicAdd(row_counters(args) + entry.feature, 1U);
      });
}

/// Maps a count to one of 256 rising levels: one for each count up to 16, and then eight for each doubling.
SPARSESMITH_DEVICE unsigned level_of(unsigned count) {
  return count < 16 ? count : (element::bits_of(static_cast<float>(count)) >> 20) - (127 + 2) * 8;
}

/// The table is split into P::partitions partitions, one for each block, and each picks an equal number of
/// hot rows. Groups of 8 rows, whose counters share a sector, go to the partitions in a scrambled order,
/// because chess features have patterns at every power of two. The kernel leaves the counters at 0.
template <class P>
SPARSESMITH_DEVICE void pick_hot_rows(const ArgsOf<P>& args) {
  constexpr unsigned places = P::hot / P::partitions, levels = 256;
  static_assert(P::threads >= levels && P::threads >= places);
  constexpr int rounds = groups_of(groups_of(P::inputs, 8 * P::partitions) * 8, P::threads);
  const auto row_in = [](int round) {
    const unsigned own_row = round * P::threads + threadIdx.x, group = own_row / 8;
    return (group * P::partitions + (blockIdx.x + (group * 0x9e3779b9U >> 20)) % P::partitions) * 8ULL +
           own_row % 8;
  };
  const auto count_in = [&](int round) {
    return row_in(round) < P::inputs ? level_of(row_counters(args)[row_in(round)]) : 0;
  };
  // A thread's counts stay in registers where they are few.
  constexpr int kept = rounds <= 8 ? rounds : 0, unrolled = kept > 0 ? kept : 4;
  unsigned counts[kept + 1];
#pragma unroll
  for (int round = 0; round < kept; ++round) counts[round] = count_in(round);
  const auto for_each_row = [&](auto visit) {
#pragma unroll unrolled
    for (int round = 0; round < rounds; ++round) {
      const unsigned count = kept > 0 ? counts[round] : count_in(round);
      if (row_in(round) < P::inputs) visit(static_cast<unsigned>(row_in(round)), count);
    }
  };
  auto* histogram = static_cast<unsigned*>(shared_memory());
  unsigned *warp_totals = histogram + levels, &threshold = warp_totals[96];
  if (threadIdx.x < levels) histogram[threadIdx.x] = 0;
  if (threadIdx.x == 0) threshold = 1;
  __syncthreads();
  for_each_row([&](unsigned, unsigned count) {
    if (count > 1) atomicAdd(histogram + count, 1U);
  });
  __syncthreads();

  // Every row whose count is above the threshold becomes hot, and rows at the threshold fill what is left.
  const unsigned at_level = threadIdx.x < levels ? histogram[levels - 1 - threadIdx.x] : 0;
  const unsigned above_level = scan_block<P::threads>(at_level, warp_totals).before;
  if (above_level < places && above_level + at_level >= places) threshold = levels - 1 - threadIdx.x;
  __syncthreads();
  unsigned above = 0, tied = 0;
  for_each_row([&](unsigned, unsigned count) {
    above += count > threshold;
    tied += count == threshold;
  });
  const Scan aboves = scan_block<P::threads>(above, warp_totals + 32);
  const Scan ties = scan_block<P::threads>(tied, warp_totals + 64);
  above = aboves.before;
  tied = aboves.total + ties.before;

  const HotRows hot(args);
  const unsigned first = blockIdx.x * places;
  for_each_row([&](unsigned row, unsigned count) {
    const unsigned place = count > threshold ? above++ : count == threshold ? tied++ : places;
    hot.ids[row] = place < places ? first + place : not_hot;
    if (place < places) hot.rows[first + place] = row;
    if (count > 0) row_counters(args)[row] = 0;
  });
  if (threadIdx.x < places && threadIdx.x >= aboves.total + ties.total)
    hot.rows[first + threadIdx.x] = P::inputs;
}

}  // namespace sparsesmith
