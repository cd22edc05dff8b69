// Kernels that the GPU device uses to check and time the others.
#pragma once

#include "core/comparison.h"
#include "kernels/common/primitives.cuh"

namespace sparsesmith {

/// Slot 0 points to a Comparison and slot 1 to its Mismatches, which start at {0, the largest value}.
template <class P>
SPARSESMITH_DEVICE void compare_elements(const Args& args) {
  const Comparison comparison = *args.get<Comparison>(0);
  unsigned long long count = 0, first = 0;
  for (long long position = blockIdx.x * P::threads + threadIdx.x; position < comparison.count;
       position += gridDim.x * P::threads) {
    if (!element_is_right(comparison, position) && count++ == 0) first = position;
  }
  if (count == 0) return;
  atomicAdd(&args.get<Mismatches>(1)->count, count);
  atomicMin(&args.get<Mismatches>(1)->first, first);
}

/// Each thread reads P::reads vectors from the first `args.rows` vectors, a power of two, of slot 0, at
/// steps of its pitch. A read finds in L1 or L2 only what fits there. Slot 1 is never written, but might be.
template <class P>
SPARSESMITH_DEVICE void read_vectors(const Args& args) {
  const unsigned first = blockIdx.x * P::reads * P::threads + threadIdx.x, mask = args.rows - 1;
  unsigned seen = 0;
#pragma unroll 8
  for (unsigned i = 0; i < P::reads; ++i) {
    const Words<16> words = load_words<16>(args.get<Words<16>>(0) + ((first + i * args.pitch[0]) & mask));
    seen ^= words.at[0] ^ words.at[1] ^ words.at[2] ^ words.at[3];
  }
  if (seen == 1) *args.get<unsigned>(1) = seen;
}

/// Holds the stream for `args.rows` microseconds while the host queues the work to be timed. Waiting for
/// a signal from the host instead would deadlock wherever a launch blocks, as it does under a profiler.
/// If slot 0 is set, it gets the nanoseconds during which this thread was kept off the GPU.
template <class P>
SPARSESMITH_DEVICE void hold_stream(const Args& args) {
  constexpr unsigned long long gap_ns = 100'000;  // Well above the timer's coarsest tick.
  unsigned long long start = 0, now = 0, lost = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  for (unsigned long long before = start; before - start < args.rows * 1000ULL; before = now) {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    if (now - before > gap_ns) lost += now - before;
  }
  if (args.data[0] != nullptr) *args.get<unsigned long long>(0) = lost;
}

}  // namespace sparsesmith
