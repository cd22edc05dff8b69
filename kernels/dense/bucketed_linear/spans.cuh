// Cuts each bucket's rows into spans, one for each block of a product.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/dense/bucketed_linear/args.h"

namespace sparsesmith {

/// The number of a bucket's first span. It leaves every bucket enough numbers, and needs no sum over buckets.
template <int Span>
SPARSESMITH_DEVICE int first_span(const GroupingArgs& args, int bucket) {
  return args.starts()[bucket] / Span + bucket;
}

/// Up to P::span rows of one bucket. The bucket is P::buckets for rows with a bad one.
template <class P>
struct Span {
  int bucket = 0, count;
  int* rows = static_cast<int*>(shared_memory());

  /// Every thread of the block calls it. Some numbers give a span with no rows.
  SPARSESMITH_DEVICE Span(const ArgsOf<P>& args, int number) {
    if constexpr (P::buckets <= 16) {
#pragma unroll
      for (int b = 1; b <= P::buckets; ++b) bucket += first_span<P::span>(args, b) <= number;
    } else {
      for (int step = power_of_two_from(P::buckets); step > 0; step /= 2)
        bucket +=
            bucket + step <= P::buckets && first_span<P::span>(args, bucket + step) <= number ? step : 0;
    }
    const int* starts = args.starts();
    const int first = starts[bucket] + (number - first_span<P::span>(args, bucket)) * P::span;
    count = smaller(starts[bucket + 1] - first, P::span);
    for (int i = static_cast<int>(threadIdx.x); i < count; i += P::threads)
      rows[i] = args.order(P::buckets)[first + i];
    __syncthreads();
  }

  SPARSESMITH_DEVICE bool is_bad() const { return bucket == P::buckets; }
  SPARSESMITH_DEVICE void* rest_of_shared_memory() const { return rows + P::span; }
};

}  // namespace sparsesmith
