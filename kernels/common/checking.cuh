// Kernels that the GPU device uses to check and time the others.
#pragma once

#include "core/checking_args.h"
#include "kernels/common/primitives.cuh"

namespace sparsesmith {

template <class P>
SPARSESMITH_DEVICE void compare_elements(const CompareArgs& args) {
  const Comparison comparison = *args.comparison;
  unsigned long long count = 0, first = 0;
  for (long long position = blockIdx.x * P::threads + threadIdx.x; position < comparison.count;
       position += gridDim.x * P::threads) {
    if (!element_is_right(comparison, position) && count++ == 0) first = position;
  }
  if (count == 0) return;
  atomicAdd(&args.mismatches->count, count);
  atomicMin(&args.mismatches->first, first);
}

/// Each thread reads P::reads vectors within the footprint, and so finds in L1 or L2 only what fits there.
/// The memory holds zeros, so the store at the end never happens; it keeps the compiler from dropping the
/// reads.
template <class P>
SPARSESMITH_DEVICE void read_vectors(const ReadArgs& args) {
  const unsigned first = blockIdx.x * P::reads * P::threads + threadIdx.x, mask = args.vectors - 1;
  unsigned seen = 0;
#pragma unroll 8
  for (unsigned i = 0; i < P::reads; ++i) {
    const Words<16> words =
        load_words<16>(static_cast<Words<16>*>(args.memory) + ((first + i * args.step) & mask));
    seen ^= words.at[0] ^ words.at[1] ^ words.at[2] ^ words.at[3];
  }
  if (seen == 1) *static_cast<unsigned*>(args.memory) = seen;
}

/// Holds the stream while the host queues the work to be timed. Waiting for
/// a signal from the host instead would deadlock wherever a launch blocks, as it does under a profiler.
template <class P>
SPARSESMITH_DEVICE void hold_stream(const HoldArgs& args) {
  constexpr unsigned long long gap_ns = 100'000;  // Well above the timer's coarsest tick.
  unsigned long long start = 0, now = 0, lost = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  for (unsigned long long before = start; before - start < args.microseconds * 1000; before = now) {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    if (now - before > gap_ns) lost += now - before;
  }
  if (args.lost_ns != nullptr) *args.lost_ns = lost;
}

}  // namespace sparsesmith
