// The epilogue and prologue of the double transformer on the GPU.
#pragma once

#include "kernels/common/gradients.cuh"
#include "kernels/double_transformer/state.h"

namespace sparsesmith {

template <class P>
constexpr int l1_of = P::width - P::psqt;

/// The position's PSQT column, counted from L1; -1, and reported, if it is out of range.
template <class P>
SPARSESMITH_DEVICE int psqt_bucket(const Args& args, int row) {
  const long long bucket = args.get<long long>(slot::psqt_indices)[row >> 1];
  if (bucket >= 0 && bucket < P::psqt) return static_cast<int>(bucket);
  report(args, psqt_fault, bucket, P::psqt);
  return -1;
}

SPARSESMITH_DEVICE float& psqt_of_row(const Args& args, int row, int white_slot, int black_slot) {
  return ((row & 1) == 0 ? args.get<float>(white_slot) : args.get<float>(black_slot))[row >> 1];
}

/// Both halves of one view's sums, or of what is made from them, at the same offset into each half.
template <int V>
struct Halves {
  Floats<V> low, high;
};

template <int V>
SPARSESMITH_DEVICE Halves<V> clamp_halves(const Args& args, int row, const Halves<V>& own,
                                          const Halves<V>& other) {
  const float us = load<1>(args.get<float>(slot::us) + (row >> 1)).at[0];
  const float them = load<1>(args.get<float>(slot::them) + (row >> 1)).at[0];
  Halves<V> x;
#pragma unroll
  for (int i = 0; i < V; ++i) {
    x.low.at[i] = transformer::mix_and_clamp(us, own.low.at[i], them, other.low.at[i], args.max_activation);
    x.high.at[i] =
        transformer::mix_and_clamp(us, own.high.at[i], them, other.high.at[i], args.max_activation);
  }
  return x;
}

template <class P, int V>
SPARSESMITH_DEVICE void write_products(const Args& args, int row, int offset, const Halves<V>& x) {
  Floats<V> products;
#pragma unroll
  for (int i = 0; i < V; ++i) products.at[i] = x.low.at[i] * x.high.at[i];
  store_streaming(args.row(slot::out, row >> 1) + (row & 1) * (l1_of<P> / 2) + offset, products);
}

template <class P, int V>
SPARSESMITH_DEVICE Halves<V> read_saved_halves(const Args& args, int row, int low, int high) {
  const float* saved = transformer::saved_row(args, row, l1_of<P>);
  return {load<V>(saved + low), load<V>(saved + high)};
}

/// Leaves the sums in the saved state for `multiply_halves`, and picks out the PSQT sum.
template <class P>
struct ViewSums {
  template <int V>
  static SPARSESMITH_DEVICE void write(const Args& args, int row, int column, const Floats<V>& sums) {
    if (column < l1_of<P>) return store_streaming(transformer::saved_row(args, row, l1_of<P>) + column, sums);
    const int wanted = l1_of<P> + psqt_bucket<P>(args, row);
#pragma unroll
    for (int i = 0; i < V; ++i) {
      if (column + i == wanted) psqt_of_row(args, row, slot::white_psqt, slot::black_psqt) = sums.at[i];
    }
  }
};

template <class P>
SPARSESMITH_DEVICE void multiply_halves(const Args& args) {
  constexpr int V = P::widest_vector, half = l1_of<P> / 2;
  if (blockIdx.x == 0 && threadIdx.x == 0) transformer::write_header(args, transformer::sums_format);
  for_each_vector<P, half>(args, [&](int row, int offset) {
    write_products<P>(args, row, offset,
                      clamp_halves(args, row, read_saved_halves<P, V>(args, row, offset, half + offset),
                                   read_saved_halves<P, V>(args, row ^ 1, offset, half + offset)));
  });
}

/// The gradient of one view's sums, PSQT columns included, so that the scatter families need know no more.
template <class P>
struct TransformerGradient {
  static SPARSESMITH_DEVICE void check(const Args& args, int row) { psqt_bucket<P>(args, row); }

  template <int V, class Use>
  static SPARSESMITH_DEVICE void down_column(const Args& args, int column, Use use) {
    if (column >= l1_of<P>) {
      use(RowsInFlight<1>{}, [&](int row) { return read_psqt<V>(args, row, column); });
    } else if (load_once(&transformer::saved_format(args)) == transformer::sums_format) {
      use(RowsInFlight<1>{}, [&](int row) { return read_product<V, true>(args, row, column); });
    } else {
      use(RowsInFlight<2>{}, [&](int row) { return read_product<V, false>(args, row, column); });
    }
  }

  template <int V>
  static SPARSESMITH_DEVICE Floats<V> read(const Args& args, int row, int column) {
    Floats<V> gradient;
    down_column<V>(args, column, [&](auto, auto read_row) { gradient = read_row(row); });
    return gradient;
  }

 private:
  template <int V>
  static SPARSESMITH_DEVICE Floats<V> read_psqt(const Args& args, int row, int column) {
    const float psqt = psqt_of_row(args, row, slot::grad_white_psqt, slot::grad_black_psqt);
    const int wanted = l1_of<P> + psqt_bucket<P>(args, row);
    Floats<V> gradient;
#pragma unroll
    for (int i = 0; i < V; ++i) gradient.at[i] = column + i == wanted ? psqt : 0.0F;
    return gradient;
  }

  /// Both views of a position read the same addresses in the same order, and so share their loads.
  template <int V, bool FromSums>
  static SPARSESMITH_DEVICE Floats<V> read_product(const Args& args, int row, int column) {
    constexpr int half = l1_of<P> / 2;
    const int white = row & ~1, offset = column < half ? column : column - half;
    const float* saved = transformer::saved_row(args, white, l1_of<P>);
    Floats<V> first_factors = load<V>(saved + column), second_factors = load<V>(saved + l1_of<P> + column);
    if constexpr (FromSums) {
      const int partner = column < half ? column + half : offset;
      const Halves<V> w{first_factors, load<V>(saved + partner)},
          b{second_factors, load<V>(saved + l1_of<P> + partner)};
      const Halves<V> x = clamp_halves(args, row, w, b), y = clamp_halves(args, row, b, w);
#pragma unroll
      for (int i = 0; i < V; ++i) {
        first_factors.at[i] = transformer::factor(x.low.at[i], x.high.at[i], args.max_activation);
        second_factors.at[i] = transformer::factor(y.low.at[i], y.high.at[i], args.max_activation);
      }
    }
    const float* grad_l0 = args.row(slot::grad_out, row >> 1) + offset;
    const Floats<V> first = load<V>(grad_l0), second = load<V>(grad_l0 + half);
    const float us = load<1>(args.get<float>(slot::us) + (row >> 1)).at[0];
    const float them = load<1>(args.get<float>(slot::them) + (row >> 1)).at[0];
    const float first_share = row == white ? us : them, second_share = row == white ? them : us;
    Floats<V> gradient;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      gradient.at[i] = first_share * transformer::pass_back(first.at[i], first_factors.at[i]) +
                       second_share * transformer::pass_back(second.at[i], second_factors.at[i]);
    }
    return gradient;
  }
};

}  // namespace sparsesmith
