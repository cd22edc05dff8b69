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
    store_streaming(args.row(slot::out, row) + column, sums);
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
SPARSESMITH_DEVICE void activate_in_place(const Args& args) {
  for_each_vector<P, P::width>(args, [&](int row, int column) {
    const auto sums = *reinterpret_cast<const Floats<P::widest_vector>*>(args.row(slot::out, row) + column);
    ActivatedOutput<P>::write(args, row, column, sums);
  });
}

template <class P>
struct ActivatedGradient : SimpleGradient<ActivatedGradient<P>, P::activation == activation::none ? 8 : 4> {
  template <int V>
  static SPARSESMITH_DEVICE Floats<V> read(const Args& args, int row, int column) {
    Floats<V> gradient = load<V>(args.row(slot::grad_out, row) + column);
    if constexpr (P::activation != activation::none) {
      const Pack<Slope<P>, V> slopes = saved_slopes<P, V>(args, row, column);
#pragma unroll
      for (int i = 0; i < V; ++i) gradient.at[i] = activation::pass_back(gradient.at[i], slopes.at[i]);
    }
    return gradient;
  }
};

}  // namespace sparsesmith
