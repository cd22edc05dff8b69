// Where a tiered table's rows come from.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "core/args.h"

namespace sparsesmith {

struct RowCopy {
  unsigned row = 0;
  char* to = nullptr;
};

/// Safe to call from any number of threads.
class RowSource {
 public:
  virtual ~RowSource() = default;
  /// Says that reading ahead would be wasted.
  virtual void expect_random_reads() const {}
  /// Makes the copies on several threads, and may reorder them.
  virtual void read(std::span<RowCopy> copies) const = 0;
};

/// The matrix must outlive the source.
std::unique_ptr<RowSource> rows_in_memory(const Tensor& matrix, std::int64_t row_bytes);

/// The rows lie end to end from `offset` on. Reading fails once the file has been written to.
std::unique_ptr<RowSource> rows_in_file(const std::string& path, std::int64_t offset, std::int64_t rows,
                                        std::int64_t row_bytes);

}  // namespace sparsesmith
