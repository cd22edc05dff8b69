// Plain matrix products, which a plan leaves to the device's own library.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "core/args.h"
#include "core/problem.hpp"

namespace sparsesmith {

/// Plans and kernels name a matrix by one number: its slot, or this for a contiguous one in a scratch region.
constexpr int in_scratch(int region) {
  return max_slots + region;
}

/// A row-major matrix in a launch's memory.
struct MatrixView {
  char* data;
  std::int64_t rows, columns, stride;
};

struct Operand {
  int matrix;
  std::int64_t rows;  ///< 0 for the launch's rows, or for as many as a step has counted.
  std::int64_t columns;
  bool transposed = false;
};

/// `result = left * right + bias`, summed in float32.
struct Product {
  Operand left, right, result;
  std::optional<int> bias_slot;
  DataType dtype = DataType::float32;
  bool tf32 = false;
  int alignment = 16;
  int workspace_region = 0;
  std::int64_t workspace_bytes = 0;
  std::int64_t most_rows = 1;  ///< Of a launch in the plan's bucket.

  /// As it is stored, whether or not it is transposed.
  MatrixView view(const Operand& operand, const Args& args, std::int64_t rows) const;
  std::string text() const;
};

/// A number of rows that a kernel leaves in the first word of a scratch region. The host must wait for it,
/// unless the caller's `known_slot` points at it already. If that points at a negative number, it receives
/// the count.
struct RowCount {
  int region;
  int known_slot;
  std::int64_t most;

  template <class Fetch>
  std::int64_t get(const Args& args, Fetch fetch) const {
    std::int64_t unknown = -1;
    std::int64_t& count = args.data[known_slot] == nullptr ? unknown : *args.get<std::int64_t>(known_slot);
    if (count < 0) count = fetch(args.scratch[region]);
    return std::min({count, most, std::int64_t{args.rows}});
  }
};

}  // namespace sparsesmith
