// The prologue of the double transformer on the GPU.
#pragma once

#include "kernels/common/segments.cuh"
#include "kernels/nnue/double_transformer/epilogue.cuh"

namespace sparsesmith {

/// Four columns of the output's gradient, with the saved bytes of their factors in both halves.
struct ByteTerm {
  Floats<4> upstream;
  Words<8> bytes;
};

/// The gradient of one view's sums, PSQT columns included, so that the scatter families need know no more.
template <class P>
struct TransformerPrologue {
  static SPARSESMITH_DEVICE void check(const ArgsOf<P>& args, int row) { psqt_bucket<P>(args, row); }

  /// In training one of `us` and `them` is 1 and the other 0, and a view feeds just one half of the output.
  static SPARSESMITH_DEVICE unsigned tag(const ArgsOf<P>& args, int row) {
    const auto [us, them] = Sides(args, row);
    return us == 1 && them == 0 ? plain_row : us == 0 && them == 1 ? swapped_row : irregular_row;
  }

  template <int V, class Use>
  static SPARSESMITH_DEVICE void across_rows(const ArgsOf<P>& args, bool regular, int end_column, Use use) {
    if (regular && end_column <= l1_of<P> && format_of(args) == transformer::factors_format) {
      use(Constant<true>{},
          [&](unsigned row, int column, bool wanted) { return read_one_half<V>(args, row, column, wanted); });
    } else {
      use(Constant<false>{}, [&](unsigned row, int column, bool wanted) {
        return wanted ? read<V>(args, static_cast<int>(row & ~swapped_row), column) : Floats<V>{};
      });
    }
  }

  /// Both halves of a slice read the same columns of the output's gradient, so they take neighbouring turns.
  template <int Columns>
  static SPARSESMITH_DEVICE int first_column(unsigned slice) {
    constexpr int half = l1_of<P> / 2;
    if (P::joined || half % Columns != 0 || slice >= 2 * half / Columns)
      return static_cast<int>(slice) * Columns;
    return static_cast<int>(slice % 2 * half + slice / 2 * Columns);
  }

  /// Calls `use(in_flight, read, add_term)`. `read(tagged_row, wanted)` loads what gives one index row's
  /// gradient at `offset` in both halves, and `add_term(sum, term)` adds that gradient.
  template <int V, class Use>
  static SPARSESMITH_DEVICE void down_pairs(const ArgsOf<P>& args, bool regular, int offset, Use use) {
    constexpr int half = l1_of<P> / 2;
    if constexpr (may_have_bytes) {
      if (has_bytes(args)) return down_bytes(args, offset, use);
    }
    if (regular && format_of(args) == transformer::factors_format) {
      const auto read_factors = [&](unsigned tagged_row, bool wanted) {
        const int fed = fed_row(tagged_row);
        const float* saved = transformer::saved_row(args, fed, l1_of<P>) + offset;
        return Pack<Floats<V>, 3>{{load_if<P::dtype, V>(wanted, upstream(args, fed, offset)),
                                   load_if<element::float32, V>(wanted, saved),
                                   load_if<element::float32, V>(wanted, saved + half)}};
      };
      return use(Constant<2>{}, read_factors, [](Halves<V>& sum, const Pack<Floats<V>, 3>& term) {
#pragma unroll
        for (int i = 0; i < V; ++i) {
          sum.low.at[i] += transformer::pass_back(term.at[0].at[i], term.at[1].at[i]);
          sum.high.at[i] += transformer::pass_back(term.at[0].at[i], term.at[2].at[i]);
        }
      });
    }
    const auto only_note = [](unsigned tagged_row, bool wanted) {
      return wanted ? tagged_row & ~swapped_row : no_row;
    };
    use(Constant<1>{}, only_note, [&](Halves<V>& sum, unsigned row) {
    // This way takes one column at a time, so that it needs no more registers than the others.
#pragma unroll 1
      for (int k = 0; k < 2 * V && row != no_row; ++k) {
        const float gradient = read<1>(args, static_cast<int>(row), k / V * half + offset + k % V).at[0];
#pragma unroll
        for (int i = 0; i < 2 * V; ++i) (i < V ? sum.low : sum.high).at[i % V] += i == k ? gradient : 0;
      }
    });
  }

  static SPARSESMITH_DEVICE bool has_bytes(const ArgsOf<P>& args) {
    return may_have_bytes && format_of(args) == transformer::bytes_format;
  }

