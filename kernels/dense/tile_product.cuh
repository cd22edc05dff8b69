// One block's tile of a matrix product, in float32 arithmetic. The caller says where the operands come from.
#pragma once

#include "kernels/dense/staged_tile.cuh"

namespace sparsesmith {

/// An owner has `Each` of the extent's rows or columns.
template <class P, int Extent, int Each, bool TermsAlongRows>
struct OwnedPlaces {
  using Tile = StagedTile<P, element::float32, Extent, TermsAlongRows>;
  static constexpr int owners = Extent / Each;

  /// The place in the extent of the i-th of an owner's rows or columns.
  SPARSESMITH_DEVICE static int place(int owner, int i) {
    return TermsAlongRows ? i * owners + owner : i / 4 * 4 * owners + 4 * owner + i % 4;
  }

  /// Reads four terms for each of an owner's places, with one load for every four numbers.
  SPARSESMITH_DEVICE static void read(const Tile& tile, int owner, int term, float (&values)[Each][4]) {
#pragma unroll
    for (int i = 0; i < Each; ++i) {
      const Floats<4> v = widen<element::float32, 4>(
          read_words<16>(TermsAlongRows ? tile.address(place(owner, i), term)
                                        : tile.address(place(owner, i / 4 * 4), term + i % 4)));
#pragma unroll
      for (int j = 0; j < 4; ++j) (TermsAlongRows ? values[i][j] : values[i / 4 * 4 + j][i % 4]) = v.at[j];
    }
  }
};

/// A tile of P::tile_rows by P::tile_columns. A thread owns P::each_rows by four of its elements, and
/// P::splits threads share the terms of each. The order of additions is fixed.
template <class P, bool LeftAlongRows, bool RightAlongRows>
class TileProduct {
 public:
  using Rows = OwnedPlaces<P, P::tile_rows, P::each_rows, LeftAlongRows>;
  using Columns = OwnedPlaces<P, P::tile_columns, 4, RightAlongRows>;
  using Left = typename Rows::Tile;
  using Right = typename Columns::Tile;

  SPARSESMITH_DEVICE void multiply(const Left& left, const Right& right) {
    constexpr int share = P::depth / P::splits;
#pragma unroll 4
    for (int term = 0; term < share; term += 4) {
      float a[P::each_rows][4], b[4][4];
      Rows::read(left, row_owner(), split() * share + term, a);
      Columns::read(right, column_owner(), split() * share + term, b);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
#pragma unroll
        for (int i = 0; i < P::each_rows; ++i) {
#pragma unroll
          for (int j = 0; j < 4; ++j) sums_[i].at[j] += a[i][k] * b[j][k];
        }
      }
    }
  }

  template <class Store>
  SPARSESMITH_DEVICE void finish(void* shared, const Store& store) const {
#pragma unroll
    for (int i = 0; i < P::each_rows; ++i) {
      float* row = result_row<P>(shared, split(), Rows::place(row_owner(), i));
      if constexpr (RightAlongRows) {
#pragma unroll
        for (int j = 0; j < 4; ++j) row[Columns::place(column_owner(), j)] = sums_[i].at[j];
      } else {
        *reinterpret_cast<Floats<4>*>(row + Columns::place(column_owner(), 0)) = sums_[i];
      }
    }
    store_result<P, P::splits>(shared, store);
  }

 private:
  SPARSESMITH_DEVICE static int column_owner() { return static_cast<int>(threadIdx.x % Columns::owners); }
  SPARSESMITH_DEVICE static int row_owner() {
    return static_cast<int>(threadIdx.x / Columns::owners % Rows::owners);
  }
  SPARSESMITH_DEVICE static int split() {
    return static_cast<int>(threadIdx.x / (Columns::owners * Rows::owners));
  }

  Floats<4> sums_[P::each_rows] = {};
};

}  // namespace sparsesmith
