// The bucketed layer's three products. A block takes a span of one bucket's rows, so its weights are one
// layer's. Rows with a bad bucket get zeros.
#pragma once

#include "kernels/common/activation.h"
#include "kernels/dense/bucketed_linear/spans.cuh"
#include "kernels/dense/tensor_product.cuh"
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
  } else if constexpr (P::vector == 4) {
    if (column < Columns) store_streaming<P::dtype>(to, v);
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column + i < Columns) element::write(P::dtype, to, i, v.at[i]);
    }
  }
}

template <class P>
struct AsFloat32 : P {
  static constexpr int dtype = element::float32;
};

template <class P>
SPARSESMITH_DEVICE Tensor saved_slopes(const ArgsOf<P>& args) {
  return {args.saved.data, P::out_features * 4};
}

template <class P, bool LeftAlongRows, bool RightAlongRows>
SPARSESMITH_DEVICE auto new_product() {
  if constexpr (P::has_tensor_cores) {
    return TensorProduct<P, LeftAlongRows, RightAlongRows>();
  } else {
    return TileProduct<P, LeftAlongRows, RightAlongRows>();
  }
}

/// As `read_four`, but it gives the 16 bytes that the product stages. `slopes`, if it is set, scales them.
template <class P, int Columns>
SPARSESMITH_DEVICE Words<16> read_staged(const Tensor& matrix, bool wanted, int row, int column,
                                         const Tensor* slopes = nullptr) {
  Words<16> words{};
  if constexpr (P::has_tensor_cores) {
    if (wanted && column < Columns) words = load_words<16>(element_at<P>(matrix, row, column));
  } else {
    Floats<4> v = read_four<P, Columns>(matrix, wanted, row, column);
    if (P::activation != activation::none && slopes != nullptr) {
      const Floats<4> by = read_four<AsFloat32<P>, Columns>(*slopes, wanted, row, column);
#pragma unroll
      for (int i = 0; i < 4; ++i) v.at[i] = activation::pass_back(v.at[i], by.at[i]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) words.at[i] = element::bits_of(v.at[i]);
  }
  return words;
}

/// A source for a product: the span's rows of `matrix`, from `first_column` on.
template <class P, int Columns>
SPARSESMITH_DEVICE auto rows_of(const Tensor& matrix, const Span<P>& span, int first_column,
                                const Tensor* slopes = nullptr) {
  return [&matrix, &span, first_column, slopes](int i, int column) {
    const bool wanted = i < span.count;
    return read_staged<P, Columns>(matrix, wanted, wanted ? span.rows[i] : 0, first_column + column, slopes);
  };
}

/// Works out a span's tile, and calls `store` as `store_result` does. `on_step` sees each staged part of the
/// left operand.
template <class P, bool LeftAlongRows, bool RightAlongRows, class Left, class Right, class OnStep,
          class Store>
SPARSESMITH_DEVICE void multiply_tile(const Span<P>& span, int terms, const Left& left, const Right& right,
                                      const OnStep& on_step, const Store& store) {
  auto product = new_product<P, LeftAlongRows, RightAlongRows>();
  using Product = decltype(product);
  for_each_step<P, typename Product::Left, typename Product::Right>(
      span.rest_of_shared_memory(), terms, left, right,
      [&](const auto& staged_left, const auto& staged_right) {
        product.multiply(staged_left, staged_right);
        on_step(staged_left);
      });
  product.finish(span.rest_of_shared_memory(), store);
}

template <class P>
SPARSESMITH_DEVICE void bucketed_forward(const ArgsOf<P>& args) {
  constexpr int across = groups_of(P::out_features, P::tile_columns);
  const Span<P> span(args, static_cast<int>(blockIdx.x / across));
  if (span.count <= 0) return;
  const int first = static_cast<int>(blockIdx.x % across) * P::tile_columns,
            layer = span.bucket * P::out_features;
  const auto weights = [&](int o, int i) {
    return read_staged<P, P::in_features>(args.weight, first + o < P::out_features, layer + first + o, i);
  };
  const auto store = [&](int i, int o, Floats<4> sums) {
    if (i >= span.count) return;
    const Tensor biases{args.bias.data, P::out_features * element::bytes(P::dtype)};
    add(sums, read_four<P, P::out_features>(biases, biases.data != nullptr && !span.is_bad(), span.bucket,
                                            first + o));
    if constexpr (P::activation != activation::none) {
      Floats<4> slopes;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        slopes.at[j] = activation::slope(P::activation, sums.at[j], args.max_activation);
        sums.at[j] = activation::apply(P::activation, sums.at[j], args.max_activation);
      }
      if (args.saved.data != nullptr)
        write_four<AsFloat32<P>, P::out_features>(saved_slopes<P>(args), span.rows[i], first + o, slopes);
    }
    write_four<P, P::out_features>(args.out, span.rows[i], first + o, sums);
  };
  multiply_tile<P, true, true>(
      span, span.is_bad() ? 0 : P::in_features, rows_of<P, P::in_features>(args.input, span, 0), weights,
      [](const auto&) {}, store);
}

