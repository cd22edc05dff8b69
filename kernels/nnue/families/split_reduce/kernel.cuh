// Hot table rows are summed from tiles in shared memory, with one atomic for each row and tile. Cold ones are
// summed over the whole batch through L2 and stored once, so nothing but the hot rows is cleared.
//
// The first is bound by shared memory and the second by device memory. With P::fused_cold every block does
// both, half of its warps in each order, so that they overlap.
//
// Before sm_90 each float is an atomic of its own. With P::spread, neighbouring lanes then add to
// neighbouring floats, and so fill their sectors.
//
// With P::deterministic a block takes one of P::parts ranges of the hot rows through all tiles in turn. No
// other block adds to its elements, and barriers order its own adds.
#pragma once

#include "kernels/nnue/backward/tiles.cuh"
#include "kernels/nnue/families/sorted_reduce/kernel.cuh"

namespace sparsesmith {

template <class P>
struct HotPass : P {
  static constexpr int feature_bits = P::hot_bits;
};

/// Wider slices than the tiles', so that stores are long.
template <class P>
struct ColdPass : P {
  static constexpr int feature_bits = 32, lanes = P::cold_lanes, chunks = 1, in_flight = P::cold_in_flight;
};

/// This warp is number `warp` of `warps`. The last slice gets warps in proportion to its work.
template <class P, class Prologue>
SPARSESMITH_DEVICE void reduce_cold_rows(const ArgsOf<P>& args, unsigned warp, unsigned warps) {
  using Slices = SortedSlices<ColdPass<P>>;
  constexpr unsigned long long all_lanes =
      P::cold_lanes * Slices::whole + Slices::tail_lanes * P::cold_in_flight / Slices::Tail::in_flight;
  const auto each =
      static_cast<unsigned>((warps - (Slices::tail_lanes > 0)) * (1ULL * P::cold_lanes) / all_lanes);
  const unsigned slice = smaller<unsigned>(warp / each, Slices::whole - (Slices::tail_lanes == 0));
  const bool is_last = slice == Slices::whole - (Slices::tail_lanes == 0);
  Slices::template reduce<Prologue>(args, slice, warp - slice * each, is_last ? warps - slice * each : each);
}

/// Numbers all warps' turns at the cold rows in about the order in which they come: wave by wave, and within
/// a wave the early halves of the blocks first. The columns in use at one time then fit in L2.
template <class P>
SPARSESMITH_DEVICE unsigned cold_turn(unsigned block, unsigned blocks, bool is_late) {
  constexpr unsigned half = P::threads / 64;
  const unsigned first = block / P::wave * P::wave, in_wave = smaller<unsigned>(P::wave, blocks - first);
  return (2 * first + (is_late ? in_wave : 0) + block - first) * half + threadIdx.x / 256 * 4 +
         threadIdx.x / 32 % 4;
}

template <class P, int Columns, bool Whole>
class HotSlice {
 public:
  static constexpr int V = P::vector, lanes = Columns / V, groups = P::threads / lanes;
  using Open = Segment<V, 1>;

  SPARSESMITH_DEVICE HotSlice(const ArgsOf<P>& args, int first_column)
      : args_(args), column_(first_column + static_cast<int>(threadIdx.x % lanes) * V) {}

  /// Gives the segment that is open at the end of the group's share.
  SPARSESMITH_DEVICE Open reduce(unsigned tile, unsigned part) const {
    const unsigned* starts = Grouping<P>{args_}.tile_starts(tile);
    const Share share =
        equal_share<P>(starts[part * args_.hot / P::parts], starts[(part + 1) * args_.hot / P::parts],
                       threadIdx.x / lanes, groups);
    const SharedPlace gradients(threadIdx.x % lanes * V * 4);
    char* first_row = kept_in_register(address(0));
    return reduce_segments<HotPass<P>, lanes, 1, (P::parts > 1)>(
        Entries(args_), share,
        [&](unsigned row, int) {
          return *static_cast<const Floats<V>*>(gradients + kept_in_register(row) * (Columns * 4));
        },
        [&](const Open& segment) {
          const unsigned pitch = P::sums_apart ? Grouping<P>::sums_pitch : args_.grad_weight.pitch;
          add_segment(P::sums_apart || P::tables == 1 ? first_row + 1ULL * segment.feature * pitch
                                                      : address(segment.feature),
                      segment.sum[0]);
        });
  }

  SPARSESMITH_DEVICE void close(const Open& segment) const {
    if (segment.feature != no_feature<HotPass<P>>) add_segment(address(segment.feature), segment.sum[0]);
  }

  /// The whole block calls it. Of the groups that share a segment, the first adds up the others' parts in
  /// order.
  SPARSESMITH_DEVICE void close_in_order(Open segment) const {
    auto* sums = static_cast<Floats<V>*>(shared_memory());
    auto* features = reinterpret_cast<unsigned*>(sums + P::threads);
    __syncthreads();
    sums[threadIdx.x] = segment.sum[0];
    features[threadIdx.x] = segment.feature;
    __syncthreads();
    if (segment.feature != no_feature<HotPass<P>> &&
        (threadIdx.x < lanes || features[threadIdx.x - lanes] != segment.feature)) {
      for (unsigned next = threadIdx.x + lanes; next < P::threads && features[next] == segment.feature;
           next += lanes)
        add(segment.sum[0], sums[next]);
      close(segment);
    }
    __syncthreads();
  }

