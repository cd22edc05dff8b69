// Sorts the rows by bucket, and cuts each bucket's rows into spans, one for each block of a product.
#pragma once

#include "kernels/common/index.cuh"
#include "kernels/dense/bucketed_linear/args.h"
#include "kernels/sorts/ballot_sort.cuh"

namespace sparsesmith {

/// The sort's source: the rows, with their buckets as keys. A bad bucket is the key P::buckets.
template <class P>
struct BucketedRows {
  const ArgsOf<P>& args;

  template <int Count>
  SPARSESMITH_DEVICE Pack<unsigned, Count> keys_at(unsigned first, unsigned step, unsigned end) const {
    Pack<unsigned, Count> keys;
#pragma unroll
    for (unsigned i = 0; i < Count; ++i) {
      const Index<P> bucket = first + i * step < end ? elements<Index<P>>(args.buckets)[first + i * step] : 0;
      keys.at[i] = first + i * step >= end              ? ~0U
                   : bucket < 0 || bucket >= P::buckets ? P::buckets
                                                        : static_cast<unsigned>(bucket);
    }
    return keys;
  }

  SPARSESMITH_DEVICE void open(unsigned bucket, unsigned start, unsigned count) const {
    elements<unsigned>(args.starts)[bucket + 1] = start + count;
    if (bucket == 0) *elements<unsigned>(args.starts) = 0;
  }

  SPARSESMITH_DEVICE void place(unsigned position, unsigned bucket, unsigned row) const {
    elements<unsigned>(args.order)[position] = row;
    if (bucket == P::buckets) report(args, bucket_fault, elements<Index<P>>(args.buckets)[row], P::buckets);
  }
};

template <class P>
SPARSESMITH_DEVICE void group_rows(const ArgsOf<P>& args) {
  sort_by_ballot<P>(args.rows, BucketedRows<P>{args});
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
