// A group of P::lanes lanes holds one slice of one gradient row in registers and adds it atomically to each
// table row that the index row names.
//
// Nothing is sorted, so it wins where few entries share a feature: small batches and very short rows.
#pragma once

#include "kernels/nnue/backward/gradients.cuh"
#include "kernels/nnue/indices/indices.cuh"

namespace sparsesmith {

template <class P, class Prologue>
SPARSESMITH_DEVICE void atomic_scatter(const ArgsOf<P>& args) {
  constexpr int V = P::vector, step = P::lanes * V, groups = P::threads / P::lanes;
  const Place place = place_of_block<P::slice_major>(groups_of(P::width, step * P::chunks),
                                                     groups_of(args.rows, groups * P::rows));
  const int column = static_cast<int>(place.slice * P::chunks * step + threadIdx.x % P::lanes * V);
  Floats<V> bias[P::chunks] = {};
#pragma unroll 1
  for (int i = 0; i < P::rows; ++i) {
    const int row = static_cast<int>((place.part * P::rows + i) * groups + threadIdx.x / P::lanes);
    RowCursor<P, P::lanes> cursor;
    cursor.start(args, row);
    Floats<V> gradient[P::chunks] = {};
    bool wanted[P::chunks];
#pragma unroll
    for (int c = 0; c < P::chunks; ++c) {
      wanted[c] = row < args.rows && column + c * step < P::width;
      if (wanted[c]) gradient[c] = Prologue::template read<V>(args, row, column + c * step);
      add(bias[c], gradient[c]);
      if constexpr (P::skip_zeros) {
        wanted[c] = false;
#pragma unroll
        for (int j = 0; j < V; ++j) wanted[c] |= gradient[c].at[j] != 0;
      }
    }
    while (cursor.advance(args)) {
      for (int k = 0; __any_sync(whole_warp, k < cursor.count); ++k) {
        const unsigned feature = __shfl_sync(whole_warp, cursor.feature, k, P::lanes);
        const float value = P::has_values ? __shfl_sync(whole_warp, cursor.value, k, P::lanes) : 1.0F;
        if (k >= cursor.count) continue;
#pragma unroll
        for (int c = 0; c < P::chunks; ++c) {
          Floats<V> term = gradient[c];
          scale(term, value);
          if (wanted[c]) atomic_add(weight_gradient<P>(args, feature, column + c * step), term);
        }
      }
    }
  }
  if constexpr (P::fused_bias) {
#pragma unroll
    for (int c = 0; c < P::chunks; ++c)
      add_to_bias<P, P::lanes>(elements<float>(args.grad_bias), column + c * step, bias[c]);
  }
}

}  // namespace sparsesmith
