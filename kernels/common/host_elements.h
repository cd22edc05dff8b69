// Ranges of elements in the problem's type, for the CPU's kernels.
#pragma once

#include <algorithm>

#include "core/elements.h"
#include "core/problem.hpp"

namespace sparsesmith {

static_assert(element::bfloat16 == static_cast<int>(DataType::bfloat16));

inline void read_elements(const ProblemBase& problem, const void* row, int first, int count, float* floats) {
  if (problem.dtype == DataType::float32) {
    std::copy_n(static_cast<const float*>(row) + first, count, floats);
  } else {
    for (int i = 0; i < count; ++i)
      floats[i] = element::read(static_cast<int>(problem.dtype), row, first + i);
  }
}

/// Writes `value(i)` for each `i` below `count`.
template <class Value>
void write_elements(const ProblemBase& problem, void* row, int first, int count, Value value) {
  if (problem.dtype == DataType::float32) {
    for (int i = 0; i < count; ++i) static_cast<float*>(row)[first + i] = value(i);
  } else {
    for (int i = 0; i < count; ++i) element::write(static_cast<int>(problem.dtype), row, first + i, value(i));
  }
}

}  // namespace sparsesmith
