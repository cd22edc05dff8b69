// Sorts the entries of each tile of args.tile index rows into one word each. The sort occupies few
// multiprocessors, so the blocks after its own clear the gradients on the others.
#pragma once

#include "kernels/nnue/backward/add_to_table.cuh"
#include "kernels/nnue/backward/gradients.cuh"
#include "kernels/nnue/indices/indices.cuh"
#include "kernels/sorts/tile_sort.cuh"

namespace sparsesmith {

template <class P>
struct TileEntries {
  const ArgsOf<P>& args;
  int first_row;
  unsigned* count;
  Entries entries;

  SPARSESMITH_DEVICE TileEntries(const ArgsOf<P>& args, unsigned tile)
      : args(args),
        first_row(static_cast<int>(tile) * args.tile),
        count(elements<unsigned>(args.counters) + tile),
        entries(args, static_cast<long long>(tile) * args.tile * args.slots) {}

  template <class Visit>
  SPARSESMITH_DEVICE void for_each(Visit visit) const {
    for_each_entry<P, P::rows_in_flight>(args, first_row, args.tile,
                                         [&](const Entry& entry) { visit(entry.feature, entry); });
  }

  static SPARSESMITH_DEVICE unsigned room_for(unsigned length) { return length; }
  static SPARSESMITH_DEVICE unsigned open(unsigned, unsigned start, unsigned) { return start; }

  SPARSESMITH_DEVICE unsigned claim(unsigned room, unsigned lower, unsigned* shared) const {
    const unsigned start = scan_block<P::threads>(lower, shared).total;
    if (blockIdx.x % P::parts == P::parts - 1 && threadIdx.x == 0) *count = start + room;
    return start;
  }

  SPARSESMITH_DEVICE void place(unsigned position, unsigned feature, const Entry& entry) const {
    entries.keys[position] = static_cast<unsigned>(entry.row - first_row) << P::feature_bits | feature;
    if constexpr (P::has_values) entries.values[position] = entry.value;
  }
};

template <class P>
SPARSESMITH_DEVICE void tile_sort(const ArgsOf<P>& args) {
  const unsigned sorting = groups_of(args.rows, args.tile) * P::parts;
  if (blockIdx.x >= sorting) return clear_piece<P>(args, blockIdx.x - sorting);
  sort_tile<P>(TileEntries<P>(args, blockIdx.x / P::parts));
}

}  // namespace sparsesmith
