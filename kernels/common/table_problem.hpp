#pragma once

#include "core/index_rows.hpp"
#include "core/problem.hpp"

namespace sparsesmith {

enum class IndexType : std::uint8_t { int32, int64 };

inline constexpr std::int64_t largest_inputs = largest_table_rows;
inline constexpr std::int64_t largest_width = std::int64_t{1} << 24;
inline constexpr std::int64_t largest_max_active = largest_row_length;

/// The options of every operation that reads rows of a table by index.
struct TableProblem : ProblemBase {
  std::int64_t inputs = 0;      ///< The rows of the table.
  std::int64_t width = 0;       ///< The columns of the table.
  std::int64_t max_active = 0;  ///< The most indices in one row of the batch.
  IndexType index_type = IndexType::int32;
  bool values = false;
  bool bias = true;

  int index_bytes() const { return index_type == IndexType::int64 ? 8 : 4; }
};

}  // namespace sparsesmith
