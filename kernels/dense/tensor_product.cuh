// One block's tile of a product of 16-bit matrices, on the tensor cores of sm_80 and later. Its sums are
// float32.
#pragma once

#include "kernels/dense/staged_tile.cuh"

namespace sparsesmith {

/// A tile of P::tile_rows by P::tile_columns. A warp owns 16 of its rows, and one of P::splits parts of the
/// columns. In each block of 16 by 8, lane l has columns 2(l % 4) and the next, of rows l / 4 and l / 4 + 8.
template <class P, bool LeftAlongRows, bool RightAlongRows>
class TensorProduct {
 public:
  using Left = StagedTile<P, P::dtype, P::tile_rows, LeftAlongRows>;
  using Right = StagedTile<P, P::dtype, P::tile_columns, RightAlongRows>;

  SPARSESMITH_DEVICE void multiply(const Left& left, const Right& right) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#pragma unroll
    for (int term = 0; term < P::depth; term += 16) {
      const Words<16> a = read_square<LeftAlongRows>(left, first_row(), term);
#pragma unroll
      for (int block = 0; block < blocks; block += 2) {
        const Words<16> b = read_square<RightAlongRows>(right, first_column() + 8 * block, term);
        add_product(sums_[block], a, b.at[0], b.at[2]);
        add_product(sums_[block + 1], a, b.at[1], b.at[3]);
      }
    }
#else
    for (int i = 0; i < 4 * blocks; ++i) {
      for (int term = 0; term < P::depth; ++term)
        sums_[i / 4].at[i % 4] += left.at(row_of(i), term) * right.at(column_of(i), term);
    }
#endif
  }

  template <class Store>
  SPARSESMITH_DEVICE void finish(void* shared, const Store& store) const {
#pragma unroll
    for (int i = 0; i < 4 * blocks; i += 2) {
      *reinterpret_cast<Floats<2>*>(result_row<P>(shared, 0, row_of(i)) +
                                    column_of(i)) = {{sums_[i / 4].at[i % 4], sums_[i / 4].at[i % 4 + 1]}};
    }
    store_result<P, 1>(shared, store);
  }

 private:
  static constexpr int blocks = P::tile_columns / P::splits / 8;

  SPARSESMITH_DEVICE static int first_row() { return static_cast<int>(threadIdx.x / 32 / P::splits) * 16; }
  SPARSESMITH_DEVICE static int first_column() {
    return static_cast<int>(threadIdx.x / 32 % P::splits) * 8 * blocks;
  }
  SPARSESMITH_DEVICE static int row_of(int i) {
    return first_row() + static_cast<int>(threadIdx.x % 32 / 4) + i / 2 % 2 * 8;
  }
  SPARSESMITH_DEVICE static int column_of(int i) {
    return first_column() + i / 4 * 8 + static_cast<int>(threadIdx.x % 4) * 2 + i % 2;
  }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  /// Reads 16 places by 16 terms as four quarters. The odd ones have the later places, and the last two the
  /// later terms. Eight lanes give the addresses of each quarter's rows.
  template <bool TermsAlongRows, class Tile>
  SPARSESMITH_DEVICE static Words<16> read_square(const Tile& tile, int place, int term) {
    const int lane = static_cast<int>(threadIdx.x % 32);
    (TermsAlongRows ? place : term) += lane % 8;
    const auto from = static_cast<unsigned>(
        __cvta_generic_to_shared(tile.address(place + lane / 8 % 2 * 8, term + lane / 16 * 8)));
    Words<16> w;
#define SPARSESMITH_READ(form)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(w.at[0]), "=r"(w.at[1]), "=r"(w.at[2]), "=r"(w.at[3])               \
               : "r"(from)                                                                \
               : "memory")
    if constexpr (TermsAlongRows) {
      SPARSESMITH_READ("");
    } else {
      SPARSESMITH_READ(".trans");
    }
#undef SPARSESMITH_READ
    return w;
  }

  SPARSESMITH_DEVICE static void add_product(Floats<4>& sum, const Words<16>& a, unsigned b0, unsigned b1) {
#define SPARSESMITH_MMA(type)                                                \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum.at[0]), "+f"(sum.at[1]), "+f"(sum.at[2]), "+f"(sum.at[3])   \
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1))
    if constexpr (P::dtype == element::float16) {
      SPARSESMITH_MMA("f16");
    } else {
      SPARSESMITH_MMA("bf16");
    }
#undef SPARSESMITH_MMA
  }
#endif

  Floats<4> sums_[blocks] = {};
};

}  // namespace sparsesmith
