// The hot rows of a transformer, from a tile that has a slice of both halves. Shared memory bounds this pass,
// and such a tile takes 6 or 4 bytes for a pair of gradients, where split_reduce's takes 8.
#pragma once

#include "kernels/nnue/double_transformer/prologue.cuh"
#include "kernels/nnue/families/split_reduce/kernel.cuh"

namespace sparsesmith {

/// Calls `use(row, read(tagged_row, true))` for this group's rows of the tile, counted from its first.
template <class P, class Prologue, class InFlight, class Read, class Use>
SPARSESMITH_DEVICE void for_each_term(const ArgsOf<P>& args, int first_row, InFlight, Read read, Use use) {
  constexpr int together = smaller(InFlight::value, 4), groups = P::threads / P::lanes;
  const int rows = smaller(args.tile, args.rows - first_row);
#pragma unroll 1
  for (int row = static_cast<int>(threadIdx.x / P::lanes); row < rows; row += together * groups) {
    unsigned tagged[together];
    decltype(read(0U, true)) terms[together];
#pragma unroll
    for (int u = 0; u < together; ++u) {
      const int own = first_row + smaller(row + u * groups, rows - 1);
      tagged[u] = own | (Prologue::tag(args, own) & swapped_row);
    }
#pragma unroll
    for (int u = 0; u < together; ++u) terms[u] = read(tagged[u], true);
#pragma unroll
    for (int u = 0; u < together; ++u) {
      if (row + u * groups < rows) use(row + u * groups, terms[u]);
    }
  }
}

/// A lane's four pairs as the output's gradient and the factors' bytes, which is exact.
///
/// A byte b in bits 16 to 23 of a float is worth b * 2^-133, so it takes no conversion. The gradient is
/// scaled up to match as far as its range allows, and the sums make up the rest.
struct BytePairs {
  static constexpr int bytes = 24;

  ByteTerm term;

  template <int Lanes>
  struct Reader {
    SharedPlace upstream{threadIdx.x % Lanes * 16}, factors{Lanes * 16 + threadIdx.x % Lanes * 8};

    SPARSESMITH_DEVICE BytePairs operator()(unsigned row, int) const {
      const unsigned start = kept_in_register(row) * (Lanes * bytes);
      return {{*static_cast<const Floats<4>*>(upstream + start), read_words<8>(factors + start)}};
    }
  };

  /// Gives whether this thread's gradients are finite, and small enough to be scaled.
  template <class P, class Prologue>
  static SPARSESMITH_DEVICE bool stage(const ArgsOf<P>& args, int first_row, int offset, Halves<4>& sum) {
    if (!Prologue::has_bytes(args)) return false;
    const Reader<P::lanes> places;
    bool fits = true;
    Prologue::down_bytes(args, offset, [&](auto in_flight, auto read, auto add_term) {
      for_each_term<P, Prologue>(args, first_row, in_flight, read, [&](int row, ByteTerm own) {
        add_term(sum, own);
#pragma unroll
        for (const float gradient : own.upstream.at) fits &= transformer::size(gradient) < 0x1p26F;
        scale(own.upstream, 0x1p101F);
        *static_cast<Floats<4>*>(places.upstream + row * (P::lanes * bytes)) = own.upstream;
        write_words<8>(places.factors + row * (P::lanes * bytes), own.bytes);
      });
    });
    return fits;
  }

  static SPARSESMITH_DEVICE float unit(const Args& args) { return transformer::byte_unit(args) * 0x1p32F; }

  SPARSESMITH_DEVICE void add_to(Floats<8>& sum) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float factor = element::from_bits(as_third_byte(term.bytes.at[i / 4], i % 4));
      sum.at[i] = fused_multiply_add(term.upstream.at[i % 4], factor, sum.at[i]);
    }
  }
};

/// A lane's four pairs of gradients, each rounded to bfloat16. A word has a low half's, and above it the high
/// half's.
struct NarrowPairs {
  static constexpr int bytes = 16;

