// Both gradients of a layer with few outputs, in one pass over its input. A thread keeps P::each columns of
// its bucket's weights and of their gradient in registers, and goes down the rows of a span.
#pragma once

#include "kernels/dense/bucketed_linear/products.cuh"

namespace sparsesmith {

/// Stages the gradient of the span's sums, with zeros up to a multiple of P::in_flight rows.
template <class P>
SPARSESMITH_DEVICE const Floats<4>* stage_upstream(const ArgsOf<P>& args, const Span<P>& span) {
  constexpr int across = P::out_features / 4;
  auto* staged = static_cast<Words<16>*>(span.rest_of_shared_memory());
  const Tensor slopes = saved_slopes<P>(args);
  const int vectors = groups_of(span.count, P::in_flight) * P::in_flight * across;
#pragma unroll 4
  for (int v = static_cast<int>(threadIdx.x); v < vectors; v += P::threads) {
    const bool wanted = v / across < span.count && !span.is_bad();
    staged[v] = read_staged<P, P::out_features>(args.grad_out, wanted, wanted ? span.rows[v / across] : 0,
                                                v % across * 4, &slopes);
  }
  __syncthreads();
  return static_cast<const Floats<4>*>(span.rest_of_shared_memory());
}

template <class P>
SPARSESMITH_DEVICE void strip_gradients(const ArgsOf<P>& args) {
  constexpr int V = P::each, outputs = P::out_features, across = groups_of(P::in_features, P::threads * V);
  const int number = static_cast<int>(blockIdx.x / across), strip = static_cast<int>(blockIdx.x % across);
  const Span<P> span(args, number);
  if (span.count <= 0) return;
  const int column = (strip * P::threads + static_cast<int>(threadIdx.x)) * V;
  const bool active = P::in_features % (P::threads * V) == 0 || column < P::in_features;
  Floats<V> weights[outputs], sums[outputs] = {}, inputs[P::in_flight];
#pragma unroll
  for (int o = 0; o < outputs; ++o)
    weights[o] = load_if<element::float32, V>(active && !span.is_bad(),
                                              element_at<P>(args.weight, span.bucket * outputs + o, column));
  const auto read_input = [&](int i) {
    return load_if<element::float32, V, false>(
        active && i < span.count, element_at<P>(args.input, span.rows[smaller(i, span.count - 1)], column));
  };
#pragma unroll
  for (int u = 0; u < P::in_flight; ++u) inputs[u] = read_input(u);
  const Floats<4>* upstream = stage_upstream<P>(args, span);

#pragma unroll 1
  for (int first = 0; first < span.count; first += P::in_flight) {
#pragma unroll
    for (int u = 0; u < P::in_flight; ++u) {
      Floats<V> gradient{};
#pragma unroll
      for (int o = 0; o < outputs; o += 4) {
        const Floats<4> terms = upstream[((first + u) * outputs + o) / 4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          add_scaled(gradient, weights[o + j], terms.at[j]);
          add_scaled(sums[o + j], inputs[u], terms.at[j]);
        }
      }
      inputs[u] = read_input(first + P::in_flight + u);
      if (active && first + u < span.count && args.grad_input.data != nullptr)
        *reinterpret_cast<Floats<V>*>(element_at<P>(args.grad_input, span.rows[first + u], column)) =
            gradient;
    }
  }
  if (span.is_bad()) return;
#pragma unroll
  for (int o = 0; o < outputs && active; ++o)
    reinterpret_cast<Floats<V>*>(&Partials<P>::at(args, number, o, 0))[column / V] = sums[o];
  if (strip != 0 || threadIdx.x >= outputs) return;
  float bias = 0;
  for (int i = 0; i < span.count; ++i)
    bias += reinterpret_cast<const float*>(upstream)[i * outputs + threadIdx.x];
  Partials<P>::at(args, number, static_cast<int>(threadIdx.x), Partials<P>::weight_vectors) = {{bias}};
}

}  // namespace sparsesmith
