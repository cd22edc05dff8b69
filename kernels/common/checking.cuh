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
