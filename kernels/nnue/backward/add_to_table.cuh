#pragma once

#include "kernels/common/segments.cuh"
#include "kernels/nnue/tables/parts.cuh"

namespace sparsesmith {

/// Writes segments with atomic adds to the weight gradient, at `column[c]` where `active[c]`. Unless
/// `Spread` is 0, a vector's elements lie that many columns apart, and the table's width cuts off the rest.
template <class P, int Chunks, int Spread = 0>
class AddToTable {
 public:
  SPARSESMITH_DEVICE AddToTable(const ArgsOf<P>& args, const int (&column)[Chunks],
                                const bool (&active)[Chunks])
      : args_(args), column_(column), active_(active) {
#pragma unroll
    for (int c = 0; c < Chunks; ++c) first_row_[c] = kept_in_register(weight_gradient<P>(args, 0, column[c]));
  }

  SPARSESMITH_DEVICE void operator()(const Segment<P::vector, Chunks>& segment) const {
    const auto offset = static_cast<unsigned long long>(segment.feature) * args_.grad_weight.pitch;
#pragma unroll
    for (int c = 0; c < Chunks; ++c) {
      if (!active_[c]) continue;
      char* to =
          P::tables > 1 ? weight_gradient<P>(args_, segment.feature, column_[c]) : first_row_[c] + offset;
      if constexpr (Spread == 0) {
        atomic_add(to, segment.sum[c]);
      } else {
#pragma unroll
        for (int i = 0; i < P::vector; ++i) {
          if (P::width % (Spread * P::vector) == 0 || column_[c] + i * Spread < P::width)
            atomic_add(to + i * Spread * 4, Floats<1>{segment.sum[c].at[i]});
        }
      }
    }
  }

 private:
  const ArgsOf<P>& args_;
  const int (&column_)[Chunks];
  const bool (&active_)[Chunks];
  char* first_row_[Chunks];
};

}  // namespace sparsesmith
