// Sorts the rows by bucket, and cuts each bucket's rows into spans, one for each block of a product.
#pragma once

#include "kernels/common/index.cuh"
#include "kernels/dense/bucketed_linear/args.h"

namespace sparsesmith {

/// Block b lists the rows of bucket b, in their own order. One more block lists those with a bad bucket.
/// Every block reads all the buckets, which is one launch where a counting sort takes three.
template <class P>
SPARSESMITH_DEVICE void group_rows(const ArgsOf<P>& args) {
  constexpr int in_flight = 8, stride = 32 * in_flight;
  const int own = static_cast<int>(blockIdx.x), lane = static_cast<int>(threadIdx.x % 32);
  const int each = groups_of(args.rows, P::threads) * 32, first = static_cast<int>(threadIdx.x / 32) * each,
            end = smaller(args.rows, first + each);
  const Index<P>* buckets = elements<const Index<P>>(args.buckets);
  const auto read_keys = [&](int start, int (&keys)[in_flight]) {
#pragma unroll
    for (int j = 0; j < in_flight; ++j) {
      const int row = start + 32 * j + lane;
      const Index<P> bucket = row < end ? buckets[row] : 0;
      keys[j] = row >= end                           ? P::buckets + 1
                : bucket < 0 || bucket >= P::buckets ? P::buckets
                                                     : static_cast<int>(bucket);
    }
  };
  int keys[in_flight];
  unsigned lower = 0, equal = 0;
  for (int start = first; start < end; start += stride) {
    read_keys(start, keys);
#pragma unroll
    for (const int key : keys) {
      lower += key < own;
      equal += key == own;
    }
  }
  auto* shared = static_cast<unsigned*>(shared_memory());
  const unsigned base = scan_block<P::threads>(lower, shared).total;
  const Scan scan = scan_block<P::threads>(equal, shared + 32);
  if (threadIdx.x == 0) {
    elements<unsigned>(args.starts)[own + 1] = base + scan.total;
    if (own == 0) *elements<unsigned>(args.starts) = 0;
  }
  if (scan.total == 0) return;
  unsigned next = base + __shfl_sync(whole_warp, scan.before, 0);
  for (int start = first; start < end; start += stride) {
    read_keys(start, keys);
#pragma unroll
    for (int j = 0; j < in_flight; ++j) {
      const unsigned members = __ballot_sync(whole_warp, keys[j] == own);
      if (keys[j] == own) {
        const int row = start + 32 * j + lane;
        elements<int>(args.order)[next + __popc(members & ((1U << lane) - 1))] = row;
        if (own == P::buckets) report(args, bucket_fault, buckets[row], P::buckets);
      }
      next += __popc(members);
    }
  }
}

/// The number of a bucket's first span. It leaves every bucket enough numbers, and needs no sum over buckets.
template <class P>
SPARSESMITH_DEVICE int first_span(const ArgsOf<P>& args, int bucket) {
  return elements<const int>(args.starts)[bucket] / P::span + bucket;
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
      for (int b = 1; b <= P::buckets; ++b) bucket += first_span<P>(args, b) <= number;
    } else {
      for (int step = power_of_two_from(P::buckets); step > 0; step /= 2)
        bucket += bucket + step <= P::buckets && first_span<P>(args, bucket + step) <= number ? step : 0;
    }
    const int* starts = elements<const int>(args.starts);
    const int first = starts[bucket] + (number - first_span<P>(args, bucket)) * P::span;
    count = smaller(starts[bucket + 1] - first, P::span);
    for (int i = static_cast<int>(threadIdx.x); i < count; i += P::threads)
      rows[i] = elements<const int>(args.order)[first + i];
    __syncthreads();
  }

  SPARSESMITH_DEVICE bool is_bad() const { return bucket == P::buckets; }
  SPARSESMITH_DEVICE float* rest_of_shared_memory() const { return reinterpret_cast<float*>(rows + P::span); }
};

}  // namespace sparsesmith
