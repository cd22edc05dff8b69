// What follows the scatter of a composed table's gradient.
#pragma once

#include "kernels/nnue/tables/parts.cuh"

namespace sparsesmith {

/// A thread sums one vector of a virtual row's gradient from those of its real rows. Block 0 also zeroes the
/// gradient of the bias's PSQT part, which the forward pass does not use.
template <class P>
SPARSESMITH_DEVICE void fold_virtual_rows(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector, row_vectors = P::width / V;
  for (int i = static_cast<int>(threadIdx.x); P::has_bias && blockIdx.x == 0 && i < P::psqt; i += P::threads)
    elements<float>(args.grad_bias)[P::width - P::psqt + i] = 0;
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
