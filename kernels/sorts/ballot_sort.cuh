// A stable sort for a handful of keys. Block b lists the entries of key b. Every block reads all the keys, so
// the sort is one launch where a counting sort takes three. `keys_at` also gets the end of the warp's
// entries.
#pragma once

#include "kernels/common/primitives.cuh"

namespace sparsesmith {

template <class P, class Source>
SPARSESMITH_DEVICE void sort_by_ballot(int entries, const Source& source) {
  constexpr unsigned in_flight = 16, stride = 32 * in_flight;
  const unsigned own = blockIdx.x, lane = threadIdx.x % 32, each = groups_of(entries, P::threads) * 32;
  const unsigned first = threadIdx.x / 32 * each, end = smaller<unsigned>(entries, first + each);
  unsigned lower = 0, equal = 0;
  Pack<unsigned, in_flight> keys{};
  for (unsigned start = first; start < end; start += stride) {
    keys = source.template keys_at<in_flight>(start + lane, 32, end);
#pragma unroll
    for (const unsigned key : keys.at) {
      lower += key < own;
      equal += key == own;
    }
  }
  auto* shared = static_cast<unsigned*>(shared_memory());
  const unsigned base = scan_block<P::threads>(lower, shared).total;
  const Scan scan = scan_block<P::threads>(equal, shared + 32);
  if (threadIdx.x == 0) source.open(own, base, scan.total);
  if (scan.total == 0) return;
  unsigned next = base + __shfl_sync(whole_warp, scan.before, 0);
  for (unsigned start = first; start < end; start += stride) {
    // A warp with one turn still has its keys.
    if (each > stride) keys = source.template keys_at<in_flight>(start + lane, 32, end);
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
      const unsigned members = __ballot_sync(whole_warp, keys.at[i] == own);
      if (keys.at[i] == own)
        source.place(next + __popc(members & ((1U << lane) - 1)), own, start + 32 * i + lane);
      next += __popc(members);
    }
  }
}

}  // namespace sparsesmith
