// Tiles of gradient rows in shared memory.
#pragma once

#include "kernels/nnue/gradients.cuh"

namespace sparsesmith {

/// The block loads args.tile rows of `Columns` columns, `Pitch` floats apart; a barrier must follow. A thread
/// always loads the same columns, and gives their sum. The loads leave the caches to what will be used again.
///
/// With `Spread`, vector j of a tile's row holds the columns j, j + Columns / V, and so on.
template <class P, class Prologue, int Columns, int Pitch, bool Whole, bool Spread = false>
SPARSESMITH_DEVICE Floats<P::vector> stage_tile(const ArgsOf<P>& args, int first_row, int first_column,
                                                float* tile) {
  constexpr int V = P::vector, per_row = Columns / V, rows_at_once = P::threads / per_row;
  const int offset = static_cast<int>(threadIdx.x % per_row) * V;
  const int rows = Whole || first_column + offset < P::width ? smaller(args.tile, args.rows - first_row) : 0;
  Floats<V> sum{};
  if (rows <= 0) return sum;
  Prologue::template down_column<V, false>(args, first_column + offset, [&](auto in_flight, auto read_row) {
    constexpr int together = decltype(in_flight)::value;
#pragma unroll 1
    for (int row = static_cast<int>(threadIdx.x / per_row); row < rows; row += together * rows_at_once) {
      Floats<V> gradients[together];
#pragma unroll
      for (int i = 0; i < together; ++i) {
        // Rereading the last row keeps the loads free of branches, and so in flight together.
        gradients[i] = read_row(first_row + smaller(row + i * rows_at_once, rows - 1));
      }
#pragma unroll
      for (int i = 0; i < together; ++i) {
        if (row + i * rows_at_once >= rows) break;
        float* staged = tile + (row + i * rows_at_once) * Pitch;
        if constexpr (Spread) {
#pragma unroll
          for (int j = 0; j < V; ++j)
            staged[(offset + j) % per_row * V + (offset + j) / per_row] = gradients[i].at[j];
        } else {
          *reinterpret_cast<Floats<V>*>(staged + offset) = gradients[i];
        }
        add(sum, gradients[i]);
      }
    }
  });
  return sum;
}

/// Calls `use(columns, is_whole)` with two constants. A narrow last slice gets a narrower tile and narrower
/// groups, so that it costs in proportion to its columns.
template <class P, int Columns, class Use>
SPARSESMITH_DEVICE void with_tile_width(int first_column, Use use) {
  constexpr int tail = P::width % Columns, tail_columns = power_of_two_from(tail / P::vector) * P::vector;
  if constexpr (tail > 0) {
    if (first_column + Columns > P::width)
      return use(Constant<tail_columns>{}, Constant<tail == tail_columns>{});
  }
  if constexpr (P::width >= Columns) use(Constant<Columns>{}, Constant<true>{});
}

}  // namespace sparsesmith