  Words<16> words;

  template <int Lanes>
  struct Reader {
    SharedPlace place{threadIdx.x % Lanes * bytes};

    SPARSESMITH_DEVICE NarrowPairs operator()(unsigned row, int) const {
      return {read_words<16>(place + kept_in_register(row) * (Lanes * bytes))};
    }
  };

  template <class P, class Prologue>
  static SPARSESMITH_DEVICE bool stage(const ArgsOf<P>& args, int first_row, int offset, Halves<4>& sum) {
    const Reader<P::lanes> places;
    const bool regular = Grouping<P>{args}.irregular() == 0;
    Prologue::template down_pairs<4>(args, regular, offset, [&](auto in_flight, auto read, auto add_term) {
      for_each_term<P, Prologue>(args, first_row, in_flight, read, [&](int row, const auto& term) {
        Halves<4> own{};
        add_term(own, term);
        add(sum.low, own.low);
        add(sum.high, own.high);
        Words<16> narrow;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          narrow.at[i] = unsigned{element::narrow(element::bfloat16, own.high.at[i])} << 16 |
                         element::narrow(element::bfloat16, own.low.at[i]);
        }
        write_words<16>(places.place + row * (P::lanes * bytes), narrow);
      });
    });
    return true;
  }

  static SPARSESMITH_DEVICE float unit(const Args&) { return 1; }

  SPARSESMITH_DEVICE void add_to(Floats<8>& sum) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sum.at[i] += element::from_bits(words.at[i] << 16);
      sum.at[4 + i] += element::from_bits(words.at[i] & 0xffff0000U);
    }
  }
};

template <class P>
struct HotPairsPass : HotPass<P> {
  static constexpr int vector = 8;
};

/// Gives false, having added nothing, if the tile's gradients do not suit `Pairs`. The word after the tile
/// says so to the block.
template <class P, class Prologue, class Pairs>
SPARSESMITH_DEVICE bool sum_hot_pairs(const ArgsOf<P>& args, unsigned tile, int first_offset) {
  constexpr int half = l1_of<P> / 2;
  const int offset = first_offset + static_cast<int>(threadIdx.x % P::lanes) * 4;
  const Grouping<P> grouping{args};
  unsigned& is_refused = static_cast<unsigned*>(shared_memory())[args.tile * (P::lanes * Pairs::bytes / 4)];
  if (threadIdx.x == 0) is_refused = 0;
  __syncthreads();
  Halves<4> bias{};
  if (!Pairs::template stage<P, Prologue>(args, static_cast<int>(tile) * args.tile, offset, bias))
    atomicOr(&is_refused, 1U);
  __syncthreads();
  if (is_refused != 0) return false;
  if constexpr (P::has_bias) {
    add_to_bias<P, P::lanes>(reinterpret_cast<float*>(grouping.hot_sums(args.hot)), offset, bias.low);
    add_to_bias<P, P::lanes>(reinterpret_cast<float*>(grouping.hot_sums(args.hot)), half + offset, bias.high);
  }

  const unsigned* starts = grouping.tile_starts(tile);
  const float unit = Pairs::unit(args);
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
      typename Pairs::template Reader<P::lanes>(), write);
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
    if constexpr (P::narrows) {
      sum_hot_pairs<P, Prologue, NarrowPairs>(args, place.part, offset);
      return;
    } else {
      if (sum_hot_pairs<P, Prologue, BytePairs>(args, place.part, offset)) return;
      sum_hot_floats<P, Prologue, columns, true>(args, place.part, offset);
    }
  }
  with_tile_width<P, columns>(half + offset, [&](auto width, auto whole) {
    sum_hot_floats<P, Prologue, decltype(width)::value, decltype(whole)::value>(args, place.part,
                                                                                half + offset);
  });
}

}  // namespace sparsesmith
