// A block of 16 by 16 threads owns P::tile_rows by P::tile_columns of the output, in registers. It takes
// P::depth columns of its looked-up rows and of the layer's weights into shared memory at a time, and loads
// the next ones while it multiplies.
//
// One launch, and the looked-up rows are never written: it wins where they are narrow or few.
#pragma once

#include "kernels/embedding/lookup/entries.cuh"

namespace sparsesmith {

/// One side of the product: `Rows` rows of a matrix, transposed in shared memory.
template <class P, int Rows>
class TileSide {
  static constexpr int V = P::vector, across = P::depth / V, step = P::threads / across,
                       loads = groups_of(Rows, step);

 public:
  /// A thread's own rows are strips of `strip`, 16 strips apart, which spreads a warp's reads over the banks.
  static constexpr int each = Rows / 16, strip = smaller(each, 4), pitch = Rows + 4;
  static SPARSESMITH_DEVICE int own_row(int thread, int i) {
    return (i / strip * 16 + thread) * strip + i % strip;
  }

  /// `row_at(i)` is the matrix's row for the tile's row i, or `no_row` for zeros.
  template <class RowAt>
  SPARSESMITH_DEVICE TileSide(float* tile, RowAt row_at) : tile_(tile) {
#pragma unroll
    for (int i = 0; i < loads; ++i) rows_[i] = loaded_row(i) < Rows ? row_at(loaded_row(i)) : no_row;
  }

  SPARSESMITH_DEVICE void load(const Tensor& matrix, int first_column) {
    const int column = first_column + loaded_column();
#pragma unroll
    for (int i = 0; i < loads; ++i)
      next_[i] = load_if<P::dtype, V>(rows_[i] != no_row && column < P::width,
                                      element_at<P>(matrix, rows_[i], column));
  }

  SPARSESMITH_DEVICE void stage() const {
#pragma unroll
    for (int i = 0; i < loads; ++i) {
#pragma unroll
      for (int v = 0; v < V; ++v) {
        if (loaded_row(i) < Rows) tile_[(loaded_column() + v) * pitch + loaded_row(i)] = next_[i].at[v];
      }
    }
  }

  SPARSESMITH_DEVICE void read(int column, int thread, float (&own)[each]) const {
#pragma unroll
    for (int i = 0; i < each; i += strip) {
      const auto words = read_words<4 * strip>(tile_ + column * pitch + own_row(thread, i));
#pragma unroll
      for (int v = 0; v < strip; ++v) own[i + v] = element::from_bits(words.at[v]);
    }
  }

 private:
  static SPARSESMITH_DEVICE int loaded_row(int i) {
    return static_cast<int>(threadIdx.x) / across + i * step;
  }
  static SPARSESMITH_DEVICE int loaded_column() { return static_cast<int>(threadIdx.x) % across * V; }

  float* tile_;
  unsigned rows_[loads];
  Floats<V> next_[loads];
};

template <class P>
SPARSESMITH_DEVICE void fused_product(const ArgsOf<P>& args) {
  using Rows = TileSide<P, P::tile_rows>;
  using Weights = TileSide<P, P::tile_columns>;
  constexpr unsigned column_tiles = groups_of(P::outputs, P::tile_columns);
  const unsigned first_row = blockIdx.x / column_tiles * P::tile_rows,
                 first_output = blockIdx.x % column_tiles * P::tile_columns;
  const int down = static_cast<int>(threadIdx.x / 16), along = static_cast<int>(threadIdx.x % 16);
  auto* shared = static_cast<float*>(shared_memory());
  Rows rows(shared,
            [&](int i) { return rows_of_entries<P, 1>(args, first_row + i, 1, args.rows, -1).at[0]; });
  Weights weights(shared + P::depth * Rows::pitch,
                  [&](int i) { return first_output + i < P::outputs ? first_output + i : no_row; });

  float sums[Rows::each][Weights::each] = {};
  rows.load(args.weight, 0);
  weights.load(args.dense_weight, 0);
#pragma unroll 1
  for (int column = 0; column < P::width; column += P::depth) {
    __syncthreads();
    rows.stage();
    weights.stage();
    __syncthreads();
    rows.load(args.weight, column + P::depth);
    weights.load(args.dense_weight, column + P::depth);
#pragma unroll 8
    for (int k = 0; k < P::depth; ++k) {
      float left[Rows::each], right[Weights::each];
      rows.read(k, down, left);
      weights.read(k, along, right);
#pragma unroll
      for (int i = 0; i < Rows::each; ++i) {
#pragma unroll
        for (int j = 0; j < Weights::each; ++j) sums[i][j] += left[i] * right[j];
      }
    }
  }

  constexpr int stored = smaller(P::vector, Weights::strip);
#pragma unroll
  for (int j = 0; j < Weights::each; j += stored) {
    const int output = static_cast<int>(first_output) + Weights::own_row(along, j);
    if (output >= P::outputs) continue;
    const auto bias = load_if<P::dtype, stored>(P::has_bias, element_at<P>(args.bias, 0, output));
#pragma unroll
    for (int i = 0; i < Rows::each; ++i) {
      const unsigned row = first_row + Rows::own_row(down, i);
      Floats<stored> result = bias;
#pragma unroll
      for (int v = 0; v < stored; ++v) result.at[v] += sums[i][j + v];
      if (row < static_cast<unsigned>(args.rows))
        store_streaming<P::dtype>(element_at<P>(args.out, row, output), result);
    }
  }
}

}  // namespace sparsesmith