template <class P>
SPARSESMITH_DEVICE void write_input_gradient(const ArgsOf<P>& args, unsigned block) {
  constexpr int across = groups_of(P::in_features, P::tile_columns);
  if (args.grad_input.data == nullptr) return;
  const Span<P> span(args, static_cast<int>(block / across));
  if (span.count <= 0) return;
  const int first = static_cast<int>(block % across) * P::tile_columns, layer = span.bucket * P::out_features;
  const Tensor slopes = saved_slopes<P>(args);
  multiply_tile<P, true, false>(
      span, span.is_bad() ? 0 : P::out_features, rows_of<P, P::out_features>(args.grad_out, span, 0, &slopes),
      [&](int o, int i) {
        return read_staged<P, P::in_features>(args.weight, o < P::out_features, layer + o, first + i);
      },
      [](const auto&) {},
      [&](int i, int column, const Floats<4>& sums) {
        if (i < span.count)
          write_four<P, P::in_features>(args.grad_input, span.rows[i], first + column, sums);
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
  const Tensor slopes = saved_slopes<P>(args);
  multiply_tile<P, false, false>(
      span, span.count, rows_of<P, P::out_features>(args.grad_out, span, first_output, &slopes),
      rows_of<P, P::in_features>(args.input, span, first_input),
      [&](const auto& staged) {
        if (!sums_bias) return;
        for (int k = 0; k < P::depth; ++k) bias += staged.at(thread, k);
      },
      [&](int o, int i, const Floats<4>& sums) {
        if (first_output + o < P::out_features && first_input + i < P::in_features)
          Partials<P>::at(args, number, first_output + o, (first_input + i) / 4) = sums;
      });
  if (sums_bias) Partials<P>::at(args, number, first_output + thread, Partials<P>::weight_vectors) = {{bias}};
}

/// A thread adds up one vector of one bucket's gradient over that bucket's spans of P::chunk rows.
template <class P>
SPARSESMITH_DEVICE void write_weight_gradient(const ArgsOf<P>& args) {
  const unsigned item = blockIdx.x * P::threads + threadIdx.x;
  const int unit = static_cast<int>(item / Partials<P>::vectors),
            vector = static_cast<int>(item % Partials<P>::vectors);
  const int bucket = unit / P::out_features;
  if (args.grad_weight.data == nullptr || bucket >= P::buckets) return;
  const int* starts = args.starts();
  const int first = first_span<P::chunk>(args, bucket),
            end = first + groups_of(starts[bucket + 1] - starts[bucket], P::chunk);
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

/// The first blocks finish the weight's gradient, and the others make the input's.
template <class P>
SPARSESMITH_DEVICE void bucketed_gradients(const ArgsOf<P>& args) {
  constexpr unsigned summing =
      (1ULL * P::buckets * P::out_features * Partials<P>::vectors + P::threads - 1) / P::threads;
  if (blockIdx.x < summing) return write_weight_gradient<P>(args);
  write_input_gradient<P>(args, blockIdx.x - summing);
}

}  // namespace sparsesmith
