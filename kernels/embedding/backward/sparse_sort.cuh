// Gives `share_reduce` the same sorted entries as row_sort.cuh does, but through a radix sort, which has no
// counter for each table row. It serves a sparse gradient whose table is much larger than the batch. A thread
// takes one entry.
#pragma once

#include "kernels/embedding/backward/row_sort.cuh"

namespace sparsesmith {

template <class P>
SPARSESMITH_DEVICE void pair_rows(const ArgsOf<P>& args) {
  const unsigned entry = blockIdx.x * P::threads + threadIdx.x;
  const unsigned row = trained_rows<P, 1>(args, entry, 1).at[0];
  if (entry < static_cast<unsigned>(args.entries)) elements<SortPair>(args.*P::pairs)[entry] = {row, entry};
  if (RowSort<P>::sums_apart && entry < RowSort<P>{args}.shares())
    elements<unsigned>(args.split_owners)[entry] = no_row;
  survey_bags<P>(args);
}

/// A block takes P::rounds runs of sorted entries. That keeps the grid small, and each block adds up the
/// totals of all earlier ones.
template <class P>
struct SortedRows {
  const ArgsOf<P>& args;

  /// The entries and the distinct rows of each block.
  SPARSESMITH_DEVICE unsigned* block_totals() const { return RowSort<P>{args}.counters(); }
  SPARSESMITH_DEVICE unsigned position(unsigned round) const {
    return (blockIdx.x * P::rounds + round) * P::threads + threadIdx.x;
  }
  /// Gives the table row of a sorted entry, or `no_row` for a position before the first or after the last.
  SPARSESMITH_DEVICE unsigned row_at(unsigned position) const {
    return position < static_cast<unsigned>(args.entries)
               ? elements<SortPair>(args.sorted_pairs)[position].key
               : no_row;
  }
  SPARSESMITH_DEVICE bool begins_segment(unsigned position) const {
    return row_at(position) != no_row && row_at(position - 1) != row_at(position);
  }
  SPARSESMITH_DEVICE unsigned start_of_segment(unsigned position) const {
    const unsigned row = row_at(position);
    unsigned low = 0;
    while (low < position) {
      const unsigned middle = (low + position) / 2;
      if (row_at(middle) < row) {
        low = middle + 1;
      } else {
        position = middle;
      }
    }
    return low;
  }
};

template <class P>
SPARSESMITH_DEVICE void total_segments(const ArgsOf<P>& args) {
  const SortedRows<P> sorted{args};
  KeyTotals mine;
  for (unsigned round = 0; round < P::rounds; ++round) {
    mine.entries += sorted.row_at(sorted.position(round)) != no_row;
    mine.keys += sorted.begins_segment(sorted.position(round));
  }
  const KeyTotals all = mine.over_block<P::threads>(static_cast<unsigned*>(shared_memory()));
  if (threadIdx.x == 0) write_words<8>(sorted.block_totals() + 2 * blockIdx.x, {{all.entries, all.keys}});
}

template <class P>
SPARSESMITH_DEVICE void number_segments(const ArgsOf<P>& args) {
  const SortedRows<P> sorted{args};
  auto* shared = static_cast<unsigned*>(shared_memory());
  const KeyTotals before = KeyTotals::of_earlier_blocks<P::threads>(sorted.block_totals(), shared);
  unsigned distinct = before.keys;
  for (unsigned round = 0; round < P::rounds; ++round) {
    const unsigned position = sorted.position(round), row = sorted.row_at(position);
    const bool begins = sorted.begins_segment(position);
    __syncthreads();
    const Scan segments = scan_block<P::threads>(begins, shared);
    const unsigned place = distinct + segments.before - (begins ? 0 : 1),
                   cut = position / P::share * P::share;
    distinct += segments.total;
    const bool began_earlier = row != no_row && sorted.row_at(cut - 1) == row;
    const bool is_split = began_earlier || (row != no_row && sorted.row_at(cut + P::share) == row);
    clear_split_segments<P>(args, begins && is_split, position, place);
    if (row == no_row) continue;
    if (begins) elements<long long>(args.grad_rows)[place] = row;
    unsigned target = place;
    if (RowSort<P>::sums_apart && is_split)
      target = (began_earlier ? sorted.start_of_segment(position) : position) / P::share;
    place_entry<P>(args, position, target | (is_split ? split_segment : 0),
                   elements<SortPair>(args.sorted_pairs)[position].payload);
  }
  if (blockIdx.x + 1 < gridDim.x || threadIdx.x > 0) return;
  RowSort<P>{args}.sorted_entries() = before.entries + sorted.block_totals()[2 * blockIdx.x];
  *elements<long long>(args.grad_row_count) = distinct;
}

}  // namespace sparsesmith
