// Operations on eight sets of squares at once, one in each 64-bit lane of AVX-512.
#pragma once

// GCC 12 takes the undefined vectors inside its own intrinsics for uninitialised ones.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <cstddef>

#include "core/chess_board.h"

#define SPARSESMITH_WIDE                                                                          \
  [[gnu::target(                                                                                  \
      "popcnt,lzcnt,bmi,bmi2,avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512vbmi,avx512vbmi2," \
      "avx512bitalg,avx512vpopcntdq")]]

namespace sparsesmith::feed::avx512 {

using chess::file_a;
using chess::Squares;

inline constexpr std::size_t wide_lanes = 8;
using Wide = Squares __attribute__((vector_size(8 * wide_lanes)));
using LaneMask = __mmask8;

SPARSESMITH_WIDE inline __m512i raw(Wide x) {
  return reinterpret_cast<__m512i>(x);
}
SPARSESMITH_WIDE inline Wide wide(__m512i x) {
  return reinterpret_cast<Wide>(x);
}

/// The compiler must not know the value. It would build a constant anew at each use, and turn shifts and sums
/// into a slow multiplication.
SPARSESMITH_WIDE inline Wide opaque(Wide x) {
  asm("" : "+v"(x));
  return x;
}

SPARSESMITH_WIDE inline Wide in_all(Squares x) {
  return opaque(Wide{} + x);
}

/// It calls the builtin, since the intrinsic does not compile in an unoptimised build once fmt's headers have
/// left __OPTIMIZE__ defined.
SPARSESMITH_WIDE inline Wide load_from(Wide addresses) {
  return wide(__builtin_ia32_gatherdiv8di(raw(Wide{}), nullptr, raw(addresses), 0xff, 1));
}

SPARSESMITH_WIDE inline LaneMask meets(Wide a, Wide b) {
  return _mm512_test_epi64_mask(raw(a), raw(b));
}
SPARSESMITH_WIDE inline LaneMask at_least(Wide a, Wide b) {
  return _mm512_cmpge_epu64_mask(raw(a), raw(b));
}
SPARSESMITH_WIDE inline Wide where(LaneMask mask, Wide chosen, Wide otherwise = Wide{}) {
  return wide(_mm512_mask_blend_epi64(mask, raw(otherwise), raw(chosen)));
}

SPARSESMITH_WIDE inline Wide counts(Wide x) {
  return wide(_mm512_popcnt_epi64(raw(x)));
}
SPARSESMITH_WIDE inline Wide leading_zeros(Wide x) {
  return wide(_mm512_lzcnt_epi64(raw(x)));
}

/// Both shifts give 0 for 64 places or more, and so for a negative number of places.
SPARSESMITH_WIDE inline Wide left(Wide x, Wide places) {
  return wide(_mm512_sllv_epi64(raw(x), raw(places)));
}
SPARSESMITH_WIDE inline Wide right(Wide x, Wide places) {
  return wide(_mm512_srlv_epi64(raw(x), raw(places)));
}
SPARSESMITH_WIDE inline Wide rotated(Wide x, Wide places) {
  return wide(_mm512_rolv_epi64(raw(x), raw(places)));
}

/// Only an index's lowest three bits count, or its lowest four with two tables.
SPARSESMITH_WIDE inline Wide look_up(Wide table, Wide index) {
  return wide(_mm512_permutexvar_epi64(raw(index), raw(table)));
}
SPARSESMITH_WIDE inline Wide look_up(Wide low, Wide high, Wide index) {
  return wide(_mm512_permutex2var_epi64(raw(low), raw(index), raw(high)));
}

/// Each byte of `order` names the byte of the lane that goes in its place.
SPARSESMITH_WIDE inline Wide with_bytes(Wide x, Squares order) {
  return wide(_mm512_shuffle_epi8(raw(x), raw(order + Wide{0, 8, 0, 8, 0, 8, 0, 8} * file_a)));
}

SPARSESMITH_WIDE inline Wide sum_of_bytes(__mmask64 chosen, Wide x) {
  return wide(_mm512_sad_epu8(_mm512_maskz_mov_epi8(chosen, raw(x)), _mm512_setzero_si512()));
}

/// Gives square number `n` of each set. Running counts of its bytes find the byte, and then those of that
/// byte's bits find the bit.
SPARSESMITH_WIDE inline Wide nth(Wide squares, Wide n) {
  const Wide in_bytes = wide(_mm512_popcnt_epi8(raw(squares)));
  Wide running = opaque(in_bytes + (in_bytes << 8));
  running = opaque(running + (running << 16));
  running += running << 32;
  const __mmask64 before = _mm512_cmple_epu8_mask(raw(running), raw(with_bytes(n, 0)));
  const Wide start = sum_of_bytes(before, in_all(8 * file_a)), rest = n - sum_of_bytes(before, in_bytes);
  const Wide low_bits = with_bytes(right(squares, start), 0) & in_all(0xff7f3f1f0f070301);
  return start +
         sum_of_bytes(_mm512_cmple_epu8_mask(_mm512_popcnt_epi8(raw(low_bits)), raw(with_bytes(rest, 0))),
                      in_all(file_a));
}

}  // namespace sparsesmith::feed::avx512
