// A transformer's joined output, which has each side's activated sums, and the head that may consume it.
#pragma once

#include "kernels/common/activation.h"
#include "kernels/nnue/backward/gradients.cuh"
#include "kernels/nnue/double_transformer/state.h"

namespace sparsesmith {

template <class P>
constexpr int l1_of = P::width - P::psqt;

/// A position's `us` and `them`.
struct Sides {
  float us, them;

  SPARSESMITH_DEVICE Sides(const DoubleTransformerArgs& args, int row)
      : us(load<1>(elements<float>(args.us) + (row >> 1)).at[0]),
        them(load<1>(elements<float>(args.them) + (row >> 1)).at[0]) {}

  template <int V>
  SPARSESMITH_DEVICE Floats<V> mix(const Floats<V>& own, const Floats<V>& other) const {
    Floats<V> mixed;
#pragma unroll
    for (int i = 0; i < V; ++i) mixed.at[i] = transformer::mix(us, own.at[i], them, other.at[i]);
    return mixed;
  }
};

template <class P, int V>
SPARSESMITH_DEVICE Floats<V> activated(const ArgsOf<P>& args, Floats<V> sums) {
#pragma unroll
  for (float& sum : sums.at) sum = activation::apply(P::activation, sum, args.max_activation);
  return sums;
}

/// One position's layer of the head. A bad bucket stands for layer 0, and `check` reports it.
template <class P>
class HeadLayer {
 public:
  SPARSESMITH_DEVICE HeadLayer(const ArgsOf<P>& args, int position)
      : args_(args),
        given_(args.head_buckets.data == nullptr ? 0 : elements<long long>(args.head_buckets)[position]) {}

  SPARSESMITH_DEVICE int bucket() const { return is_bad() ? 0 : static_cast<int>(given_); }

  SPARSESMITH_DEVICE void check() const {
    if (is_bad()) report(args_, head_fault, given_, P::head);
  }

  template <int V>
  SPARSESMITH_DEVICE Floats<V> weights(int column) const {
    return load<V>(elements<float>(args_.head_weight) + bucket() * (2LL * l1_of<P>)+column);
  }

  SPARSESMITH_DEVICE void write(int position, float sum) const {
    check();
    const float* bias = elements<float>(args_.head_bias);
    *reinterpret_cast<float*>(args_.out.row(position)) = bias == nullptr ? sum : sum + bias[bucket()];
  }

 private:
  SPARSESMITH_DEVICE bool is_bad() const { return given_ < 0 || given_ >= P::head; }

  const ArgsOf<P>& args_;
  long long given_;
};

/// Writes some columns of one side's output. With a head it gives their share of its sum instead.
template <class P, int V>
SPARSESMITH_DEVICE float write_joined(const ArgsOf<P>& args, int row, int column, const Floats<V>& own,
                                      const Floats<V>& other) {
  const Floats<V> x = activated<P>(args, Sides(args, row).mix(own, other));
  column += (row & 1) * l1_of<P>;
  float share = 0;
  if constexpr (P::head > 0) {
    const Floats<V> weights = HeadLayer<P>(args, row >> 1).template weights<V>(column);
#pragma unroll
    for (int i = 0; i < V; ++i) share += weights.at[i] * x.at[i];
  } else {
    store_streaming<P::dtype>(element_at<P>(args.out, row >> 1, column), x);
  }
  return share;
}

/// The gradient of some columns of the joined output. With a head it never lies in memory.
template <class P, int V, bool Keep>
SPARSESMITH_DEVICE Floats<V> joined_gradient(const ArgsOf<P>& args, int position, int column) {
  if constexpr (P::head > 0) {
    Floats<V> gradient = HeadLayer<P>(args, position).template weights<V>(column);
    scale(gradient, load<1>(reinterpret_cast<const float*>(args.grad_out.row(position))).at[0]);
    return gradient;
  } else {
    return load_as<P::dtype, V, Keep>(element_at<P>(args.grad_out, position, column));
  }
}

/// Finishes a gather that has only left the sums in the saved state. A warp takes a position.
template <class P>
SPARSESMITH_DEVICE void join_sums(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector;
  if (blockIdx.x == 0 && threadIdx.x == 0) transformer::write_header(args, transformer::sums_format);
  const int row = static_cast<int>(blockIdx.x * (P::threads / 32) + threadIdx.x / 32) * 2;
  if (row >= args.rows) return;
  const float* saved = transformer::saved_row(args, row, l1_of<P>);
  float sum = 0;
#pragma unroll 2
  for (int column = static_cast<int>(threadIdx.x % 32) * V; column < l1_of<P>; column += 32 * V) {
    const Floats<V> white = load<V, false>(saved + column), black = load<V, false>(saved + l1_of<P> + column);
    sum += write_joined<P>(args, row, column, white, black) +
           write_joined<P>(args, row + 1, column, black, white);
  }
  if constexpr (P::head > 0) {
    sum = sum_across_lanes<1, 32>(sum);
    if (threadIdx.x % 32 == 0) HeadLayer<P>(args, row >> 1).write(row >> 1, sum);
  }
}

}  // namespace sparsesmith
