// A group of P::lanes lanes owns one slice of one output row, in registers: P::chunks vectors a lane.
//
// With the slice as the grid's slow axis the whole GPU reads the same few columns of the table at a time,
// so L1 holds hundreds of hot rows and L2 nearly all the others.
#pragma once

#include "kernels/nnue/forward/gather.cuh"

namespace sparsesmith {

template <class P, class Epilogue, int Columns, int InFlight>
SPARSESMITH_DEVICE void gather_slice(const ArgsOf<P>& args, int first_column, unsigned part) {
  constexpr int V = P::vector, step = P::lanes * V, chunks = groups_of(Columns, step);
  const int offset = static_cast<int>(threadIdx.x % P::lanes) * V;
  int column[chunks];
  bool active[chunks];
#pragma unroll
  for (int c = 0; c < chunks; ++c) {
    column[c] = first_column + offset + c * step;
    active[c] = (c + 1) * step <= Columns || offset + c * step < Columns;
  }
  for_each_row<P>(args, part, [&](int row, const auto& cursor) {
    Floats<V> sum[chunks];
    gather_row<P, InFlight>(args, cursor, column, active, sum);
#pragma unroll
    for (int c = 0; c < chunks; ++c) {
      if (row < args.rows && active[c]) Epilogue::write(args, row, column[c], sum[c]);
    }
  });
}

template <class P, class Epilogue>
SPARSESMITH_DEVICE void sliced_gather(const ArgsOf<P>& args) {
  constexpr int columns = P::lanes * P::chunks * P::vector;
  constexpr int last_columns = P::width - (P::slices - 1) * columns;
  // A folded tail has a chunk more; fewer loads in flight keep it within the others' registers.
  constexpr int last_in_flight =
      last_columns > columns && P::slices > 1 ? groups_of(P::in_flight, 2) : P::in_flight;
  const Place place =
      place_of_block<P::slice_major>(P::slices, groups_of(args.rows, P::threads / P::lanes * P::rows));
  const int first_column = static_cast<int>(place.slice) * columns;
  if (last_columns == columns || place.slice + 1 < P::slices) {
    gather_slice<P, Epilogue, columns, P::in_flight>(args, first_column, place.part);
  } else {
    gather_slice<P, Epilogue, last_columns, last_in_flight>(args, first_column, place.part);
  }
}

}  // namespace sparsesmith