  /// It is `down_pairs` for a state that has bytes. Only a batch of regular rows has those.
  template <class Use>
  static SPARSESMITH_DEVICE void down_bytes(const ArgsOf<P>& args, int offset, Use use) {
    const float unit = transformer::byte_unit(args);
    const auto read_bytes = [&](unsigned tagged_row, bool wanted) {
      const int fed = fed_row(tagged_row);
      ByteTerm term{load_if<P::dtype, 4>(wanted, upstream(args, fed, offset))};
      if (wanted) term.bytes = load_words<8>(transformer::saved_bytes(args, fed, offset, l1_of<P>));
      return term;
    };
    use(Constant<8>{}, read_bytes, [=](Halves<4>& sum, const ByteTerm& term) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        add_product_unless_zero(sum.low.at[i], term.upstream.at[i], factor_in(term.bytes.at[0], i, unit));
        add_product_unless_zero(sum.high.at[i], term.upstream.at[i], factor_in(term.bytes.at[1], i, unit));
      }
    });
  }

  template <int V, class Use>
  static SPARSESMITH_DEVICE void down_column(const ArgsOf<P>& args, int column, Use use) {
    down_views<V, 1>(args, column, [&](auto in_flight, auto read_rows) {
      use(in_flight, [&](int row) { return read_rows(row).at[0]; });
    });
  }

  static constexpr int joint_rows = 2;
  template <int V, class Use>
  static SPARSESMITH_DEVICE void down_column_jointly(const ArgsOf<P>& args, int column, Use use) {
    down_views<V, 2>(args, column, use);
  }

  template <int V>
  static SPARSESMITH_DEVICE Floats<V> read(const ArgsOf<P>& args, int row, int column) {
    Floats<V> gradient;
    down_column<V>(args, column, [&](auto, auto read_row) { gradient = read_row(row); });
    return gradient;
  }

  template <int V>
  static SPARSESMITH_DEVICE Floats<V> read_psqt(const ArgsOf<P>& args, int row, int column) {
    const float psqt = element::read(
        P::dtype, (row & 1) == 0 ? args.grad_white_psqt.data : args.grad_black_psqt.data, row >> 1);
    const int wanted = l1_of<P> + psqt_bucket<P>(args, row);
    Floats<V> gradient;
#pragma unroll
    for (int i = 0; i < V; ++i) gradient.at[i] = column + i == wanted ? psqt : 0.0F;
    return gradient;
  }

 private:
  static constexpr bool may_have_bytes = P::composed && !P::joined && l1_of<P> % 16 == 0;

  /// An empty batch has no state.
  static SPARSESMITH_DEVICE int format_of(const ArgsOf<P>& args) {
    return P::joined || args.rows == 0 ? transformer::sums_format
                                       : load_once(&transformer::saved_format(args));
  }

  /// The index row of the half of the output that a regular row feeds.
  static SPARSESMITH_DEVICE int fed_row(unsigned tagged_row) {
    return static_cast<int>((tagged_row & ~swapped_row) ^ tagged_row / swapped_row);
  }

  static SPARSESMITH_DEVICE const char* upstream(const ArgsOf<P>& args, int row, int offset) {
    return element_at<P>(args.grad_out, row >> 1, (row & 1) * (l1_of<P> / 2) + offset);
  }

  /// Byte `i` of a word, times the unit. Beside 2^23, a float's last bit is worth 1.
  static SPARSESMITH_DEVICE float factor_in(unsigned word, int i, float unit) {
    return fused_multiply_add(element::from_bits(with_byte(0x4b000000U, word, i)), unit, -0x1p23F * unit);
  }

  /// Each read gives `Views` views of one position. Nothing reads both of them again, so those loads skip L1.
  template <int V, int Views, class Use>
  static SPARSESMITH_DEVICE void down_views(const ArgsOf<P>& args, int column, Use use) {
    using namespace transformer;
    constexpr bool keep = Views == 1;
    if (P::psqt > 0 && column >= l1_of<P>) {
      use(Constant<1>{}, [&](int row) {
        Pack<Floats<V>, Views> gradients;
#pragma unroll
        for (int view = 0; view < Views; ++view) gradients.at[view] = read_psqt<V>(args, row + view, column);
        return gradients;
      });
    } else if constexpr (P::joined) {
      use(Constant<2>{}, [&](int row) { return read_joined<V, Views, keep>(args, row, column); });
    } else if (const int format = format_of(args); format == sums_format) {
      use(Constant<1>{},
          [&](int row) { return read_product<V, Views, sums_format, true>(args, row, column); });
    } else if (!may_have_bytes || format == factors_format) {
      use(Constant<2>{},
          [&](int row) { return read_product<V, Views, factors_format, keep>(args, row, column); });
    } else if constexpr (may_have_bytes) {
      use(Constant<2>{},
          [&](int row) { return read_product<V, Views, bytes_format, keep>(args, row, column); });
    }
  }

  template <int V>
  static SPARSESMITH_DEVICE Floats<V> read_one_half(const ArgsOf<P>& args, unsigned tagged_row, int column,
                                                    bool wanted) {
    constexpr int half = l1_of<P> / 2;
    const int fed = fed_row(tagged_row);
    const Floats<V> factors =
        load_if<element::float32, V>(wanted, transformer::saved_row(args, fed, l1_of<P>) + column);
    Floats<V> gradient =
        load_if<P::dtype, V>(wanted, upstream(args, fed, column < half ? column : column - half));
#pragma unroll
    for (int i = 0; i < V; ++i) gradient.at[i] = transformer::pass_back(gradient.at[i], factors.at[i]);
    return gradient;
  }

  /// Gives the views' gradients from those of the two sides' mixed sums.
  template <int Views, int V>
  static SPARSESMITH_DEVICE Pack<Floats<V>, Views> unmixed(const Sides& sides, int row,
                                                           const Floats<V>& first, const Floats<V>& second) {
    Pack<Floats<V>, Views> gradients;
#pragma unroll
    for (int view = 0; view < Views; ++view) {
      const bool is_white = Views == 2 ? view == 0 : (row & 1) == 0;
#pragma unroll
      for (int i = 0; i < V; ++i) {
        gradients.at[view].at[i] = (is_white ? sides.us : sides.them) * first.at[i] +
                                   (is_white ? sides.them : sides.us) * second.at[i];
      }
    }
    return gradients;
  }

  template <int V, int Views, bool Keep>
  static SPARSESMITH_DEVICE Pack<Floats<V>, Views> read_joined(const ArgsOf<P>& args, int row, int column) {
    const float* saved = transformer::saved_row(args, row & ~1, l1_of<P>) + column;
    const Floats<V> sums[] = {load<V, Keep>(saved), load<V, Keep>(saved + l1_of<P>)};
    const Sides sides(args, row);
    Floats<V> gradients[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      gradients[side] = joined_gradient<P, V, Keep>(args, row >> 1, side * l1_of<P> + column);
      const Floats<V> mixed = sides.mix(sums[side], sums[1 - side]);
#pragma unroll
      for (int i = 0; i < V; ++i) {
        gradients[side].at[i] = activation::pass_back(
            gradients[side].at[i], activation::slope(P::activation, mixed.at[i], args.max_activation));
      }
    }
    return unmixed<Views>(sides, row, gradients[0], gradients[1]);
  }

  /// Gives the factors of one side. A byte of 0 gives -1.
  template <int V, int Format, bool Keep>
  static SPARSESMITH_DEVICE Floats<V> read_factors(const ArgsOf<P>& args, int row, int column) {
    constexpr int half = l1_of<P> / 2;
    const int offset = column < half ? column : column - half;
    if constexpr (Format == transformer::bytes_format) {
      const char* bytes =
          transformer::saved_bytes(args, row, offset & ~3, l1_of<P>) + (column < half ? 0 : 4);
      const unsigned word = load_words<4, Keep>(bytes).at[0] >> (V == 4 ? 0 : offset % 4 * 8);
      const float unit = load<1>(&transformer::byte_unit(args)).at[0];
      Floats<V> factors;
#pragma unroll
      for (int i = 0; i < V; ++i)
        factors.at[i] = (word & 0xffU << 8 * i) == 0 ? -1 : factor_in(word, i, unit);
      return factors;
    } else {
      return load<V, Keep>(transformer::saved_row(args, row, l1_of<P>) + column);
    }
  }

  /// Both views of a position read the same addresses in the same order, and so share their loads.
  template <int V, int Views, int Format, bool Keep>
  static SPARSESMITH_DEVICE Pack<Floats<V>, Views> read_product(const ArgsOf<P>& args, int row, int column) {
    constexpr int half = l1_of<P> / 2;
    const int white = row & ~1, offset = column < half ? column : column - half;
    Floats<V> first_factors = read_factors<V, Format, Keep>(args, white, column),
              second_factors = read_factors<V, Format, Keep>(args, white + 1, column);
    if constexpr (Format == transformer::sums_format) {
      const float* partners =
          transformer::saved_row(args, white, l1_of<P>) + (column < half ? column + half : offset);
      const Halves<V> w{first_factors, load<V>(partners)}, b{second_factors, load<V>(partners + l1_of<P>)};
      const Halves<V> x = clamp_halves(args, row, w, b), y = clamp_halves(args, row, b, w);
#pragma unroll
      for (int i = 0; i < V; ++i) {
        first_factors.at[i] = transformer::factor(args, x.low.at[i], x.high.at[i]);
        second_factors.at[i] = transformer::factor(args, y.low.at[i], y.high.at[i]);
      }
    }
    Floats<V> first = load_as<P::dtype, V, Keep>(upstream(args, white, offset)),
              second = load_as<P::dtype, V, Keep>(upstream(args, white + 1, offset));
    const Sides sides(args, row);
#pragma unroll
    for (int i = 0; i < V; ++i) {
      first.at[i] = transformer::pass_back(first.at[i], first_factors.at[i]);
      second.at[i] = transformer::pass_back(second.at[i], second_factors.at[i]);
    }
    return unmixed<Views>(sides, row, first, second);
  }
};

}  // namespace sparsesmith
