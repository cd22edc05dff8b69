// The epilogues of the double transformer on the GPU.
#pragma once

#include "kernels/nnue/double_transformer/joined.cuh"
#include "kernels/nnue/tables/table.cuh"

namespace sparsesmith {

/// The position's PSQT column, counted from L1; -1, and reported, if it is out of range. A table
/// without PSQT columns also gives -1.
template <class P>
SPARSESMITH_DEVICE int psqt_bucket(const ArgsOf<P>& args, int row) {
  if (P::psqt == 0) return -1;
  const long long bucket = elements<long long>(args.psqt_indices)[row >> 1];
  if (bucket >= 0 && bucket < P::psqt) return static_cast<int>(bucket);
  report(args, psqt_fault, bucket, P::psqt);
  return -1;
}

template <class P>
SPARSESMITH_DEVICE void write_psqt(const ArgsOf<P>& args, int row, float sum) {
  element::write(P::dtype, (row & 1) == 0 ? args.white_psqt.data : args.black_psqt.data, row >> 1, sum);
}

/// One column is wanted, so the lanes that step through the row take an entry each.
template <class P>
class PsqtSum {
 public:
  SPARSESMITH_DEVICE PsqtSum(const ArgsOf<P>& args, int row)
      : bucket_(row < args.rows ? psqt_bucket<P>(args, row) : -1) {}

  template <class Cursor>
  SPARSESMITH_DEVICE void add(const ArgsOf<P>& args, const Cursor& cursor) {
    if (cursor.holds_entry() && bucket_ >= 0) sum_ += Table<P>::psqt(args, cursor.feature, bucket_);
  }

  template <int Lanes>
  SPARSESMITH_DEVICE void finish(const ArgsOf<P>& args, int row) {
    if (P::psqt == 0) return;
    const float sum = sum_across_lanes<1, Lanes>(sum_);
    if (bucket_ >= 0 && threadIdx.x % Lanes == 0)
      write_psqt<P>(args, row, sum + Table<P>::template bias<1>(args, l1_of<P> + bucket_).at[0]);
  }

 private:
  int bucket_;
  float sum_ = 0;
};

/// Both halves of one view's sums, or of what is made from them, at the same offset into each half.
template <int V>
struct Halves {
  Floats<V> low, high;
};

template <int V>
SPARSESMITH_DEVICE Halves<V> clamp_halves(const DoubleTransformerArgs& args, int row, const Halves<V>& own,
                                          const Halves<V>& other) {
  const auto [us, them] = Sides(args, row);
  Halves<V> x;
#pragma unroll
  for (int i = 0; i < V; ++i) {
    x.low.at[i] = transformer::mix_and_clamp(args, us, own.low.at[i], them, other.low.at[i]);
    x.high.at[i] = transformer::mix_and_clamp(args, us, own.high.at[i], them, other.high.at[i]);
  }
  return x;
}

/// The floor is a slow instruction, so it is behind a branch that all threads take alike.
template <class P, int V>
SPARSESMITH_DEVICE void write_l0(const ArgsOf<P>& args, int row, int offset, Floats<V> products) {
  if (args.l0_steps != 0) {
#pragma unroll
    for (float& product : products.at) product = transformer::whole_steps(args, product);
  }
  scale(products, args.l0_unit);
  store_streaming<P::dtype>(element_at<P>(args.out, row >> 1, (row & 1) * (l1_of<P> / 2) + offset), products);
}

template <class P, int V>
SPARSESMITH_DEVICE void write_products(const ArgsOf<P>& args, int row, int offset, const Halves<V>& x) {
  Floats<V> products;
#pragma unroll
  for (int i = 0; i < V; ++i) products.at[i] = transformer::product(x.low.at[i], x.high.at[i]);
  write_l0<P>(args, row, offset, products);
}

/// A gather that sums eight 16-bit columns in a lane saves its factors as bytes, if packing found that exact.
template <class P>
constexpr bool may_save_bytes = P::table_type == element::int16 && P::format == transformer::factors_format;

template <class P>
SPARSESMITH_DEVICE bool saves_bytes(const ArgsOf<P>& args) {
  return may_save_bytes<P> && load_words<4>(&Table<P>::needs_floats(args)).at[0] == 0;
}

template <class P>
SPARSESMITH_DEVICE void begin_state(const ArgsOf<P>& args) {
  transformer::write_header(args, P::format);
  if constexpr (may_save_bytes<P> && P::vector == 8) {
    if (!saves_bytes<P>(args)) return;
    transformer::saved_format(args) = transformer::bytes_format;
    transformer::byte_unit(args) = args.l0_scale * reciprocal_of_power(args.weight_scale);
  }
}

/// The factors of four clamped values, in steps of 1 / scale. Beside 2^23, a float's last bit is worth 1.
SPARSESMITH_DEVICE unsigned factor_bytes(const Floats<4>& x, const Floats<4>& partners, float scale) {
  unsigned word = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const unsigned steps = element::bits_of(transformer::size(partners.at[i]) * scale + 0x1p23F) & 0xffU;
    word |= (element::bits_of(x.at[i]) >> 31 != 0 ? 0 : steps) << 8 * i;
  }
  return word;
}

