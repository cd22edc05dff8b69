// A counting sort of one tile's entries, with its counters in shared memory, so it makes no global atomic for
// an entry.
//
// A tile has P::parts blocks. Each reads all the tile's entries but counts only the keys that leave its
// remainder, so that the counters fit. The source also has `room_for(count)`, the room that a segment takes,
// and `claim(room, lower, shared)`, which the whole block calls and which gives the start of the block's
// room. `lower` is the number of entries of lower parts that the thread has seen. `open` gives a segment's
// first position.
#pragma once

#include "kernels/common/primitives.cuh"

namespace sparsesmith {

template <class P, class Source>
SPARSESMITH_DEVICE void sort_tile(const Source& source) {
  constexpr unsigned counter_count = groups_of(P::inputs, P::parts);
  auto* warp_totals = static_cast<unsigned*>(shared_memory());
  unsigned* counters = warp_totals + 64;
  const unsigned part = blockIdx.x % P::parts;

  for (unsigned i = threadIdx.x; i < counter_count; i += P::threads) counters[i] = 0;
  __syncthreads();
  unsigned in_lower_parts = 0;
  source.for_each([&](unsigned key, const auto&) {
    if (key % P::parts == part) atomicAdd(counters + key / P::parts, 1U);
    in_lower_parts += key % P::parts < part;
  });
  __syncthreads();

  // Segments may lie in any order, so a thread takes every P::threads-th counter and meets no bank conflict.
  unsigned mine = 0;
  for (unsigned i = threadIdx.x; i < counter_count; i += P::threads) mine += Source::room_for(counters[i]);
  const Scan scan = scan_block<P::threads>(mine, warp_totals);
  unsigned start = source.claim(scan.total, in_lower_parts, warp_totals + 32) + scan.before;
  for (unsigned i = threadIdx.x; i < counter_count; i += P::threads) {
    const unsigned count = counters[i];
    if (count == 0) continue;
    counters[i] = source.open(i * P::parts + part, start, count);
    start += Source::room_for(count);
  }
  __syncthreads();

  source.for_each([&](unsigned key, const auto& entry) {
    if (key % P::parts == part) source.place(atomicAdd(counters + key / P::parts, 1U), key, entry);
  });
}

}  // namespace sparsesmith
