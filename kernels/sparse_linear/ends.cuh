// The epilogue and prologue of sparse-linear on the GPU.
#pragma once

#include "kernels/common/gradients.cuh"
#include "kernels/sparse_linear/activation.h"

namespace sparsesmith {

template <bool IsFloat>
struct SlopeOf {
  using Type = unsigned char;
};

template <>
struct SlopeOf<true> {
  using Type = float;
};

template <class P>
using Slope = typename SlopeOf<P::activation == activation::squared_clipped_relu>::Type;

template <class P, int V>
SPARSESMITH_DEVICE Pack<Slope<P>, V>& saved_slopes(const Args& args, int row, int column) {
  Slope<P>* first = args.get<Slope<P>>(slot::saved) + static_cast<long long>(row) * P::width + column;
  return *reinterpret_cast<Pack<Slope<P>, V>*>(first);
}

template <class P>
struct PlainOutput {
  template <int V>
  static SPARSESMITH_DEVICE void write(const Args& args, int row, int column, const Floats<V>& sums) {
    store_streaming<P::dtype>(element_at<P>(args, slot::out, row, column), sums);
  }
};

template <class P>
struct ActivatedOutput {
  template <int V>
  static SPARSESMITH_DEVICE void write(const Args& args, int row, int column, Floats<V> sums) {
    if constexpr (P::activation != activation::none) {
      Pack<Slope<P>, V> slopes;
#pragma unroll
      for (int i = 0; i < V; ++i) {
        slopes.at[i] =
            static_cast<Slope<P>>(activation::slope(P::activation, sums.at[i], args.max_activation));
        sums.at[i] = activation::apply(P::activation, sums.at[i], args.max_activation);
      }
      if (args.data[slot::saved] != nullptr) saved_slopes<P, V>(args, row, column) = slopes;
    }
    PlainOutput<P>::write(args, row, column, sums);
  }
};

template <class P>
struct ActivatedSlices {
  static constexpr int sides = 1, span = P::width;

  struct RowExtra {
    SPARSESMITH_DEVICE RowExtra(const Args&, int) {}
    template <class Cursor>
    SPARSESMITH_DEVICE void add(const Args&, const Cursor&) {}
    template <int Lanes>
    SPARSESMITH_DEVICE void finish(const Args&, int) {}
  };

  static SPARSESMITH_DEVICE void begin(const Args&) {}

  template <int Lanes, int V>
  static SPARSESMITH_DEVICE void finish(const Args& args, int row, int column, bool active,
                                        const Floats<V>& sums) {
    if (active) ActivatedOutput<P>::write(args, row, column, sums);
  }
};

/// Only for float32: a narrower output would have rounded the sums.
template <class P>
SPARSESMITH_DEVICE void activate_in_place(const Args& args) {
  for_each_vector<P, P::width>(args, [&](int row, int column) {
    const auto sums =
        *reinterpret_cast<const Floats<P::widest_vector>*>(element_at<P>(args, slot::out, row, column));
    ActivatedOutput<P>::write(args, row, column, sums);
  });
}

template <class P>
struct ActivatedGradient : SimpleGradient<ActivatedGradient<P>, P::activation == activation::none ? 8 : 4> {
  template <int V, bool Keep = true>
  static SPARSESMITH_DEVICE Floats<V> read(const Args& args, int row, int column, bool wanted = true) {
    Floats<V> gradient = load_if<P::dtype, V, Keep>(wanted, element_at<P>(args, slot::grad_out, row, column));
    if constexpr (P::activation != activation::none) {
      Pack<Slope<P>, V> slopes{};
      if (wanted) slopes = saved_slopes<P, V>(args, row, column);
#pragma unroll
      for (int i = 0; i < V; ++i) gradient.at[i] = activation::pass_back(gradient.at[i], slopes.at[i]);
    }
    return gradient;
  }
};

}  // namespace sparsesmith
