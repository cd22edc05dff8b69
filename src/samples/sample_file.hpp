#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/record_type.hpp"

namespace sparsesmith {

inline constexpr std::int64_t most_sample_rows = 1 << 24;

/// Real indices from a user's file.
struct IndexSample {
  IndexRows rows;
  std::int64_t max_active = 0;
  std::optional<std::int64_t> inputs;
  bool has_offsets = false;
  std::vector<std::string> remarks;  ///< How anything that could have been meant otherwise was read.
};

/// Reads a .npy or a .npz, as docs/workloads.md describes them, and tells which by the content.
IndexSample parse_sample(std::string_view bytes, const SampleUse& use = {});
/// Reads and parses a file. A failure names the file.
IndexSample read_sample(const std::string& path, const SampleUse& use = {});

/// Reads a .npy of bytes with a row for each record. A failure names the file.
IndexRows read_records(const std::string& path, const RecordType& type);

}  // namespace sparsesmith