/// Writes one view's output, and its state in P::format. With a head, it gives their share of the head's sum.
template <class P, bool FromEights, int V>
SPARSESMITH_DEVICE float finish_view(const ArgsOf<P>& args, int row, int offset, const Halves<V>& own,
                                     const Halves<V>& other) {
  Halves<V> kept = own;
  float share = 0;
  if constexpr (P::joined) {
    share = write_joined<P>(args, row, offset, own.low, other.low) +
            write_joined<P>(args, row, l1_of<P> / 2 + offset, own.high, other.high);
  } else {
    const Halves<V> x = clamp_halves(args, row, own, other);
    write_products<P>(args, row, offset, x);
    if constexpr (FromEights && may_save_bytes<P>) {
      if (args.saved.data != nullptr && saves_bytes<P>(args)) {
        write_words<8>(transformer::saved_bytes(args, row, offset, l1_of<P>),
                       {{factor_bytes(x.low, x.high, args.weight_scale),
                         factor_bytes(x.high, x.low, args.weight_scale)}});
        return 0;
      }
    }
    if constexpr (P::format == transformer::factors_format) {
#pragma unroll
      for (int i = 0; i < V; ++i) {
        kept.low.at[i] = transformer::factor(args, x.low.at[i], x.high.at[i]);
        kept.high.at[i] = transformer::factor(args, x.high.at[i], x.low.at[i]);
      }
    }
  }
  if (args.saved.data == nullptr) return share;
  float* saved = transformer::saved_row(args, row, l1_of<P>) + offset;
  store_streaming(saved, kept.low);
  store_streaming(saved + l1_of<P> / 2, kept.high);
  return share;
}

/// A lane's store of eight floats would fill each sector in two halves. So two lanes that are `Distance`
/// apart trade: the lower gets the first four values of both, and the upper the last four. The lower lane's
/// values become `low`.
template <int Distance>
SPARSESMITH_DEVICE Halves<4> trade_fours(const Floats<8>& own) {
  const bool is_upper = (threadIdx.x & Distance) != 0;
  Halves<4> both;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float got = __shfl_xor_sync(whole_warp, is_upper ? own.at[i] : own.at[4 + i], Distance);
    both.low.at[i] = is_upper ? got : own.at[i];
    both.high.at[i] = is_upper ? own.at[4 + i] : got;
  }
  return both;
}

template <int Distance, int V>
SPARSESMITH_DEVICE Halves<V> of_other_view(const Halves<V>& own) {
  Halves<V> other;
#pragma unroll
  for (int i = 0; i < V; ++i) {
    other.low.at[i] = __shfl_xor_sync(whole_warp, own.low.at[i], Distance);
    other.high.at[i] = __shfl_xor_sync(whole_warp, own.high.at[i], Distance);
  }
  return other;
}

