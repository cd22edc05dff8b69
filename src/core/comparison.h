// The check of one output against its reference, shared by the host and the GPU.
#pragma once

#include "core/args.h"

namespace sparsesmith {

/// A NaN that no arithmetic produces. Outputs, their guards and scratch memory are filled with it.
constexpr unsigned poison_word = 0x7fdead5aU;

/// `words` holds `guard` words, then `rows` rows that start `stride` words apart, then more guard words.
struct Comparison {
  const void* words;
  long long word_count;
  long long guard;
  long long rows;
  long long columns;
  long long stride;
  const float* expected;   ///< [rows, columns]
  const float* tolerance;  ///< [rows, columns]
  float scale;             ///< The output should be this multiple of `expected`.
};

SPARSESMITH_SHARED bool word_is_right(const Comparison& c, long long position) {
  const long long offset = position - c.guard;
  const long long row = offset / c.stride;
  const long long column = offset - row * c.stride;
  if (offset < 0 || row >= c.rows || column >= c.columns) {
    return static_cast<const unsigned*>(c.words)[position] == poison_word;
  }
  const long long element = row * c.columns + column;
  const float error = static_cast<const float*>(c.words)[position] - c.scale * c.expected[element];
  const float limit = c.scale * c.tolerance[element];
  return error <= limit && -error <= limit;  // False for NaN.
}

struct Mismatches {
  unsigned long long count;
  unsigned long long first;  ///< A position in `words`; meaningless when count is 0.
};

}  // namespace sparsesmith
