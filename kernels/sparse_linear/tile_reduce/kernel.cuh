// A block holds P::tile gradient rows by one slice in shared memory. Groups of P::lanes lanes walk the
// tile's grouped entries, with one atomic at each change of feature.
//
// Each gradient is read from device memory once, and skewed indices give long runs: on Stockfish batches
// about seven entries share an atomic.
#pragma once

#include "kernels/common/runs.cuh"
#include "kernels/sparse_linear/tile_reduce/sort.cuh"

namespace sparsesmith {

/// `none` leaves the tile to L1. In `swizzled`, neighbouring groups take their chunks in different orders,
/// so that groups narrower than the 32 banks do not meet in them.
enum TileLayout : int { no_tile, plain_tile, padded_tile, swizzled_tile };

template <class P, class Gradient, int Columns, int Pitch, bool Whole>
SPARSESMITH_DEVICE void stage_tile(const Args& args, int first_row, int first_column, float* tile) {
  constexpr int V = P::vector, per_row = Columns / V, rows_at_once = P::threads / per_row;

  const int offset = static_cast<int>(threadIdx.x % per_row) * V;
  const int rows = Whole || first_column + offset < P::width ? smaller(P::tile, args.rows - first_row) : 0;
  Floats<V> bias{};
  Gradient::template down_column<V>(args, first_column + offset, [&](auto in_flight, auto read_row) {
    constexpr int together = decltype(in_flight)::count;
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
        *reinterpret_cast<Floats<V>*>(tile + (row + i * rows_at_once) * Pitch + offset) = gradients[i];
        add(bias, gradients[i]);
      }
    }
  });
  if constexpr (P::fused_bias) add_to_bias<P, smaller(per_row, 32)>(args, first_column + offset, bias);
  __syncthreads();
}

template <class P, class Gradient, int Columns, bool Whole>
SPARSESMITH_DEVICE void reduce_tile(const Args& args, unsigned tile_number, int first_column) {
  constexpr int V = P::vector, lanes = smaller(P::lanes, Columns / V), chunks = Columns / V / lanes;
  constexpr int pitch = Columns + (P::layout == padded_tile ? V : 0);
  const int first_row = static_cast<int>(tile_number) * P::tile;
  const TileScratch<P> scratch(args, tile_number);
  const Entries entries{scratch.keys, nullptr, scratch.values, *scratch.count};
  float* tile = nullptr;
  if constexpr (P::layout != no_tile) {
    tile = static_cast<float*>(shared_memory());
    stage_tile<P, Gradient, Columns, pitch, Whole>(args, first_row, first_column, tile);
  } else if (first_column == 0) {
    check_rows<P, Gradient>(args, first_row, P::tile);
  }

  const unsigned group = threadIdx.x / lanes;
  int column[chunks];
  unsigned tile_offset[chunks];
  bool active[chunks];
#pragma unroll
  for (int c = 0; c < chunks; ++c) {
    const unsigned chunk = P::layout == swizzled_tile ? c ^ (group % chunks) : c;
    const unsigned offset = (chunk * lanes + threadIdx.x % lanes) * V;
    column[c] = first_column + static_cast<int>(offset);
    tile_offset[c] = settled(offset * 4);
    active[c] = Whole || column[c] < P::width;
  }
  reduce_runs<P, lanes>(args, entries, group, P::threads / lanes, column, active, [&](unsigned row, int c) {
    if (!active[c]) return Floats<V>{};
    if constexpr (P::layout == no_tile) {
      return Gradient::template read<V>(args, first_row + static_cast<int>(row), column[c]);
    } else {
      return *reinterpret_cast<const Floats<V>*>(reinterpret_cast<const char*>(tile) +
                                                 (tile_offset[c] + settled(row) * (pitch * 4)));
    }
  });
}

template <class P, class Gradient>
SPARSESMITH_DEVICE void tile_reduce(const Args& args) {
  constexpr int columns = P::lanes * P::chunks * P::vector, tail = P::width % columns;
  // A narrow last slice gets narrower groups, so that it costs in proportion to its columns.
  constexpr int tail_columns = power_of_two_from(tail / P::vector) * P::vector;
  const Place place =
      place_of_block<P::slice_major>(groups_of(P::width, columns), groups_of(args.rows, P::tile));
  const int first_column = static_cast<int>(place.slice) * columns;
  if (tail == 0 || first_column + columns <= P::width) {
    reduce_tile<P, Gradient, columns, true>(args, place.part, first_column);
  } else {
    reduce_tile<P, Gradient, tail_columns, tail == tail_columns>(args, place.part, first_column);
  }
}

}  // namespace sparsesmith
