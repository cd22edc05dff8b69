// The whole batch's entries are grouped by feature. A group of P::lanes lanes walks a share of them over one
// slice, reading gradient rows through L2.
//
// With P::whole_segments a group has all of each of its features, and stores each row once, in any type and
// in a fixed order: that wins where indices are spread evenly. Otherwise shares are equal and segments are
// added atomically, so that a hot row holds up no one.
#pragma once

#include "kernels/nnue/backward/grouping.cuh"

namespace sparsesmith {

template <class P, int InFlight>
struct WithInFlight : P {
  static constexpr int in_flight = InFlight;
};

/// An equal share, with each end moved up to the end of its segment.
template <class P, int Lanes>
SPARSESMITH_DEVICE Share share_of_whole_segments(const ArgsOf<P>& args, unsigned count, unsigned group,
                                                 unsigned groups) {
  const unsigned length = (count + groups - 1) / groups;
  const auto cut = [&](unsigned position) {
    return position == 0       ? 0
           : position >= count ? count
                               : row_counters(args)[Entries(args).keys[position - 1]];
  };
  const unsigned begin = cut(group * length), end = cut(group * length + length);
  return {begin, end,
          largest_across_lanes<Lanes>(begin == end ? 0 : end - begin / P::in_flight * P::in_flight)};
}

/// This warp is number `warp` of the `warps` that share the slice.
template <class P, class Prologue, int Lanes, int Chunks, bool Whole>
SPARSESMITH_DEVICE void reduce_sorted_slice(const ArgsOf<P>& args, int first_column, unsigned warp,
                                            unsigned warps) {
  constexpr int V = P::vector;
  int column[Chunks];
  bool active[Chunks];
#pragma unroll
  for (int c = 0; c < Chunks; ++c) {
    column[c] = first_column + (c * Lanes + static_cast<int>(threadIdx.x % Lanes)) * V;
    active[c] = Whole || column[c] < P::width;
  }
  const Grouping<P> grouping{args};
  const unsigned count = grouping.cold_entries(), group = warp * (32 / Lanes) + threadIdx.x % 32 / Lanes;
  const AddToTable<P, Chunks> add_to_table(args, column, active);
  const auto write = [&](const Segment<V, Chunks>& segment) {
    if constexpr (!P::whole_segments) return add_to_table(segment);
#pragma unroll
    for (int c = 0; c < Chunks; ++c) {
      if (active[c])
        write_gradient<P>(args, weight_gradient<P>(args, segment.feature, column[c]), segment.sum[c]);
    }
  };
  const int end_column = smaller(first_column + Lanes * Chunks * V, P::width);
  Prologue::template across_rows<V>(
      args, grouping.irregular() == 0, end_column, [&](auto is_quick, auto read) {
        // Reads that branch cannot overlap, and unrolling them would only cost registers and compile time.
        using Q = WithInFlight<P, decltype(is_quick)::value ? P::in_flight : 1>;
        const Share share = P::whole_segments
                                ? share_of_whole_segments<Q, Lanes>(args, count, group, warps * (32 / Lanes))
                                : equal_share<Q>(0, count, group, warps * (32 / Lanes));
        const auto fetch = [&](unsigned row, int c) {
          return read(row, column[c], active[c] && row != no_row);
        };
        const auto last =
            reduce_segments<Q, Lanes, Chunks, P::whole_segments>(Entries(args), share, fetch, write);
        if (last.feature != no_feature<P>) write(last);
      });
}

/// Slices of P::lanes lanes by P::chunks vectors. A narrow last one gets narrower groups.
template <class P>
struct SortedSlices {
  static constexpr int columns = P::lanes * P::chunks * P::vector, whole = P::width / columns;
  static constexpr int tail_vectors =
      P::width % columns == 0 ? 0 : power_of_two_from(P::width % columns / P::vector);
  static constexpr int tail_lanes = smaller(P::lanes, tail_vectors);

  /// Narrow groups hold more entries a lane; with fewer in flight they stay within the others' registers.
  using Tail = WithInFlight<P, (tail_lanes < 16 && P::lanes >= 16 && whole > 0 ? 2 : P::in_flight)>;

  template <class Prologue>
  static SPARSESMITH_DEVICE void reduce(const ArgsOf<P>& args, unsigned slice, unsigned warp,
                                        unsigned warps) {
    const int first_column = static_cast<int>(slice) * columns;
    if constexpr (tail_vectors > 0) {
      if (slice == whole)
        return reduce_sorted_slice<Tail, Prologue, tail_lanes, tail_vectors / tail_lanes, false>(
            args, first_column, warp, warps);
    }
    if constexpr (whole > 0)
      reduce_sorted_slice<P, Prologue, P::lanes, P::chunks, true>(args, first_column, warp, warps);
  }
};

template <class P, class Prologue>
SPARSESMITH_DEVICE void sorted_reduce(const ArgsOf<P>& args) {
  constexpr int columns = SortedSlices<P>::columns, slices = groups_of(P::width, columns),
                warps = P::threads / 32;
  const unsigned parts = gridDim.x / slices;
  const Place place = place_of_block<P::slice_major>(slices, parts);
  SortedSlices<P>::template reduce<Prologue>(args, place.slice, place.part * warps + threadIdx.x / 32,
                                             parts * warps);
  if constexpr (P::fused_bias) {
    // The block sums its share of the rows while the slice is still in L2.
    constexpr int groups = P::threads / P::lanes, V = P::vector;
    const int first_row = static_cast<int>(place.part) * groups * P::group_rows;
    if (first_row >= args.rows) return;
#pragma unroll 1
    for (int c = 0; c < P::chunks; ++c) {
      const int column =
          static_cast<int>(place.slice * columns + (c * P::lanes + threadIdx.x % P::lanes) * V);
      Floats<V> sum{};
      for (int i = 0; i < P::group_rows; ++i) {
        const int row = first_row + i * groups + static_cast<int>(threadIdx.x / P::lanes);
        if (row < args.rows && column < P::width) add(sum, Prologue::template read<V>(args, row, column));
      }
      add_to_bias<P, P::lanes>(elements<float>(args.grad_bias), column, sum);
    }
  }
}

}  // namespace sparsesmith
