// The hot rows of a transformer, from a tile that has a slice of both halves. Shared memory bounds this pass.
// A pair of gradients takes 6 bytes here, as the output's gradient and two factors, and 8 in split_reduce.
#pragma once

#include "kernels/nnue/double_transformer/prologue.cuh"
#include "kernels/nnue/families/split_reduce/kernel.cuh"

namespace sparsesmith {

/// A lane's four pairs of one index row. A byte b in bits 16 to 23 of a float is worth b * 2^-133, so it
/// takes no conversion. The gradient is scaled up to match as far as its range allows, and the sums make up
/// the rest.
struct BytePairs : ByteTerm {
  static constexpr float gradient_bound = 0x1p26F, gradient_scale = 0x1p101F, sum_scale = 0x1p32F;

  SPARSESMITH_DEVICE void add_to(Floats<8>& sum) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float factor = element::from_bits(as_third_byte(bytes.at[i / 4], i % 4));
      sum.at[i] = fused_multiply_add(upstream.at[i % 4], factor, sum.at[i]);
    }
  }
};

/// A row of the tile has its lanes' gradients, and then their factors.
template <class P>
class PairTile {
 public:
  static constexpr int pitch = P::lanes * 24;

  SPARSESMITH_DEVICE BytePairs operator()(unsigned row, int) const {
    const unsigned start = kept_in_register(row) * pitch;
    return {{*static_cast<const Floats<4>*>(upstream_ + start), read_words<8>(factors_ + start)}};
  }

  /// Adds this thread's gradients to `sum`, and gives whether they are small enough to be scaled.
  template <class Prologue>
  SPARSESMITH_DEVICE bool stage(const ArgsOf<P>& args, int first_row, int offset, Halves<4>& sum) const {
    constexpr int together = 4, groups = P::threads / P::lanes;
    const int rows = smaller(args.tile, args.rows - first_row);
    bool fits = true;
    Prologue::down_bytes(args, offset, [&](auto, auto read, auto add_term) {
#pragma unroll 1
      for (int row = static_cast<int>(threadIdx.x / P::lanes); row < rows; row += together * groups) {
        unsigned tagged[together];
        ByteTerm terms[together];
#pragma unroll
        for (int u = 0; u < together; ++u) {
          const int own = first_row + smaller(row + u * groups, rows - 1);
          tagged[u] = own | (Prologue::tag(args, own) & swapped_row);
        }
#pragma unroll
        for (int u = 0; u < together; ++u) terms[u] = read(tagged[u], true);
#pragma unroll
        for (int u = 0; u < together; ++u) {
          if (row + u * groups >= rows) break;
          add_term(sum, terms[u]);
          fits &= put(row + u * groups, terms[u]);
        }
      }
    });
    return fits;
  }

 private:
  SPARSESMITH_DEVICE bool put(int row, ByteTerm term) const {
    bool fits = true;
#pragma unroll
    for (const float gradient : term.upstream.at)
      fits &= transformer::size(gradient) < BytePairs::gradient_bound;
    scale(term.upstream, BytePairs::gradient_scale);
    *static_cast<Floats<4>*>(upstream_ + row * pitch) = term.upstream;
    write_words<8>(factors_ + row * pitch, term.bytes);
    return fits;
  }

  SharedPlace upstream_{threadIdx.x % P::lanes * 16}, factors_{P::lanes * 16 + threadIdx.x % P::lanes * 8};
};

template <class P>
struct HotPairsPass : HotPass<P> {
  static constexpr int vector = 8;
};

/// Gives false, having added nothing, if the state has no bytes or a gradient is too large. The word after
/// the tile says so to the block.
template <class P, class Prologue>
SPARSESMITH_DEVICE bool sum_hot_pairs(const ArgsOf<P>& args, unsigned tile, int first_offset) {
  constexpr int half = l1_of<P> / 2;
  const int offset = first_offset + static_cast<int>(threadIdx.x % P::lanes) * 4;
  const Grouping<P> grouping{args};
  unsigned& is_refused = static_cast<unsigned*>(shared_memory())[args.tile * (PairTile<P>::pitch / 4)];
  if (!Prologue::has_bytes(args)) return false;
  if (threadIdx.x == 0) is_refused = 0;
  __syncthreads();
  Halves<4> bias{};
  if (!PairTile<P>().template stage<Prologue>(args, static_cast<int>(tile) * args.tile, offset, bias))
    atomicOr(&is_refused, 1U);
  __syncthreads();
  if (is_refused != 0) return false;
  if constexpr (P::has_bias) {
    add_to_bias<P, P::lanes>(reinterpret_cast<float*>(grouping.hot_sums(args.hot)), offset, bias.low);
    add_to_bias<P, P::lanes>(reinterpret_cast<float*>(grouping.hot_sums(args.hot)), half + offset, bias.high);
  }

  const unsigned* starts = grouping.tile_starts(tile);
  const float unit = transformer::byte_unit(args) * BytePairs::sum_scale;
  char* first_row = kept_in_register(grouping.hot_sums(0) + offset * 4);
  const auto write = [&](const Segment<8, 1>& segment) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      Floats<4> sum;
#pragma unroll
      for (int i = 0; i < 4; ++i) sum.at[i] = segment.sum[0].at[4 * side + i] * unit;
      atomic_add(first_row + 1ULL * segment.feature * Grouping<P>::sums_pitch + side * half * 4, sum);
    }
  };
  const Segment<8, 1> last = reduce_segments<HotPairsPass<P>, P::lanes, 1, false>(
      Entries(args),
      equal_share<P>(starts[0], starts[args.hot], threadIdx.x / P::lanes, P::threads / P::lanes),
      PairTile<P>(), write);
  if (last.feature != no_feature<HotPass<P>>) write(last);
  return true;
}

template <class P, class Prologue, int Columns, bool Whole>
SPARSESMITH_DEVICE void sum_hot_floats(const ArgsOf<P>& args, unsigned tile, int first_column) {
  const HotSlice<P, Columns, Whole> slice(args, first_column);
  const auto sum = stage_tile<P, Prologue, Columns, Columns, Whole>(
      args, static_cast<int>(tile) * args.tile, first_column, static_cast<float*>(shared_memory()));
  if constexpr (P::has_bias) slice.add_bias(sum, true);
  __syncthreads();
  slice.close(slice.reduce(tile, 0));
  __syncthreads();
}

/// The PSQT columns, and a tile that the pairs refuse, go through tiles of float32.
template <class P, class Prologue>
SPARSESMITH_DEVICE void reduce_hot_pairs(const ArgsOf<P>& args) {
  constexpr int columns = P::lanes * 4, half = l1_of<P> / 2, slices = groups_of(half + P::psqt, columns);
  const Place place = place_of_block<true>(slices, gridDim.x / slices);
  const int offset = static_cast<int>(place.slice) * columns;
  if (args.rows == 0) return;
  if (offset < half) {
    if (sum_hot_pairs<P, Prologue>(args, place.part, offset)) return;
    sum_hot_floats<P, Prologue, columns, true>(args, place.part, offset);
  }
  with_tile_width<P, columns>(half + offset, [&](auto width, auto whole) {
    sum_hot_floats<P, Prologue, decltype(width)::value, decltype(whole)::value>(args, place.part,
                                                                                half + offset);
  });
}

}  // namespace sparsesmith
