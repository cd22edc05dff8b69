#pragma once

#include "core/index_rows.hpp"
#include "core/option.hpp"
#include "core/problem.hpp"

namespace sparsesmith {

enum class IndexType : std::uint8_t { int32, int64 };

/// The operations share one flag for their indices' type, so they all declare it with this.
template <class Options>
Option index_option(IndexType Options::* member, IndexType usual) {
  return Option::word("index", member, {"int32", "int64"},
                      {{"i32", "int32"}, {"i64", "int64"}, {"long", "int64"}})
      .by_default(usual == IndexType::int64 ? "int64" : "int32")
      .reported_as("index_type")
      .with_help("int32 or int64 (default: int32 for NNUE's sparse layers, else int64)");
}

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
