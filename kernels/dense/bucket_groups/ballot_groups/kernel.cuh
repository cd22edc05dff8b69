// Sorts the rows by bucket.
#pragma once

#include "kernels/common/index.cuh"
#include "kernels/dense/bucket_groups/args.h"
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
    args.starts()[bucket + 1] = static_cast<int>(start + count);
    if (bucket == 0) *args.starts() = 0;
  }

  SPARSESMITH_DEVICE void place(unsigned position, unsigned bucket, unsigned row) const {
    args.order(P::buckets)[position] = static_cast<int>(row);
    if (bucket == P::buckets) report(args, bucket_fault, elements<Index<P>>(args.buckets)[row], P::buckets);
  }
};

template <class P>
SPARSESMITH_DEVICE void group_rows(const ArgsOf<P>& args) {
  sort_by_ballot<P>(args.rows, BucketedRows<P>{args});
}

}  // namespace sparsesmith
