// The bucketed layer's three products. A block takes a span of one bucket's rows, so its weights are one
// layer's. Rows with a bad bucket get zeros.
#pragma once

#include "kernels/dense/bucketed_linear/grouped_tiles/grouping.cuh"
#include "kernels/dense/tile_product.cuh"

namespace sparsesmith {

/// Four neighbours in a row of `Columns` elements, with zeros past its end, or if the row is not `wanted`.
template <class P, int Columns>
SPARSESMITH_DEVICE Floats<4> read_four(const Tensor& matrix, bool wanted, int row, int column) {
  const char* from = element_at<P>(matrix, row, column);
  if constexpr (P::vector == 4) return load_if<P::dtype, 4>(wanted && column < Columns, from);
  Floats<4> v;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    v.at[i] = load_if<P::dtype, 1>(wanted && column + i < Columns, from + i * element::bytes(P::dtype)).at[0];
  return v;
}

template <class P, int Columns>
SPARSESMITH_DEVICE void write_four(const Tensor& matrix, int row, int column, const Floats<4>& v) {
  char* to = element_at<P>(matrix, row, column);
  if constexpr (P::vector == 4 && P::dtype == element::float32) {
    if (column < Columns) *reinterpret_cast<Floats<4>*>(to) = v;
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column + i < Columns) element::write(P::dtype, to, i, v.at[i]);
    }
  }
}

/// A source for TileProduct: the span's rows of `matrix`, from `first_column` on.
template <class P, int Columns>
SPARSESMITH_DEVICE auto rows_of(const Tensor& matrix, const Span<P>& span, int first_column) {
  return [&matrix, &span, first_column](int i, int column) {
    const bool wanted = i < span.count;
    return read_four<P, Columns>(matrix, wanted, wanted ? span.rows[i] : 0, first_column + column);
  };
}

template <class P>
SPARSESMITH_DEVICE void bucketed_forward(const ArgsOf<P>& args) {
  constexpr int across = groups_of(P::out_features, P::tile_columns);
  const Span<P> span(args, static_cast<int>(blockIdx.x / across));
  if (span.count <= 0) return;
  const int first = static_cast<int>(blockIdx.x % across) * P::tile_columns,
            layer = span.bucket * P::out_features;
  TileProduct<P, true, true> product(span.rest_of_shared_memory());
  product.add_up(
      span.is_bad() ? 0 : P::in_features, rows_of<P, P::in_features>(args.input, span, 0),
      [&](int o, int i) {
        return read_four<P, P::in_features>(args.weight, first + o < P::out_features, layer + first + o, i);
      },
      [](const auto&) {});
  product.finish([&](int i, int o, Floats<4> sums) {
    if (i >= span.count) return;
    const Tensor biases{args.bias.data, P::out_features * element::bytes(P::dtype)};
    add(sums, read_four<P, P::out_features>(biases, biases.data != nullptr && !span.is_bad(), span.bucket,
                                            first + o));
    write_four<P, P::out_features>(args.out, span.rows[i], first + o, sums);
  });
}

template <class P>
SPARSESMITH_DEVICE void bucketed_input_gradient(const ArgsOf<P>& args) {
  constexpr int across = groups_of(P::in_features, P::tile_columns);
  if (args.grad_input.data == nullptr) return;
  const Span<P> span(args, static_cast<int>(blockIdx.x / across));
  if (span.count <= 0) return;
  const int first = static_cast<int>(blockIdx.x % across) * P::tile_columns,
            layer = span.bucket * P::out_features;
  TileProduct<P, true, false> product(span.rest_of_shared_memory());
  product.add_up(
      span.is_bad() ? 0 : P::out_features, rows_of<P, P::out_features>(args.grad_out, span, 0),
      [&](int o, int i) {
        return read_four<P, P::in_features>(args.weight, o < P::out_features, layer + o, first + i);
      },
      [](const auto&) {});
  product.finish([&](int i, int column, const Floats<4>& sums) {
    if (i < span.count) write_four<P, P::in_features>(args.grad_input, span.rows[i], first + column, sums);
  });
}

/// A span's part of the gradient has a row for each output: vectors for the weights, and then one for the
/// bias.
template <class P>
struct Partials {
  static constexpr int weight_vectors = groups_of(P::in_features, 4), vectors = weight_vectors + 1;

  SPARSESMITH_DEVICE static Floats<4>& at(const ArgsOf<P>& args, long long span, int output, int vector) {
    return elements<Floats<4>>(args.partials)[(span * P::out_features + output) * vectors + vector];
  }
};

template <class P>
SPARSESMITH_DEVICE void bucketed_weight_partials(const ArgsOf<P>& args) {
  constexpr int across = groups_of(P::in_features, P::tile_columns),
                down = groups_of(P::out_features, P::tile_rows);
  if (args.grad_weight.data == nullptr) return;
  const int number = static_cast<int>(blockIdx.x / (across * down)), thread = static_cast<int>(threadIdx.x);
  const Span<P> span(args, number);
  if (span.count <= 0 || span.is_bad()) return;
  const int first_input = static_cast<int>(blockIdx.x % across) * P::tile_columns,
            first_output = static_cast<int>(blockIdx.x / across % down) * P::tile_rows;
  const bool sums_bias = first_input == 0 && thread < P::tile_rows && first_output + thread < P::out_features;
  float bias = 0;
  TileProduct<P, false, false> product(span.rest_of_shared_memory());
  product.add_up(span.count, rows_of<P, P::out_features>(args.grad_out, span, first_output),
                 rows_of<P, P::in_features>(args.input, span, first_input), [&](const auto& staged) {
                   if (!sums_bias) return;
                   for (int k = 0; k < P::depth; ++k) bias += staged.tile[k * staged.pitch + thread];
                 });
  if (sums_bias) Partials<P>::at(args, number, first_output + thread, Partials<P>::weight_vectors) = {{bias}};
  product.finish([&](int o, int i, const Floats<4>& sums) {
    if (first_output + o < P::out_features && first_input + i < P::in_features)
      Partials<P>::at(args, number, first_output + o, (first_input + i) / 4) = sums;
  });
}

/// A thread adds up one vector of one bucket's gradient over that bucket's spans.
template <class P>
SPARSESMITH_DEVICE void bucketed_weight_gradient(const ArgsOf<P>& args) {
  const unsigned item = blockIdx.x * P::threads + threadIdx.x;
  const int unit = static_cast<int>(item / Partials<P>::vectors),
            vector = static_cast<int>(item % Partials<P>::vectors);
  const int bucket = unit / P::out_features;
  if (args.grad_weight.data == nullptr || bucket >= P::buckets) return;
  const int* starts = elements<const int>(args.starts);
  const int first = first_span<P>(args, bucket),
            end = first + groups_of(starts[bucket + 1] - starts[bucket], P::span);
  Floats<4> sums{};
#pragma unroll 8
  for (int span = first; span < end; ++span)
    add(sums, Partials<P>::at(args, span, unit % P::out_features, vector));
  if (vector < Partials<P>::weight_vectors) {
    write_four<P, P::in_features>(args.grad_weight, unit, 4 * vector, sums);
  } else if (args.grad_bias.data != nullptr) {
    element::write(P::dtype, args.grad_bias.data, unit, sums.at[0]);
  }
}

}  // namespace sparsesmith
