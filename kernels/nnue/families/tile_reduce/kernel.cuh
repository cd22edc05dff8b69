// A block holds args.tile gradient rows by one slice in shared memory. Groups of P::lanes lanes walk the
// tile's grouped entries, with one atomic at each change of feature.
//
// Each gradient is read from device memory once, and skewed indices give long segments: on Stockfish batches
// about seven entries share an atomic.
#pragma once

#include "kernels/nnue/backward/add_to_table.cuh"
#include "kernels/nnue/backward/tiles.cuh"
#include "kernels/nnue/families/tile_reduce/sort.cuh"

namespace sparsesmith {

/// In `swizzled`, neighbouring groups take their chunks in different orders,
/// so that groups narrower than the 32 banks do not meet in them.
enum TileLayout : int { plain_tile, padded_tile, swizzled_tile };

template <class P, class Prologue, int Columns, bool Whole>
SPARSESMITH_DEVICE void reduce_tile(const ArgsOf<P>& args, unsigned tile_number, int first_column) {
  constexpr int V = P::vector, lanes = smaller(P::lanes, Columns / V), chunks = Columns / V / lanes;
  constexpr int pitch = Columns + (P::layout == padded_tile ? V : 0);
  const int first_row = static_cast<int>(tile_number) * args.tile;
  const TileEntries<P> scratch(args, tile_number);
  const Share share = equal_share<P>(0, *scratch.count, threadIdx.x / lanes, P::threads / lanes);
  auto* tile = static_cast<float*>(shared_memory());
  const Floats<V> sum = stage_tile<P, Prologue, Columns, pitch, Whole>(args, first_row, first_column, tile);
  if constexpr (P::fused_bias) {
    add_to_bias<P, smaller(Columns / V, 32)>(elements<float>(args.grad_bias),
                                             first_column + static_cast<int>(threadIdx.x % (Columns / V)) * V,
                                             sum);
  }
  __syncthreads();

  const unsigned group = threadIdx.x / lanes;
  int column[chunks];
  unsigned tile_offset[chunks];
  bool active[chunks];
#pragma unroll
  for (int c = 0; c < chunks; ++c) {
    const unsigned chunk = P::layout == swizzled_tile ? c ^ (group % chunks) : c;
    const unsigned offset = (chunk * lanes + threadIdx.x % lanes) * V;
    column[c] = first_column + static_cast<int>(offset);
    tile_offset[c] = kept_in_register(offset * 4);
    active[c] = Whole || column[c] < P::width;
  }
  const auto fetch = [&](unsigned row, int c) {
    if (!active[c]) return Floats<V>{};
    return *reinterpret_cast<const Floats<V>*>(reinterpret_cast<const char*>(tile) +
                                               (tile_offset[c] + kept_in_register(row) * (pitch * 4)));
  };
  const AddToTable<P, chunks> write(args, column, active);
  const auto last = reduce_segments<P, lanes, chunks, false>(scratch.entries, share, fetch, write);
  if (last.feature != no_feature<P>) write(last);
}

template <class P, class Prologue>
SPARSESMITH_DEVICE void tile_reduce(const ArgsOf<P>& args) {
  constexpr int columns = P::lanes * P::chunks * P::vector;
  const Place place =
      place_of_block<P::slice_major>(groups_of(P::width, columns), groups_of(args.rows, args.tile));
  const int first_column = static_cast<int>(place.slice) * columns;
  with_tile_width<P, columns>(first_column, [&](auto width, auto whole) {
    reduce_tile<P, Prologue, decltype(width)::value, decltype(whole)::value>(args, place.part, first_column);
  });
}

}  // namespace sparsesmith