  /// Takes a thread's sum over one tile. A deterministic block keeps each warp's total after its tile.
  SPARSESMITH_DEVICE void add_bias(Floats<V> sum, bool is_first) const {
    if constexpr (!P::deterministic) return add_to_bias<P, lanes>(bias(), column_, sum);
#pragma unroll
    for (int i = 0; i < V; ++i) sum.at[i] = sum_across_lanes<lanes, 32>(sum.at[i]);
    if (threadIdx.x % 32 >= lanes) return;
    if (!is_first) add(sum, warp_bias(threadIdx.x / 32));
    warp_bias(threadIdx.x / 32) = sum;
  }

  SPARSESMITH_DEVICE void close_bias() const {
    if (threadIdx.x >= lanes || !is_active()) return;
    Floats<V> sum{};
    for (unsigned warp = 0; warp < P::threads / 32; ++warp) add(sum, warp_bias(warp));
    atomic_add(bias() + column_, sum);
  }

 private:
  SPARSESMITH_DEVICE float* bias() const {
    return P::sums_apart ? reinterpret_cast<float*>(Grouping<P>{args_}.hot_sums(args_.hot))
                         : elements<float>(args_.grad_bias);
  }

  static SPARSESMITH_DEVICE Floats<V>& warp_bias(unsigned warp) {
    return reinterpret_cast<Floats<V>*>(static_cast<char*>(shared_memory()) +
                                        P::tile_bytes)[warp * lanes + threadIdx.x % 32];
  }

  SPARSESMITH_DEVICE bool is_active() const { return Whole || column_ < P::width; }

  /// The first that this lane adds to.
  SPARSESMITH_DEVICE int hot_column() const {
    return column_ - (P::spread ? static_cast<int>(threadIdx.x % lanes) * (V - 1) : 0);
  }

  SPARSESMITH_DEVICE char* address(unsigned key) const {
    return P::sums_apart ? Grouping<P>{args_}.hot_sums(key) + hot_column() * 4
                         : weight_gradient<P>(args_, key, hot_column());
  }

  SPARSESMITH_DEVICE void add_segment(char* to, const Floats<V>& sum) const {
    if constexpr (P::spread) {
#pragma unroll
      for (int i = 0; i < V; ++i) {
        if (Whole || hot_column() + i * lanes < P::width)
          atomic_add(to + i * lanes * 4, Floats<1>{sum.at[i]});
      }
    } else if (is_active()) {
      atomic_add(to, sum);
    }
  }

  const ArgsOf<P>& args_;
  int column_;
};

template <class P, class Prologue>
SPARSESMITH_DEVICE void split_reduce(const ArgsOf<P>& args) {
  constexpr int columns = P::lanes * P::vector, slices = groups_of(P::width, columns),
                warps = P::threads / 32;
  const Place place = place_of_block<P::slice_major>(slices, gridDim.x / slices);
  const int first_column = Prologue::template first_column<columns>(place.slice);
  const auto with_slice = [&](auto use) {
    with_tile_width<P, columns>(first_column, [&](auto width, auto whole) {
      use(HotSlice<P, decltype(width)::value, decltype(whole)::value>(args, first_column), width, whole);
    });
  };
  const unsigned turns = P::deterministic ? Grouping<P>{args}.tiles() : 1;
  const bool sums_bias = P::has_bias && (!P::deterministic || place.part == 0);
#pragma unroll 1
  for (unsigned turn = 0; turn < turns; ++turn) {
    const unsigned tile = P::deterministic ? turn : place.part;
    with_slice([&](auto slice, auto width, auto whole) {
      constexpr int wide = decltype(width)::value;
      const auto sum = stage_tile<P, Prologue, wide, wide, decltype(whole)::value, P::spread>(
          args, static_cast<int>(tile) * args.tile, first_column, static_cast<float*>(shared_memory()));
      if (sums_bias) slice.add_bias(sum, turn == 0);
    });
    __syncthreads();
    Segment<P::vector, 1> open{};
    const auto reduce_hot_rows = [&](auto slice, auto, auto) {
      open = slice.reduce(tile, P::deterministic ? place.part : 0);
      if constexpr (!P::deterministic) slice.close(open);
    };
    // Neighbouring warps are on different schedulers, so this gives each scheduler both kinds.
    const bool hot_first = !P::fused_cold || threadIdx.x / 128 % 2 == 0;
    if (hot_first) with_slice(reduce_hot_rows);
    if constexpr (P::fused_cold) {
      const unsigned blocks = turns * gridDim.x;
      reduce_cold_rows<P, Prologue>(args, cold_turn<P>(turn * gridDim.x + blockIdx.x, blocks, hot_first),
                                    blocks * warps);
      if (!hot_first) with_slice(reduce_hot_rows);
    }
    if constexpr (P::deterministic) with_slice([&](auto slice, auto, auto) { slice.close_in_order(open); });
  }
  if (P::deterministic && sums_bias) with_slice([](auto slice, auto, auto) { slice.close_bias(); });
}

/// A block moves one hot row's sums, or the bias's, to the gradient.
template <class P>
SPARSESMITH_DEVICE void write_hot_sums(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector;
  const bool is_bias = blockIdx.x == args.hot;
  const unsigned row = is_bias ? 0 : HotRows(args).rows[blockIdx.x];
  if (row == P::inputs) return;
  const auto* sums = reinterpret_cast<const float*>(Grouping<P>{args}.hot_sums(blockIdx.x));
  TableSquares<P> squares;
  for (int column = static_cast<int>(threadIdx.x) * V; column < P::width; column += P::threads * V) {
    const Floats<V> sum = load<V, false>(sums + column);
    write_gradient<P>(
        args, is_bias ? element_at<P>(args.grad_bias, 0, column) : weight_gradient<P>(args, row, column),
        sum);
    if (!is_bias) squares.add(row, sum);
  }
  squares.finish(args);
}

}  // namespace sparsesmith
