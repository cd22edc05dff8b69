// Tiles of gradient rows in shared memory.
#pragma once

#include "kernels/nnue/backward/gradients.cuh"

namespace sparsesmith {

/// The block loads args.tile rows of `Columns` columns, `Pitch` floats apart; a barrier must follow. A thread
/// always loads the same columns, and gives their sum. The loads leave the caches to what will be used again.
///
/// With `Spread`, vector j of a tile's row holds the columns j, j + Columns / V, and so on. With
/// P::copies_tiles the gradient lies ready in float32, and the whole tile is in flight at once, but it stays
/// in L2.
template <class P, class Prologue, int Columns, int Pitch, bool Whole, bool Spread = false>
SPARSESMITH_DEVICE Floats<P::vector> stage_tile(const ArgsOf<P>& args, int first_row, int first_column,
                                                float* tile) {
  constexpr int V = P::vector, per_row = Columns / V, joint = Prologue::joint_rows,
                rows_at_once = P::threads / per_row * joint;
  const int offset = static_cast<int>(threadIdx.x % per_row) * V;
  const int rows = Whole || first_column + offset < P::width ? smaller(args.tile, args.rows - first_row) : 0;
  Floats<V> sum{};
  if (rows <= 0) return sum;
  if constexpr (P::copies_tiles && V == 4 && !Spread) {
    const int own_row = static_cast<int>(threadIdx.x / per_row);
#pragma unroll 4
    for (int row = own_row; row < rows; row += rows_at_once)
      start_copy(tile + row * Pitch + offset,
                 Prologue::address(args, first_row + row, first_column + offset));
    await_copies();
    if constexpr (P::has_bias) {
#pragma unroll 4
      for (int row = own_row; row < rows; row += rows_at_once)
        add(sum, *reinterpret_cast<const Floats<V>*>(tile + row * Pitch + offset));
    }
    return sum;
  }
  const auto stage = [&](int row, const Floats<V>& gradient) {
    float* staged = tile + row * Pitch;
    if constexpr (Spread) {
#pragma unroll
      for (int j = 0; j < V; ++j)
        staged[(offset + j) % per_row * V + (offset + j) / per_row] = gradient.at[j];
    } else {
      *reinterpret_cast<Floats<V>*>(staged + offset) = gradient;
    }
    add(sum, gradient);
  };
  Prologue::template down_column_jointly<V>(args, first_column + offset, [&](auto in_flight, auto read_rows) {
    constexpr int together = decltype(in_flight)::value;
#pragma unroll 1
    for (int row = static_cast<int>(threadIdx.x / per_row) * joint; row < rows;
         row += together * rows_at_once) {
      Pack<Floats<V>, joint> gradients[together];
#pragma unroll
      for (int i = 0; i < together; ++i) {
        // A load past the tile's end reads its last rows again. So the loads have no branches, and are in
        // flight together.
        gradients[i] = read_rows(first_row + smaller(row + i * rows_at_once, rows - joint));
      }
#pragma unroll
      for (int i = 0; i < together; ++i) {
        if (row + i * rows_at_once >= rows) break;
#pragma unroll
        for (int j = 0; j < joint; ++j) stage(row + i * rows_at_once + j, gradients[i].at[j]);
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
