// What follows the scatter of a composed table's gradient.
#pragma once

#include "kernels/nnue/backward/squares.cuh"

namespace sparsesmith {

/// A thread sums one vector of a virtual row's gradient from those of its real rows. Block 0 also zeroes the
/// gradient of the bias's PSQT part, which the forward pass does not use, and gives the sums of squares.
template <class P>
SPARSESMITH_DEVICE void fold_virtual_rows(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector, row_vectors = P::width / V;
  for (int i = static_cast<int>(threadIdx.x); P::has_bias && blockIdx.x == 0 && i < P::psqt; i += P::threads)
    elements<float>(args.grad_bias)[P::width - P::psqt + i] = 0;
  if (blockIdx.x == 0 && threadIdx.x < 32 && args.gradient_squares.data != nullptr) {
    const auto squares = P::measures ? TableSquares<P>::total(args) : Floats<max_tables>{{-1, -1, -1, -1}};
#pragma unroll
    for (int table = 0; table < P::tables; ++table) {
      if (threadIdx.x == 0) elements<float>(args.gradient_squares)[table] = squares.at[table];
    }
  }
  long long vector = 1LL * blockIdx.x * P::threads + threadIdx.x;
  for_each_part<P>([&](auto part) {
    constexpr long long vectors = 1LL * decltype(part)::virtual_rows * row_vectors;
    if constexpr (vectors > 0) {
      if (vector >= 0 && vector < vectors) {
        const float* real = elements<float>(args.grad_weight_of(part.number));
        Floats<V> sum{};
        int row = part.first + static_cast<int>(vector / row_vectors);
#pragma unroll 8
        for (long long i = vector; i < 1LL * part.rows * row_vectors; i += vectors) {
          if constexpr (P::has_flags) {
            const bool is_touched = elements<const char>(args.touched_rows)[row] != 0;
            add(sum, load_if<element::float32, V, false>(is_touched, real + i * V));
            row += part.virtual_rows;
          } else {
            add(sum, load<V, false>(real + i * V));
          }
        }
        store_streaming(elements<float>(args.grad_virtual_weights[part.number]) + vector * V, sum);
      }
      vector -= vectors;
    }
  });
}

}  // namespace sparsesmith
