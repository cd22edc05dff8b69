// The number formats of tables and gradients. Compiled by the host compiler and by NVRTC.
#pragma once

#include "core/args.h"

namespace sparsesmith::element {

/// The first three are numbered as DataType is. Only packed tables hold the last.
enum : int { float32, float16, bfloat16, int16 };

SPARSESMITH_SHARED constexpr int bytes(int type) {
  return type == float32 ? 4 : 2;
}

SPARSESMITH_SHARED unsigned bits_of(float value) {
#ifdef __CUDA_ARCH__
  return __float_as_uint(value);
#else
  return __builtin_bit_cast(unsigned, value);
#endif
}

SPARSESMITH_SHARED float from_bits(unsigned bits) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(bits);
#else
  return __builtin_bit_cast(float, bits);
#endif
}

/// The value of a float16 or a bfloat16.
SPARSESMITH_SHARED float widen(int type, unsigned short bits) {
  if (type == bfloat16) return from_bits(unsigned{bits} << 16);
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  const unsigned sign = (bits & 0x8000U) << 16, rest = bits & 0x7fffU;
  if (rest >= 0x7c00U) return from_bits(sign | 0x7f800000U | rest << 13);
  const float size =
      rest < 0x400U ? static_cast<float>(rest) * 0x1p-24F : from_bits((rest << 13) + ((127U - 15U) << 23));
  return from_bits(sign | bits_of(size));
#endif
}

/// The nearest float16 or bfloat16, ties to even.
SPARSESMITH_SHARED unsigned short narrow(int type, float value) {
  const unsigned bits = bits_of(value), rest = bits & 0x7fffffffU;
  const auto without_low = [](unsigned word, int count) {
    return (word + (1U << (count - 1)) - 1 + (word >> count & 1)) >> count;
  };
  if (type == bfloat16)
    return static_cast<unsigned short>(rest > 0x7f800000U ? 0x7fffU : without_low(bits, 16));
#ifdef __CUDA_ARCH__
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
#else
  const float size = from_bits(rest);
  unsigned half = 0x7fffU;
  if (size < 0x1p-14F) {
    half = bits_of(size + 0.5F) - bits_of(0.5F);  // Beside 0.5, a float's last bit is worth 2^-24.
  } else if (size < 65536.0F) {
    half = without_low(rest - ((127U - 15U) << 23), 13);
  } else if (rest <= 0x7f800000U) {
    half = 0x7c00U;
  }
  return static_cast<unsigned short>((bits >> 16 & 0x8000U) | half);
#endif
}

SPARSESMITH_SHARED float read(int type, const void* array, long long index) {
  return type == float32 ? static_cast<const float*>(array)[index]
                         : widen(type, static_cast<const unsigned short*>(array)[index]);
}

SPARSESMITH_SHARED void write(int type, void* array, long long index, float value) {
  if (type == float32) {
    static_cast<float*>(array)[index] = value;
  } else {
    static_cast<unsigned short*>(array)[index] = narrow(type, value);
  }
}

}  // namespace sparsesmith::element
