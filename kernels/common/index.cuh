// The type of the indices that a kernel reads, and their range check.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/common/table_args.h"

namespace sparsesmith {

template <int Bytes>
struct IndexOfSize {
  using Signed = int;
  using Unsigned = unsigned;
};

template <>
struct IndexOfSize<8> {
  using Signed = long long;
  using Unsigned = unsigned long long;
};

template <class P>
using Index = typename IndexOfSize<P::index_bytes>::Signed;

template <class P>
SPARSESMITH_DEVICE bool is_table_row(Index<P> index) {
  using Unsigned = typename IndexOfSize<P::index_bytes>::Unsigned;
  return static_cast<Unsigned>(index) < static_cast<Unsigned>(P::inputs);
}

}  // namespace sparsesmith
