// A counting sort groups the whole batch's entries by feature. Then a group of P::lanes lanes walks a share
// of them over one slice, reading gradient rows through L2, with one atomic at each change of feature.
//
// It makes the fewest atomics and takes a table of any size, so it wins where indices are spread evenly.
#pragma once

#include "kernels/common/gradients.cuh"
#include "kernels/common/indices.cuh"
#include "kernels/common/runs.cuh"

namespace sparsesmith {

struct SortScratch {
  unsigned* counters;  ///< One for each feature, and then the number of entries.
  unsigned* features;
  unsigned* rows;
  float* values;

  SPARSESMITH_DEVICE explicit SortScratch(const Args& args)
      : counters(static_cast<unsigned*>(args.scratch[1])),
        features(static_cast<unsigned*>(args.scratch[2])),
        rows(static_cast<unsigned*>(args.scratch[3])),
        values(static_cast<float*>(args.scratch[4])) {}
};

template <class P>
SPARSESMITH_DEVICE void reset_counters(const Args& args) {
  const unsigned i = blockIdx.x * P::threads + threadIdx.x;
  if (i <= P::inputs) SortScratch(args).counters[i] = 0;
}

/// Blocks past the batch clear the gradients: they wait on memory while the others wait on atomics.
template <class P>
SPARSESMITH_DEVICE void count_features(const Args& args) {
  const unsigned counting = groups_of(args.rows, P::rows);
  if (blockIdx.x >= counting) return clear_piece<P>(args, blockIdx.x - counting);
  const SortScratch scratch(args);
  for_each_entry<P, 2>(args, static_cast<int>(blockIdx.x) * P::rows, P::rows,
                       [&](int, unsigned feature, float) { atomicAdd(scratch.counters + feature, 1U); });
}

/// Turns counts into starts. Runs may lie in any order, so each block takes its range with one atomic.
template <class P>
SPARSESMITH_DEVICE void allot_runs(const Args& args) {
  const SortScratch scratch(args);
  auto* shared = static_cast<unsigned*>(shared_memory());
  const unsigned feature = blockIdx.x * P::threads + threadIdx.x;
  const Scan scan = scan_block<P::threads>(feature < P::inputs ? scratch.counters[feature] : 0, shared + 1);
  if (threadIdx.x == 0) shared[0] = atomicAdd(scratch.counters + P::inputs, scan.total);
  __syncthreads();
  if (feature < P::inputs) scratch.counters[feature] = shared[0] + scan.before;
}

template <class P>
SPARSESMITH_DEVICE void place_entries(const Args& args) {
  const SortScratch scratch(args);
  for_each_entry<P, 2>(args, static_cast<int>(blockIdx.x) * P::rows, P::rows,
                       [&](int row, unsigned feature, float value) {
                         const unsigned position = atomicAdd(scratch.counters + feature, 1U);
                         scratch.features[position] = feature;
                         scratch.rows[position] = row;
                         if constexpr (P::has_values) scratch.values[position] = value;
                       });
}

template <class P, class Gradient, int Lanes, int Chunks, bool Whole>
SPARSESMITH_DEVICE void reduce_sorted_slice(const Args& args, int first_column, unsigned part,
                                            unsigned parts) {
  constexpr int V = P::vector, groups = P::threads / Lanes;
  int column[Chunks];
  bool active[Chunks];
#pragma unroll
  for (int c = 0; c < Chunks; ++c) {
    column[c] = first_column + (c * Lanes + static_cast<int>(threadIdx.x % Lanes)) * V;
    active[c] = Whole || column[c] < P::width;
  }
  const SortScratch scratch(args);
  const Entries entries{scratch.features, scratch.rows, scratch.values, scratch.counters[P::inputs]};
  reduce_runs<P, Lanes>(
      args, entries, part * groups + threadIdx.x / Lanes, parts * groups, column, active,
      [&](unsigned row, int c) {
        return active[c] ? Gradient::template read<V>(args, static_cast<int>(row), column[c]) : Floats<V>{};
      });
}

template <class P, class Gradient>
SPARSESMITH_DEVICE void sorted_reduce(const Args& args) {
  constexpr int columns = P::lanes * P::chunks * P::vector, whole_slices = P::width / columns;
  constexpr int tail_vectors = power_of_two_from(P::width % columns / P::vector);
  constexpr int tail_lanes = smaller(P::lanes, tail_vectors);
  const unsigned parts = groups_of(args.rows, P::threads / P::lanes * P::rows);
  const Place place = place_of_block<P::slice_major>(groups_of(P::width, columns), parts);
  const int first_column = static_cast<int>(place.slice) * columns;
  constexpr int rows_per_block = P::threads / P::lanes * P::rows;
  if (place.slice == 0)
    check_rows<P, Gradient>(args, static_cast<int>(place.part) * rows_per_block, rows_per_block);
  if (P::width % columns == 0 || static_cast<int>(place.slice) < whole_slices) {
    reduce_sorted_slice<P, Gradient, P::lanes, P::chunks, true>(args, first_column, place.part, parts);
  } else {
    reduce_sorted_slice<P, Gradient, tail_lanes, tail_vectors / tail_lanes, false>(args, first_column,
                                                                                   place.part, parts);
  }
  if constexpr (P::fused_bias) {
    // The block sums its share of the rows while the slice is still in L2.
    constexpr int groups = P::threads / P::lanes, V = P::vector;
#pragma unroll 1
    for (int c = 0; c < P::chunks; ++c) {
      const int column = first_column + (c * P::lanes + static_cast<int>(threadIdx.x % P::lanes)) * V;
      Floats<V> sum{};
      for (int i = 0; i < P::rows; ++i) {
        const int row = static_cast<int>((place.part * P::rows + i) * groups + threadIdx.x / P::lanes);
        if (row < args.rows && column < P::width) add(sum, Gradient::template read<V>(args, row, column));
      }
      add_to_bias<P, P::lanes>(args, column, sum);
    }
  }
}

}  // namespace sparsesmith
