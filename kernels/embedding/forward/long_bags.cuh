// Sums the bags that `pool_bags` skips. A whole block takes one bag, over a slice that is only P::lanes
// vectors wide, so even a single bag occupies many multiprocessors, and needs neither scratch memory nor
// atomics.
//
// The order of the sum depends only on the bag's length, so every config and every layout gives the same
// bits.
#pragma once

#include "kernels/embedding/forward/source.cuh"

namespace sparsesmith {

/// The whole block calls it. `shared` has room for a vector and a count from each warp's first group.
template <class P>
SPARSESMITH_DEVICE void pool_long_bag(const ArgsOf<P>& args, unsigned row, float* shared) {
  using Slice = SliceOfLane<P>;
  constexpr int V = P::vector, groups = P::threads / P::lanes, together = 4;
  const Slice slice;
  const Bag bag = bag_at<P>(args, row);
  Floats<V> sum{};
  unsigned taken = 0;
#pragma unroll 1
  for (unsigned first = bag.begin + threadIdx.x / P::lanes; first < bag.end; first += together * groups) {
    const auto rows = rows_of_entries<P, together>(args, first, groups, bag.end, args.padding_index);
    Words<Slice::bytes> terms[together] = {};
    float values[together] = {};
#pragma unroll
    for (int u = 0; u < together; ++u) {
      const unsigned place = Source<P>::place_of(args, rows.at[u]);
      if (place == no_row) continue;
      ++taken;
      values[u] = P::has_values ? elements<float>(args.values)[first + u * groups] : 1;
      if (slice.has(0)) terms[u] = Source<P>::read(args, place, slice.column(0));
    }
#pragma unroll
    for (int u = 0; u < together; ++u) add_scaled(sum, widen<P::dtype, V>(terms[u]), values[u]);
  }

  const auto part_of = [&](unsigned warp) { return shared + (warp * P::lanes + threadIdx.x % 32) * (V + 1); };
#pragma unroll
  for (int i = 0; i < V; ++i) sum.at[i] = sum_across_lanes<P::lanes, 32>(sum.at[i]);
  taken = sum_across_lanes<P::lanes, 32>(taken);
  if (threadIdx.x % 32 < P::lanes) {
#pragma unroll
    for (int i = 0; i < V; ++i) part_of(threadIdx.x / 32)[i] = sum.at[i];
    part_of(threadIdx.x / 32)[V] = element::from_bits(taken);
  }
  __syncthreads();
  if (threadIdx.x < P::lanes && slice.has(0)) {
    for (unsigned warp = 1; warp < P::threads / 32; ++warp) {
#pragma unroll
      for (int i = 0; i < V; ++i) sum.at[i] += part_of(warp)[i];
      taken += element::bits_of(part_of(warp)[V]);
    }
    if constexpr (P::pooling == mean_pooling) scale(sum, 1.0F / static_cast<float>(larger(taken, 1U)));
    store_streaming<P::dtype>(args.out.row(row) + slice.offset(0), sum);
  }
  __syncthreads();
}

/// The blocks of one slice take the bags in turn, four at a time, whose offsets share a sector. Usually no
/// bag is long, and the kernel ends after one look at them.
template <class P>
SPARSESMITH_DEVICE void pool_long_bags(const ArgsOf<P>& args) {
  const unsigned parts = gridDim.x / SliceOfLane<P>::slices, part = blockIdx.x / SliceOfLane<P>::slices;
  const unsigned own_row = (threadIdx.x / 4 * parts + part) * 4 + threadIdx.x % 4,
                 stride = P::threads * parts;
  const auto rows = static_cast<unsigned>(args.rows);
  const auto is_long = [&](unsigned row) { return row < rows && bag_at<P>(args, row).is_long(); };
  auto* long_rows = static_cast<unsigned*>(shared_memory());
  unsigned& count = long_rows[P::threads];

  if (threadIdx.x == 0) count = 0;
  bool has_any = false;
#pragma unroll 4
  for (unsigned first = 0; first < rows; first += stride) has_any |= is_long(first + own_row);
  __syncthreads();
  if (has_any) atomicOr(&count, 1U);
  __syncthreads();
  if (count == 0) return;

  for (unsigned first = 0; first < rows; first += stride) {
    __syncthreads();
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    if (is_long(first + own_row)) long_rows[atomicAdd(&count, 1U)] = first + own_row;
    __syncthreads();
    for (unsigned i = 0; i < count; ++i)
      pool_long_bag<P>(args, long_rows[i], reinterpret_cast<float*>(long_rows + P::threads + 1));
  }
}

}  // namespace sparsesmith
