// The check of one output against its reference, shared by the host and the GPU.
#pragma once

#include "core/elements.h"

namespace sparsesmith {

/// A NaN that no arithmetic produces, and so is each of its halves in either 16-bit format. Outputs, their
/// guards and scratch memory are filled with it.
constexpr unsigned poison_word = 0x7fde7fdeU;

/// `elements` holds `guard` of them, then `rows` rows that start `stride` apart, then more guard elements.
struct Comparison {
  const void* elements;
  long long count;
  long long guard;
  long long rows;
  long long columns;
  long long stride;
  const void* expected;    ///< [rows, columns] of float32, or of the output's own integers.
  const float* tolerance;  ///< [rows, columns]. Integers have none.
  float scale;             ///< Floats should be this multiple of `expected`. At 0, integers should be 0 too.
  int type;                ///< One of `element`'s, for an output of floats.
  int integer_bytes;  ///< The size of an element that must match exactly: 1, 2, 4 or 8. It is 0 for floats.

  SPARSESMITH_SHARED int element_bytes() const {
    return integer_bytes > 0 ? integer_bytes : element::bytes(type);
  }
};

/// Single bytes are unsigned, and wider integers are signed.
SPARSESMITH_SHARED long long integer_at(const void* array, int bytes, long long position) {
  return bytes == 1   ? static_cast<const unsigned char*>(array)[position]
         : bytes == 2 ? static_cast<const short*>(array)[position]
         : bytes == 4 ? static_cast<const int*>(array)[position]
                      : static_cast<const long long*>(array)[position];
}

SPARSESMITH_SHARED bool element_is_right(const Comparison& c, long long position) {
  const long long offset = position - c.guard;
  const long long row = offset / c.stride;
  const long long column = offset - row * c.stride;
  const int bytes = c.element_bytes();
  if (offset < 0 || row >= c.rows || column >= c.columns) {
    constexpr long long poison = poison_word * 0x100000001LL;
    return integer_at(c.elements, bytes, position) ==
           (bytes == 1 ? poison >> position % 2 * 8 & 0xff : poison >> (64 - 8 * bytes));
  }
  const long long index = row * c.columns + column;
  if (c.integer_bytes > 0)
    return integer_at(c.elements, bytes, position) ==
           (c.scale == 0 ? 0 : integer_at(c.expected, bytes, index));
  const float error =
      element::read(c.type, c.elements, position) - c.scale * static_cast<const float*>(c.expected)[index];
  const float limit = c.scale * c.tolerance[index];
  return error <= limit && -error <= limit;  // False for NaN.
}

struct Mismatches {
  unsigned long long count;
  unsigned long long first;  ///< A position in `elements`; meaningless when count is 0.
};

}  // namespace sparsesmith
