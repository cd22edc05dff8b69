// Finding a feature's row when the table is several tables, each a tensor of its own.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/nnue/layer/args.h"

namespace sparsesmith {

template <int Number, int First, int Rows, int VirtualRows>
struct Part {
  static constexpr int number = Number, first = First, rows = Rows, virtual_rows = VirtualRows;
};

/// Calls `visit(part)` for each table of a composed problem, in order.
template <class P, class Visit>
SPARSESMITH_DEVICE void for_each_part(Visit visit) {
  static_assert(max_tables == 4);
  visit(Part<0, 0, P::rows_0, P::virtual_0>{});
  if constexpr (P::tables > 1) visit(Part<1, P::rows_0, P::rows_1, P::virtual_1>{});
  if constexpr (P::tables > 2) visit(Part<2, P::rows_0 + P::rows_1, P::rows_2, P::virtual_2>{});
  if constexpr (P::tables > 3) visit(Part<3, P::rows_0 + P::rows_1 + P::rows_2, P::rows_3, P::virtual_3>{});
}

/// The feature's row in the weights or, with `OfGradient`, in their gradients. Several tables all have one
/// pitch.
template <class P, bool OfGradient>
SPARSESMITH_DEVICE char* row_of_feature(const ArgsOf<P>& args, unsigned feature) {
  Tensor table = OfGradient ? args.grad_weight : args.weight;
  unsigned row = feature;
  if constexpr (P::tables > 1) {
    for_each_part<P>([&](auto part) {
      if (part.number == 0 || feature < part.first) return;
      table.data = (OfGradient ? args.grad_weight_of(part.number) : args.weight_of(part.number)).data;
      row = feature - part.first;
    });
  }
  return table.row(row);
}

template <class P>
SPARSESMITH_DEVICE char* weight_gradient(const ArgsOf<P>& args, unsigned feature, int column) {
  return row_of_feature<P, true>(args, feature) + column * element::bytes(P::dtype);
}

}  // namespace sparsesmith
