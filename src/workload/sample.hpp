// Checking a batch of real indices, and keeping it in a cache.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/index_rows.hpp"

namespace sparsesmith {

inline constexpr std::uint64_t largest_array_bytes = std::uint64_t{512} << 20;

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
