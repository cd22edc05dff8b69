// The gradient is zeroed, and then a group of P::lanes lanes adds one slice of P::in_flight entries to it
// atomically.
//
// Two launches and no sort: it wins where the batch is small, or its rows are seldom the same.
#pragma once

#include "kernels/embedding/lookup/entries.cuh"

namespace sparsesmith {

template <class P>
SPARSESMITH_DEVICE void clear_table_gradient(const ArgsOf<P>& args) {
  constexpr int V = P::alignment / 4, vectors = P::width / V;
  for (unsigned long long i = 1ULL * blockIdx.x * P::threads + threadIdx.x; i < 1ULL * P::inputs * vectors;
       i += 1ULL * gridDim.x * P::threads) {
    write_words<P::alignment>(
        args.grad_weight.row(static_cast<unsigned>(i / vectors)) + i % vectors * P::alignment, {});
  }
  survey_bags<P>(args);
}

template <class P>
SPARSESMITH_DEVICE void row_scatter(const ArgsOf<P>& args) {
  const SliceOfLane<P> slice;
  const unsigned first = slice.group * P::in_flight;
  const auto rows = trained_rows<P, P::in_flight>(args, first, 1);
  Floats<P::vector> terms[P::in_flight][P::chunks];
  float scales[P::in_flight];
#pragma unroll
  for (int u = 0; u < P::in_flight; ++u) {
    const bool is_entry = rows.at[u] != no_row;
    const unsigned bag = is_entry ? bag_of<P>(args, first + u) : 0;
    scales[u] = is_entry ? scale_of_entry<P>(args, first + u, bag) : 0;
#pragma unroll
    for (int c = 0; c < P::chunks; ++c)
      terms[u][c] =
          load_if<P::dtype, P::vector>(is_entry && slice.has(c), args.grad_out.row(bag) + slice.offset(c));
  }
#pragma unroll
  for (int u = 0; u < P::in_flight; ++u) {
#pragma unroll
    for (int c = 0; c < P::chunks; ++c) {
      if constexpr (P::has_values) scale(terms[u][c], scales[u]);
      if (rows.at[u] != no_row && slice.has(c))
        atomic_add(args.grad_weight.row(rows.at[u]) + slice.offset(c), terms[u][c]);
    }
  }
}

}  // namespace sparsesmith
