// The prologue of the double transformer on the GPU.
#pragma once

#include "kernels/nnue/double_transformer/epilogue.cuh"

namespace sparsesmith {

/// The gradient of one view's sums, PSQT columns included, so that the scatter families need know no more.
template <class P>
struct TransformerPrologue {
  static SPARSESMITH_DEVICE void check(const ArgsOf<P>& args, int row) { psqt_bucket<P>(args, row); }

  /// In training one of `us` and `them` is 1 and the other 0, and a view feeds just one half of the output.
  static SPARSESMITH_DEVICE unsigned tag(const ArgsOf<P>& args, int row) {
    const float us = load<1>(elements<float>(args.us) + (row >> 1)).at[0];
    const float them = load<1>(elements<float>(args.them) + (row >> 1)).at[0];
    return us == 1 && them == 0 ? plain_row : us == 0 && them == 1 ? swapped_row : irregular_row;
  }

  template <int V, class Use>
  static SPARSESMITH_DEVICE void across_rows(const ArgsOf<P>& args, bool regular, int end_column, Use use) {
    if (regular && end_column <= l1_of<P> && args.rows > 0 &&
        load_once(&transformer::saved_format(args)) == transformer::factors_format) {
      use(Constant<true>{},
          [&](unsigned row, int column, bool wanted) { return read_one_half<V>(args, row, column, wanted); });
    } else {
      use(Constant<false>{}, [&](unsigned row, int column, bool wanted) {
        return wanted ? read<V>(args, static_cast<int>(row & ~swapped_row), column) : Floats<V>{};
      });
    }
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

 private:
  /// Each read gives `Views` views of one position. Nothing reads both of them again, so those loads skip L1.
  template <int V, int Views, class Use>
  static SPARSESMITH_DEVICE void down_views(const ArgsOf<P>& args, int column, Use use) {
    if (column >= l1_of<P>) {
      use(Constant<1>{}, [&](int row) {
        Pack<Floats<V>, Views> gradients;
#pragma unroll
        for (int view = 0; view < Views; ++view) gradients.at[view] = read_psqt<V>(args, row + view, column);
        return gradients;
      });
    } else if (load_once(&transformer::saved_format(args)) == transformer::sums_format) {
      use(Constant<1>{}, [&](int row) { return read_product<V, Views, true, true>(args, row, column); });
    } else {
      use(Constant<2>{},
          [&](int row) { return read_product<V, Views, false, Views == 1>(args, row, column); });
    }
  }

  template <int V>
  static SPARSESMITH_DEVICE Floats<V> read_one_half(const ArgsOf<P>& args, unsigned tagged_row, int column,
                                                    bool wanted) {
    constexpr int half = l1_of<P> / 2;
    const int fed = static_cast<int>((tagged_row & ~swapped_row) ^ tagged_row / swapped_row);
    const Floats<V> factors =
        load_if<element::float32, V>(wanted, transformer::saved_row(args, fed, l1_of<P>) + column);
    Floats<V> gradient = load_if<P::dtype, V>(
        wanted,
        element_at<P>(args.grad_out, fed >> 1, (fed & 1) * half + (column < half ? column : column - half)));
#pragma unroll
    for (int i = 0; i < V; ++i) gradient.at[i] = transformer::pass_back(gradient.at[i], factors.at[i]);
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

  /// Both views of a position read the same addresses in the same order, and so share their loads.
  template <int V, int Views, bool FromSums, bool Keep>
  static SPARSESMITH_DEVICE Pack<Floats<V>, Views> read_product(const ArgsOf<P>& args, int row, int column) {
    constexpr int half = l1_of<P> / 2;
    const int white = row & ~1, offset = column < half ? column : column - half;
    const float* saved = transformer::saved_row(args, white, l1_of<P>);
    Floats<V> first_factors = load<V, Keep>(saved + column),
              second_factors = load<V, Keep>(saved + l1_of<P> + column);
    if constexpr (FromSums) {
      const int partner = column < half ? column + half : offset;
      const Halves<V> w{first_factors, load<V>(saved + partner)},
          b{second_factors, load<V>(saved + l1_of<P> + partner)};
      const Halves<V> x = clamp_halves(args, row, w, b), y = clamp_halves(args, row, b, w);
#pragma unroll
      for (int i = 0; i < V; ++i) {
        first_factors.at[i] = transformer::factor(args, x.low.at[i], x.high.at[i]);
        second_factors.at[i] = transformer::factor(args, y.low.at[i], y.high.at[i]);
      }
    }
    const Floats<V> first = load_as<P::dtype, V, Keep>(element_at<P>(args.grad_out, row >> 1, offset));
    const Floats<V> second =
        load_as<P::dtype, V, Keep>(element_at<P>(args.grad_out, row >> 1, half + offset));
    const float us = load<1>(elements<float>(args.us) + (row >> 1)).at[0];
    const float them = load<1>(elements<float>(args.them) + (row >> 1)).at[0];
    Pack<Floats<V>, Views> gradients;
#pragma unroll
    for (int view = 0; view < Views; ++view) {
      const bool is_white = Views == 2 ? view == 0 : row == white;
#pragma unroll
      for (int i = 0; i < V; ++i) {
        gradients.at[view].at[i] =
            (is_white ? us : them) * transformer::pass_back(first.at[i], first_factors.at[i]) +
            (is_white ? them : us) * transformer::pass_back(second.at[i], second_factors.at[i]);
      }
    }
    return gradients;
  }
};

}  // namespace sparsesmith
