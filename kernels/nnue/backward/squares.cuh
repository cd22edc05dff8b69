// Each table's sum of squared gradients, as a by-product of kernels that store every element once.
#pragma once

#include "kernels/nnue/tables/parts.cuh"

namespace sparsesmith {

/// It does nothing unless P::measures. A slot of args.squares has a sum for each table.
template <class P>
class TableSquares {
 public:
  using Slot = Floats<max_tables>;

  /// The block zeroes the slots, in an earlier kernel.
  static SPARSESMITH_DEVICE void clear(const ArgsOf<P>& args) {
    for (int slot = static_cast<int>(threadIdx.x); P::measures && slot < square_slots; slot += P::threads)
      elements<Slot>(args.squares)[slot] = {};
  }

  template <int V>
  SPARSESMITH_DEVICE void add(unsigned feature, const Floats<V>& gradient) {
    if constexpr (P::measures) {
      float squares = 0;
#pragma unroll
      for (const float value : gradient.at) squares += value * value;
      for_each_part<P>([&](auto part) {
        if (feature - part.first < part.rows) sums_.at[part.number] += squares;
      });
    }
  }

  /// The whole warp calls it.
  SPARSESMITH_DEVICE void finish(const ArgsOf<P>& args) const {
    if constexpr (P::measures) {
      Slot total{};
#pragma unroll
      for (int table = 0; table < P::tables; ++table)
        total.at[table] = sum_across_lanes<1, 32>(sums_.at[table]);
      const unsigned warp = blockIdx.x * (P::threads / 32) + threadIdx.x / 32;
      if (threadIdx.x % 32 == 0) atomic_add(elements<Slot>(args.squares) + warp % square_slots, total);
    }
  }

  /// One warp calls it, in a later kernel.
  static SPARSESMITH_DEVICE Slot total(const ArgsOf<P>& args) {
    Slot sums{};
#pragma unroll 8
    for (unsigned slot = threadIdx.x % 32; slot < square_slots; slot += 32)
      sparsesmith::add(sums, elements<const Slot>(args.squares)[slot]);
#pragma unroll
    for (float& sum : sums.at) sum = sum_across_lanes<1, 32>(sum);
    return sums;
  }

 private:
  Slot sums_{};
};

}  // namespace sparsesmith
