// PTX's `mma.sp.m16n8k64` on 8-bit integers, from sm_80 on, with a portable form beside it.
#pragma once

#include "kernels/common/primitives.cuh"

namespace sparsesmith {

/// A lane's part of a 16 x 64 matrix that has two values in every four columns. Lane 4g + t has the values of
/// rows g and g + 8 in the columns from 8t, and then in those from 32 + 8t. Its `places` say which columns
/// have values, for row g + 8 (t % 2) and the 32 columns from 32 (t / 2).
struct SparseFragment {
  unsigned values[4], places;
};

/// Adds the product with a 64 x 8 matrix, of which lane 4g + t has column g: in word i, the four rows from
/// 16i + 4t. That lane gets the sums of rows g and g + 8, in columns 2t and 2t + 1.
template <bool IsSigned>
SPARSESMITH_DEVICE void add_sparse_product(int (&sums)[4], const SparseFragment& a, const Words<16>& b) {
#ifdef __CUDA_ARCH__
#define SPARSESMITH_MMA(type)                                                                           \
  asm volatile("mma.sp.sync.aligned.m16n8k64.row.col.s32.u8." type                                      \
               ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0;" \
               : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                             \
               : "r"(a.values[0]), "r"(a.values[1]), "r"(a.values[2]), "r"(a.values[3]), "r"(b.at[0]),  \
                 "r"(b.at[1]), "r"(b.at[2]), "r"(b.at[3]), "r"(a.places))
  if constexpr (IsSigned) {
    SPARSESMITH_MMA("s8");
  } else {
    SPARSESMITH_MMA("u8");
  }
#undef SPARSESMITH_MMA
#else
  const int quad = static_cast<int>(threadIdx.x % 32 / 4 * 4), t = static_cast<int>(threadIdx.x % 4);
  unsigned values[4][4], places[4], columns[2][16];
  for (int i = 0; i < 16; ++i) {
    values[i / 4][i % 4] = __shfl_sync(whole_warp, a.values[i / 4], quad + i % 4);
    if (i < 4) places[i] = __shfl_sync(whole_warp, a.places, quad + i);
    for (int c = 0; c < 2; ++c) columns[c][i] = __shfl_sync(whole_warp, b.at[i / 4], 4 * (2 * t + c) + i % 4);
  }
  for (int i = 0; i < 4; ++i) {
    for (int v = 0; v < 16; ++v) {
      for (int c = 0; c < 2; ++c) {
        const unsigned byte = columns[c][i / 2 * 8 + v / 2] >> (places[i] >> 2 * v & 3) * 8 & 255;
        sums[i % 2 * 2 + c] += static_cast<int>(values[i][v / 4] >> v % 4 * 8 & 255) *
                               (IsSigned ? static_cast<signed char>(byte) : static_cast<int>(byte));
      }
    }
  }
#endif
}

}  // namespace sparsesmith
