#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/index_rows.hpp"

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

/// Reads a .npy or a .npz, as docs/workloads.md describes them. The kind is told by the content, not the
/// name.
IndexSample parse_sample(std::string_view bytes, const SampleUse& use = {});
/// Reads and parses a file. A failure names the file.
IndexSample read_sample(const std::string& path, const SampleUse& use = {});

/// Throws, naming the first offender, unless every row fits such a table and such a K.
void require_rows_fit(const IndexRows& rows, std::int64_t inputs, std::int64_t max_active);

/// Rows as little-endian 32-bit words: each row's length, and then its indices.
std::string words_of_rows(const IndexRows& rows);
IndexRows rows_of_words(std::string_view words);

/// The form in which a store keeps a batch: zlib over those words.
std::string pack_rows(const IndexRows& rows);
IndexRows unpack_rows(std::string_view packed);

/// Whether a batch of many rows has at most two different ones, as one of zeros or of one position has.
bool is_degenerate(const IndexRows& rows);

/// As many of the first rows as the cache keeps, in whole positions.
IndexRows within_sample_limit(const IndexRows& rows);

}  // namespace sparsesmith
