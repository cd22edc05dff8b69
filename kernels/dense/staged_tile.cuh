// How a block's product moves its operands and its result through shared memory.
#pragma once

#include "kernels/common/primitives.cuh"

namespace sparsesmith {

/// One operand's part of a step, in shared memory: `Extent` rows or columns of the result, by P::depth terms.
/// It lies as it does in device memory, with either the terms or the extent along its rows.
template <class P, int Type, int Extent, bool TermsAlongRows>
struct StagedTile {
  static constexpr int rows = TermsAlongRows ? Extent : P::depth,
                       columns = TermsAlongRows ? P::depth : Extent;
  static constexpr int each = 16 / element::bytes(Type), across = columns / each, vectors = rows * across;
  static constexpr int pitch = across + 1;  ///< The padding puts neighbouring rows in different banks.
  static constexpr int turns = groups_of(vectors, P::threads);

  Words<16>* tile;
  Words<16> fetched[turns];

  SPARSESMITH_DEVICE Words<16>* end() const { return tile + rows * pitch; }

  /// `source(row, column)` gives 16 bytes of neighbours. Terms count from the start of the whole sum.
  template <class Source>
  SPARSESMITH_DEVICE void fetch(const Source& source, int first_term) {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const unsigned v = turn * P::threads + threadIdx.x;
      const int row = static_cast<int>(v / across), column = static_cast<int>(v % across * each);
      if (vectors % P::threads == 0 || v < vectors)
        fetched[turn] = TermsAlongRows ? source(row, first_term + column) : source(first_term + row, column);
    }
  }

  SPARSESMITH_DEVICE void stage() const {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const unsigned v = turn * P::threads + threadIdx.x;
      if (vectors % P::threads == 0 || v < vectors) tile[v / across * pitch + v % across] = fetched[turn];
    }
  }

  SPARSESMITH_DEVICE const void* address(int place, int term) const {
    return reinterpret_cast<const char*>(tile + (TermsAlongRows ? place : term) * pitch) +
           (TermsAlongRows ? term : place) * element::bytes(Type);
  }

  SPARSESMITH_DEVICE float at(int place, int term) const {
    return element::read(Type, address(place, term), 0);
  }
};

/// Stages `terms` terms, past which the sources give zeros, and calls `use(left, right)` for each step.
template <class P, class Left, class Right, class LeftSource, class RightSource, class Use>
SPARSESMITH_DEVICE void for_each_step(void* shared, int terms, const LeftSource& left_source,
                                      const RightSource& right_source, const Use& use) {
  Left left{static_cast<Words<16>*>(shared)};
  Right right{left.end()};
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
    use(left, right);
    __syncthreads();
  }
}

/// A row of the result in shared memory. Threads that split the terms have a copy of the tile each.
template <class P>
SPARSESMITH_DEVICE float* result_row(void* shared, int copy, int row) {
  return static_cast<float*>(shared) + (copy * P::tile_rows + row) * (P::tile_columns + 4);
}

/// Calls `store(row, column, sums)` for every four neighbours, so that a warp's stores are contiguous.
template <class P, int Copies, class Store>
SPARSESMITH_DEVICE void store_result(void* shared, const Store& store) {
  constexpr int across = P::tile_columns / 4;
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < groups_of(P::tile_rows * across, P::threads); ++turn) {
    const int v = turn * P::threads + static_cast<int>(threadIdx.x), row = v / across,
              column = v % across * 4;
    if (row >= P::tile_rows) break;
    Floats<4> total{};
#pragma unroll
    for (int copy = 0; copy < Copies; ++copy)
      add(total, *reinterpret_cast<const Floats<4>*>(result_row<P>(shared, copy, row) + column));
    store(row, column, total);
  }
}

}  // namespace sparsesmith
