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
  const float* expected;   ///< [rows, columns]
  const float* tolerance;  ///< [rows, columns]
  float scale;             ///< The output should be this multiple of `expected`.
  int type;                ///< One of `element`'s.
};

SPARSESMITH_SHARED bool element_is_right(const Comparison& c, long long position) {
  const long long offset = position - c.guard;
  const long long row = offset / c.stride;
  const long long column = offset - row * c.stride;
  if (offset < 0 || row >= c.rows || column >= c.columns) {
    return c.type == element::float32
               ? static_cast<const unsigned*>(c.elements)[position] == poison_word
               : static_cast<const unsigned short*>(c.elements)[position] == poison_word >> 16;
  }
  const long long index = row * c.columns + column;
  const float error = element::read(c.type, c.elements, position) - c.scale * c.expected[index];
  const float limit = c.scale * c.tolerance[index];
  return error <= limit && -error <= limit;  // False for NaN.
}

struct Mismatches {
  unsigned long long count;
  unsigned long long first;  ///< A position in `elements`; meaningless when count is 0.
};

}  // namespace sparsesmith