template <class P, int V>
SPARSESMITH_DEVICE Halves<V> read_saved_halves(const ArgsOf<P>& args, int row, int low, int high) {
  const float* saved = transformer::saved_row(args, row, l1_of<P>);
  return {load<V>(saved + low), load<V>(saved + high)};
}

/// Leaves the sums in the saved state for `multiply_halves` or `join_sums`, and picks out the PSQT sum.
template <class P>
struct ViewSums {
  template <int V>
  static SPARSESMITH_DEVICE void write(const ArgsOf<P>& args, int row, int column, const Floats<V>& sums) {
    if (column < l1_of<P>) return store_streaming(transformer::saved_row(args, row, l1_of<P>) + column, sums);
    const int wanted = l1_of<P> + psqt_bucket<P>(args, row);
#pragma unroll
    for (int i = 0; i < V; ++i) {
      if (column + i == wanted) write_psqt<P>(args, row, sums.at[i]);
    }
  }
};

/// For groups whose lower lanes hold a slice of the low half and whose upper lanes hold the same of the high
/// half, with the other view in the next group. The state is saved in P::format.
template <class P>
struct PairedSlices {
  static constexpr int sides = 2, span = l1_of<P> / 2;
  using RowExtra = PsqtSum<P>;

  static SPARSESMITH_DEVICE void begin(const ArgsOf<P>& args) {
    if (args.saved.data != nullptr) begin_state<P>(args);
  }

  /// The whole warp calls it.
  template <int Lanes, int V>
  static SPARSESMITH_DEVICE void finish(const ArgsOf<P>& args, int row, int column, bool active,
                                        Floats<V> sums) {
    if constexpr (V == 8) {
      const Halves<4> own = trade_fours<Lanes / 2>(sums), other = of_other_view<Lanes>(own);
      column = not_hoisted(column);
      if (active) finish_view<P, true>(args, row, column < span ? column : column - span + 4, own, other);
      return;
    }
    if constexpr (P::joined) {
      Floats<V> other;
#pragma unroll
      for (int i = 0; i < V; ++i) other.at[i] = __shfl_xor_sync(whole_warp, sums.at[i], Lanes);
      if (!active) return;
      write_joined<P>(args, row, column, sums, other);
      if (args.saved.data != nullptr)
        store_streaming(transformer::saved_row(args, row, l1_of<P>) + column, sums);
      return;
    }
    const float us = load_if<element::float32, 1>(active, elements<float>(args.us) + (row >> 1)).at[0];
    const float them = load_if<element::float32, 1>(active, elements<float>(args.them) + (row >> 1)).at[0];
    Floats<V> products;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const float other = __shfl_xor_sync(whole_warp, sums.at[i], Lanes);
      const float x = transformer::mix_and_clamp(args, us, sums.at[i], them, other);
      const float partner = __shfl_xor_sync(whole_warp, x, Lanes / 2);
      products.at[i] = transformer::product(x, partner);
      if constexpr (P::format == transformer::factors_format)
        sums.at[i] = transformer::factor(args, x, partner);
    }
    if (!active) return;
    if (column < span) write_l0<P>(args, row, column, products);
    if (args.saved.data != nullptr)
      store_streaming(transformer::saved_row(args, row, l1_of<P>) + column, sums);
  }
};

template <class P>
SPARSESMITH_DEVICE void multiply_halves(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector, half = l1_of<P> / 2;
  if (blockIdx.x == 0 && threadIdx.x == 0) transformer::write_header(args, transformer::sums_format);
  for_each_vector<P, half>(args, [&](int row, int offset) {
    write_products<P>(args, row, offset,
                      clamp_halves(args, row, read_saved_halves<P, V>(args, row, offset, half + offset),
                                   read_saved_halves<P, V>(args, row ^ 1, offset, half + offset)));
  });
}

}  // namespace sparsesmith
