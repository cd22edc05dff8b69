// The rows that `copy_rows` takes on its way to and from the distinct rows, after a compact sort.
#pragma once

#include "kernels/embedding/forward/copy.cuh"

namespace sparsesmith {

template <class P>
SPARSESMITH_DEVICE auto listed_rows(const Scratch& list, unsigned first, unsigned count) {
  Pack<unsigned, P::in_flight> rows;
#pragma unroll
  for (unsigned u = 0; u < P::in_flight; ++u)
    rows.at[u] = first + u < count ? elements<unsigned>(list)[first + u] : no_row;
  return rows;
}

/// This pick takes each row in use from the table, once.
template <class P>
struct DistinctRows {
  static constexpr bool or_bias = false;
  static SPARSESMITH_DEVICE unsigned count(const ArgsOf<P>& args) {
    return *elements<unsigned>(args.counters);
  }
  static SPARSESMITH_DEVICE auto rows(const ArgsOf<P>& args, unsigned first) {
    return listed_rows<P>(args.distinct_rows, first, count(args));
  }
};

/// This pick takes one of the distinct rows' outputs for each index.
template <class P>
struct RowsOfIndices : LookedUpRows<P> {
  static constexpr bool or_bias = P::has_bias;
  static SPARSESMITH_DEVICE auto rows(const ArgsOf<P>& args, unsigned first) {
    auto found = LookedUpRows<P>::rows(args, first);
#pragma unroll
    for (unsigned& row : found.at)
      row = row == no_row ? no_row : elements<unsigned>(args.distinct_places)[row];
    return found;
  }
};

/// This pick takes one of the distinct rows' gradients for each row of the table.
template <class P>
struct RowsOfTable {
  static constexpr bool or_bias = false;
  static SPARSESMITH_DEVICE unsigned count(const ArgsOf<P>&) { return P::inputs; }
  static SPARSESMITH_DEVICE auto rows(const ArgsOf<P>& args, unsigned first) {
    return listed_rows<P>(args.distinct_places, first, P::inputs);
  }
};

}  // namespace sparsesmith
