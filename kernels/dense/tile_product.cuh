// One block's tile of a matrix product, in float32 arithmetic. The caller says where the operands come from.
#pragma once

#include "kernels/common/primitives.cuh"

namespace sparsesmith {

/// One operand's part of a step, in shared memory: `Extent` rows or columns of the result, by P::depth terms.
/// It lies as it does in device memory, with either the terms or the extent along its rows.
template <class P, int Extent, int Each, bool TermsAlongRows>
struct StagedOperand {
  static constexpr int rows = TermsAlongRows ? Extent : P::depth,
                       columns = TermsAlongRows ? P::depth : Extent;
  static constexpr int pitch = columns + 4;  ///< The padding puts neighbouring rows in different banks.
  static constexpr int floats = rows * pitch, vectors = rows * columns / 4;
  static constexpr int turns = (vectors + P::threads - 1) / P::threads;
  static constexpr int owners = Extent / Each;

  float* tile;
  Floats<4> fetched[turns];

  /// `source(row, column)` gives four neighbours. Terms count from the start of the whole sum.
  template <class Source>
  SPARSESMITH_DEVICE void fetch(const Source& source, int first_term) {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const unsigned v = turn * P::threads + threadIdx.x;
      const int row = static_cast<int>(v / (columns / 4)), column = static_cast<int>(v % (columns / 4) * 4);
      if (vectors % P::threads == 0 || v < vectors)
        fetched[turn] = TermsAlongRows ? source(row, first_term + column) : source(first_term + row, column);
    }
  }

  SPARSESMITH_DEVICE void stage() const {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const unsigned v = turn * P::threads + threadIdx.x;
      if (vectors % P::threads == 0 || v < vectors)
        *reinterpret_cast<Floats<4>*>(tile + v / (columns / 4) * pitch + v % (columns / 4) * 4) =
            fetched[turn];
    }
  }

  /// The place in the extent of the i-th of an owner's `Each` rows or columns.
  SPARSESMITH_DEVICE static int place(int owner, int i) {
    return TermsAlongRows ? i * owners + owner : i / 4 * 4 * owners + 4 * owner + i % 4;
  }

  /// Reads four terms for each of an owner's places, with one load for every four numbers.
  SPARSESMITH_DEVICE void read(int owner, int term, float (&values)[Each][4]) const {
#pragma unroll
    for (int i = 0; i < Each; ++i) {
      const int offset =
          TermsAlongRows ? place(owner, i) * pitch + term : (term + i % 4) * pitch + place(owner, i / 4 * 4);
      const Floats<4> v = *reinterpret_cast<const Floats<4>*>(tile + offset);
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
  using Left = StagedOperand<P, P::tile_rows, P::each_rows, LeftAlongRows>;
  using Right = StagedOperand<P, P::tile_columns, 4, RightAlongRows>;

  SPARSESMITH_DEVICE explicit TileProduct(float* shared) : shared_(shared) {}

  /// The sources give zeros past `terms`. `on_step` sees each staged part of the left operand.
  template <class LeftSource, class RightSource, class OnStep>
  SPARSESMITH_DEVICE void add_up(int terms, const LeftSource& left_source, const RightSource& right_source,
                                 const OnStep& on_step) {
    Left left{shared_};
    Right right{shared_ + Left::floats};
    for (int first = -P::depth; first < terms; first += P::depth) {
      if (first >= 0) {
        left.stage();
        right.stage();
        __syncthreads();
      }
      // The next step's loads are in flight during this step's arithmetic.
      if (first + P::depth < terms) {
        left.fetch(left_source, first + P::depth);
        right.fetch(right_source, first + P::depth);
      }
      if (first < 0) continue;
      multiply(left, right);
      on_step(left);
      __syncthreads();
    }
  }

  /// Calls `store(row, column, sums)` for every four neighbours, so that a warp's stores are contiguous.
  template <class Store>
  SPARSESMITH_DEVICE void finish(const Store& store) const {
    constexpr int pitch = P::tile_columns + 4, across = P::tile_columns / 4;
#pragma unroll
    for (int i = 0; i < P::each_rows; ++i) {
      float* row = shared_ + (split() * P::tile_rows + Left::place(row_owner(), i)) * pitch;
      if constexpr (RightAlongRows) {
#pragma unroll
        for (int j = 0; j < 4; ++j) row[Right::place(column_owner(), j)] = sums_[i].at[j];
      } else {
        *reinterpret_cast<Floats<4>*>(row + Right::place(column_owner(), 0)) = sums_[i];
      }
    }
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < groups_of(P::tile_rows * across, P::threads); ++turn) {
      const int v = turn * P::threads + static_cast<int>(threadIdx.x), row = v / across,
                column = v % across * 4;
      if (row >= P::tile_rows) break;
      Floats<4> total{};
#pragma unroll
      for (int s = 0; s < P::splits; ++s)
        add(total, *reinterpret_cast<const Floats<4>*>(shared_ + (s * P::tile_rows + row) * pitch + column));
      store(row, column, total);
    }
  }

 private:
  SPARSESMITH_DEVICE static int column_owner() { return static_cast<int>(threadIdx.x % Right::owners); }
  SPARSESMITH_DEVICE static int row_owner() {
    return static_cast<int>(threadIdx.x / Right::owners % Left::owners);
  }
  SPARSESMITH_DEVICE static int split() {
    return static_cast<int>(threadIdx.x / (Right::owners * Left::owners));
  }

  SPARSESMITH_DEVICE void multiply(const Left& left, const Right& right) {
    constexpr int share = P::depth / P::splits;
#pragma unroll 4
    for (int term = 0; term < share; term += 4) {
      float a[P::each_rows][4], b[4][4];
      left.read(row_owner(), split() * share + term, a);
      right.read(column_owner(), split() * share + term, b);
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

  float* shared_;
  Floats<4> sums_[P::each_rows] = {};
};

}  // namespace sparsesmith
