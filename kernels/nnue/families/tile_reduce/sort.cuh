// Groups the entries of each tile of args.tile rows by feature, with a counting sort in shared memory.
//
// A tile has P::parts blocks. Each reads all its indices but counts only the features that leave its
// remainder, so that the counters fit. That occupies few multiprocessors, and the blocks after them clear
// the gradients on the others.
#pragma once

#include "kernels/nnue/add_to_table.cuh"
#include "kernels/nnue/gradients.cuh"
#include "kernels/nnue/indices.cuh"

namespace sparsesmith {

template <class P>
struct TileScratch {
  unsigned* count;
  Entries entries;

  SPARSESMITH_DEVICE TileScratch(const ArgsOf<P>& args, unsigned tile)
      : count(elements<unsigned>(args.counters) + tile),
        entries(args, static_cast<long long>(tile) * args.tile * args.slots) {}
};

template <class P>
SPARSESMITH_DEVICE void tile_sort(const ArgsOf<P>& args) {
  const unsigned sorting = groups_of(args.rows, args.tile) * P::parts;
  if (blockIdx.x >= sorting) return clear_piece<P>(args, blockIdx.x - sorting);

  constexpr unsigned counter_count = groups_of(P::inputs, P::parts);
  constexpr int together = P::index_bytes == 4 && !P::has_values ? 8 : 4;
  auto* warp_totals = static_cast<unsigned*>(shared_memory());
  unsigned* counters = warp_totals + 64;
  const unsigned part = blockIdx.x % P::parts;
  const int first_row = static_cast<int>(blockIdx.x / P::parts) * args.tile;
  const TileScratch<P> scratch(args, blockIdx.x / P::parts);

  for (unsigned i = threadIdx.x; i < counter_count; i += P::threads) counters[i] = 0;
  __syncthreads();
  unsigned in_lower_parts = 0;
  for_each_entry<P, together>(args, first_row, args.tile, [&](const Entry& entry) {
    if (entry.feature % P::parts == part) atomicAdd(counters + entry.feature / P::parts, 1U);
    in_lower_parts += entry.feature % P::parts < part;
  });
  unsigned start = scan_block<P::threads>(in_lower_parts, warp_totals).total;

  // Segments may lie in any order, so a thread takes every P::threads-th counter and meets no bank conflict.
  unsigned mine = 0;
  for (unsigned i = threadIdx.x; i < counter_count; i += P::threads) mine += counters[i];
  start += scan_block<P::threads>(mine, warp_totals + 32).before;
  for (unsigned i = threadIdx.x; i < counter_count; i += P::threads) {
    const unsigned count = counters[i];
    counters[i] = start;
    start += count;
  }
  if (part == P::parts - 1 && threadIdx.x == P::threads - 1) *scratch.count = start;
  __syncthreads();

  for_each_entry<P, together>(args, first_row, args.tile, [&](const Entry& entry) {
    if (entry.feature % P::parts != part) return;
    const unsigned position = atomicAdd(counters + entry.feature / P::parts, 1U);
    scratch.entries.keys[position] =
        static_cast<unsigned>(entry.row - first_row) << P::feature_bits | entry.feature;
    if constexpr (P::has_values) scratch.entries.values[position] = entry.value;
  });
}

}  // namespace sparsesmith
