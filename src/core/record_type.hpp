#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "core/field.hpp"
#include "core/index_rows.hpp"

namespace sparsesmith {

/// An input with a fixed number of bytes for each row of a launch, such as a chess position, that an
/// operation takes in place of indices. The records are contiguous. Workloads and caches hold each record as
/// one of IndexRows' rows, in whole words.
struct RecordType {
  Field<Tensor> field;
  std::size_t bytes;

  std::size_t words() const { return (bytes + 3) / 4; }

  /// The records lie end to end in `all`.
  IndexRows rows_of(std::span<const std::uint8_t> all) const {
    IndexRows rows;
    std::vector<std::int32_t> row(words());
    for (; !all.empty(); all = all.subspan(bytes)) {
      std::memcpy(row.data(), all.data(), bytes);
      rows.add_row(row);
    }
    return rows;
  }

  std::span<const std::uint8_t> at(const IndexRows& rows, std::int64_t row) const {
    return {reinterpret_cast<const std::uint8_t*>(rows.row(row).data()), bytes};
  }
};

}  // namespace sparsesmith
