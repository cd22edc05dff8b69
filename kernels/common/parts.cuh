// Finding a feature's row when the table is several tables, each a tensor of its own.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/common/slots.h"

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

/// The feature's row in the tensors that start at `first_slot`. Several tables all have one pitch.
template <class P>
SPARSESMITH_DEVICE char* row_of_feature(const Args& args, int first_slot, unsigned feature) {
  char* start = args.get<char>(first_slot);
  unsigned row = feature;
  if constexpr (P::tables > 1) {
    for_each_part<P>([&](auto part) {
      if (part.number == 0 || feature < part.first) return;
      start = args.get<char>(first_slot + part.number);
      row = feature - part.first;
    });
  }
  return start + static_cast<unsigned long long>(row) * args.pitch[first_slot];
}

template <class P>
SPARSESMITH_DEVICE char* weight_gradient(const Args& args, unsigned feature, int column) {
  return row_of_feature<P>(args, slot::grad_weight, feature) + column * element::bytes(P::dtype);
}

}  // namespace sparsesmith
