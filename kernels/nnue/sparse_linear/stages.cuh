// The epilogue and prologue of sparse-linear on the GPU.
//
// The saved state is one slope for each output: a byte for ReLU and clipped ReLU, a float for the square.
#pragma once

#include "kernels/common/activation.h"
#include "kernels/nnue/backward/gradients.cuh"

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
SPARSESMITH_DEVICE Pack<Slope<P>, V>& saved_slopes(const LayerArgs& args, int row, int column) {
  Slope<P>* first = elements<Slope<P>>(args.saved) + static_cast<long long>(row) * P::width + column;
  return *reinterpret_cast<Pack<Slope<P>, V>*>(first);
}

template <class P>
struct PlainEpilogue {
  template <int V>
  static SPARSESMITH_DEVICE void write(const ArgsOf<P>& args, int row, int column, const Floats<V>& sums) {
    store_streaming<P::dtype>(element_at<P>(args.out, row, column), sums);
  }
};

template <class P>
struct ActivatedEpilogue {
  template <int V>
  static SPARSESMITH_DEVICE void write(const ArgsOf<P>& args, int row, int column, Floats<V> sums) {
    if constexpr (P::activation != activation::none) {
      Pack<Slope<P>, V> slopes;
#pragma unroll
      for (int i = 0; i < V; ++i) {
        slopes.at[i] =
            static_cast<Slope<P>>(activation::slope(P::activation, sums.at[i], args.max_activation));
        sums.at[i] = activation::apply(P::activation, sums.at[i], args.max_activation);
      }
      if (args.saved.data != nullptr) saved_slopes<P, V>(args, row, column) = slopes;
    }
    PlainEpilogue<P>::write(args, row, column, sums);
  }
};

template <class P>
struct ActivatedSlices {
  static constexpr int sides = 1, span = P::width;

  struct RowExtra {
    SPARSESMITH_DEVICE RowExtra(const ArgsOf<P>&, int) {}
    template <class Cursor>
    SPARSESMITH_DEVICE void add(const ArgsOf<P>&, const Cursor&) {}
    template <int Lanes>
    SPARSESMITH_DEVICE void finish(const ArgsOf<P>&, int) {}
  };

  static SPARSESMITH_DEVICE void begin(const ArgsOf<P>&) {}

  template <int Lanes, int V>
  static SPARSESMITH_DEVICE void finish(const ArgsOf<P>& args, int row, int column, bool active,
                                        const Floats<V>& sums) {
    if (active) ActivatedEpilogue<P>::write(args, row, column, sums);
  }
};

/// This kernel serves only float32, because a narrower output would already have rounded the sums.
template <class P>
SPARSESMITH_DEVICE void activate_in_place(const ArgsOf<P>& args) {
  for_each_vector<P, P::width>(args, [&](int row, int column) {
    const auto sums =
        *reinterpret_cast<const Floats<P::widest_vector>*>(element_at<P>(args.out, row, column));
    ActivatedEpilogue<P>::write(args, row, column, sums);
  });
}

template <class P>
struct ActivatedPrologue : SimplePrologue<ActivatedPrologue<P>, P::activation == activation::none ? 8 : 4> {
  static SPARSESMITH_DEVICE const void* address(const LayerArgs& args, int row, int column) {
    return element_at<P>(args.grad_out, row, column);
  }

  template <int V, bool Keep = true>
  static SPARSESMITH_DEVICE Floats<V> read(const LayerArgs& args, int row, int column, bool wanted = true) {
    Floats<V> gradient = load_if<P::dtype, V, Keep>(wanted, address(args, row, column));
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
