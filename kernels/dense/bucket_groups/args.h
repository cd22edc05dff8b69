#pragma once

#include "core/args.h"

namespace sparsesmith {

constexpr unsigned bucket_fault = fault_kind<'b', 'u', 'c', 'k'>;

/// The groups are int32. They say where each bucket's rows start in a list, then where the rows with a bad
/// bucket do, and then where it ends. The list follows.
struct GroupingArgs : Args {
  Tensor buckets, groups;
  Scratch own_groups;  ///< It stands in where the caller has no `groups`.

  SPARSESMITH_SHARED int* starts() const {
    return groups.data != nullptr ? elements<int>(groups) : elements<int>(own_groups);
  }
  SPARSESMITH_SHARED int* order(int count) const { return starts() + count + 2; }
};

}  // namespace sparsesmith
