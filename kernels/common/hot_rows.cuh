// Finds about the P::hot table rows that a batch uses most, from a sample of it.
//
// A wrong pick costs only time. Equal batches give equal picks in equal places, so a kernel whose order of
// summing depends on them still gives equal bits.
#pragma once

#include "kernels/common/indices.cuh"

namespace sparsesmith {

constexpr unsigned short cold_slot = 0xffffU;

struct HotRows {
  unsigned short* slots;  ///< For each table row: its place among the hot ones, or `cold_slot`.
  unsigned* rows;         ///< For each place: its table row, or P::inputs if it is empty.

  SPARSESMITH_DEVICE explicit HotRows(const Args& args)
      : slots(static_cast<unsigned short*>(args.scratch[region::slots])),
        rows(static_cast<unsigned*>(args.scratch[region::hot_rows])) {}

  SPARSESMITH_DEVICE unsigned slot_of(unsigned feature) const { return load_words<2>(slots + feature).at[0]; }
};

SPARSESMITH_DEVICE unsigned* row_counters(const Args& args) {
  return static_cast<unsigned*>(args.scratch[region::counters]);
}

template <class P>
SPARSESMITH_DEVICE void reset_counters(const Args& args) {
  const unsigned i = blockIdx.x * P::threads + threadIdx.x;
  if (i < P::inputs) row_counters(args)[i] = 0;
}

/// Counts the first P::rows rows of every P::period.
template <class P>
SPARSESMITH_DEVICE void count_sample(const Args& args) {
  for_each_entry<P, 2>(args, static_cast<int>(blockIdx.x) * P::period, P::rows,
                       [&](const Entry& entry) { atomicAdd(row_counters(args) + entry.feature, 1U); });
}

/// The table is dealt into P::hands hands, one for each block, and each hand has an equal number of places.
/// The deal is in runs of 8 rows, which share a sector, and is scrambled, because chess features have
/// patterns at every power of two. Leaves the counters 0.
template <class P>
SPARSESMITH_DEVICE void pick_hot_rows(const Args& args) {
  constexpr unsigned places = P::hot / P::hands, levels = 256;
  static_assert(P::threads >= levels && P::threads >= places);
  constexpr int rounds = groups_of(groups_of(P::inputs, 8 * P::hands) * 8, P::threads);
  const auto row_in = [](int round) {
    const unsigned card = round * P::threads + threadIdx.x, deal = card / 8;
    return (deal * P::hands + (blockIdx.x + (deal * 0x9e3779b9U >> 20)) % P::hands) * 8ULL + card % 8;
  };
  const auto count_in = [&](int round) {
    return row_in(round) < P::inputs ? smaller(row_counters(args)[row_in(round)], levels - 1) : 0;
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
  unsigned *warp_totals = histogram + levels, &bar = warp_totals[96];
  if (threadIdx.x < levels) histogram[threadIdx.x] = 0;
  if (threadIdx.x == 0) bar = 1;
  __syncthreads();
  for_each_row([&](unsigned, unsigned count) {
    if (count > 1) atomicAdd(histogram + count, 1U);
  });
  __syncthreads();

  // Rows above the bar all get a place, and rows at it share what is left.
  const unsigned at_level = threadIdx.x < levels ? histogram[levels - 1 - threadIdx.x] : 0;
  const unsigned above_level = scan_block<P::threads>(at_level, warp_totals).before;
  if (above_level < places && above_level + at_level >= places) bar = levels - 1 - threadIdx.x;
  __syncthreads();
  unsigned above = 0, tied = 0;
  for_each_row([&](unsigned, unsigned count) {
    above += count > bar;
    tied += count == bar;
  });
  const Scan aboves = scan_block<P::threads>(above, warp_totals + 32);
  const Scan ties = scan_block<P::threads>(tied, warp_totals + 64);
  above = aboves.before;
  tied = aboves.total + ties.before;

  const HotRows hot(args);
  const unsigned first = blockIdx.x * places;
  for_each_row([&](unsigned row, unsigned count) {
    const unsigned place = count > bar ? above++ : count == bar ? tied++ : places;
    hot.slots[row] = place < places ? first + place : cold_slot;
    if (place < places) hot.rows[first + place] = row;
    if (count > 0) row_counters(args)[row] = 0;
  });
  if (threadIdx.x < places && threadIdx.x >= aboves.total + ties.total)
    hot.rows[first + threadIdx.x] = P::inputs;
}

}  // namespace sparsesmith
