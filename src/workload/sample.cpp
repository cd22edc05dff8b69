#include "workload/sample.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "workload/bytes.hpp"

namespace sparsesmith {

void require_rows_fit(const IndexRows& rows, std::int64_t inputs, std::int64_t max_active) {
  for (std::int64_t r = 0; r < rows.rows(); ++r) {
    require(std::ssize(rows.row(r)) <= max_active, "a row of the sample has {} indices, but max_active is {}",
            rows.row(r).size(), max_active);
    for (const std::int32_t index : rows.row(r)) {
      require(index >= 0 && index < inputs, "index {} in the sample is out of range: the table has {} rows",
              index, inputs);
    }
  }
}

bool is_degenerate(const IndexRows& rows) {
  constexpr std::int64_t fewest_rows = 16;
  std::vector<std::span<const std::int32_t>> different;
  for (std::int64_t r = 0; r < rows.rows() && different.size() <= 2; ++r) {
    if (std::ranges::none_of(different, [&](auto known) { return std::ranges::equal(known, rows.row(r)); }))
      different.push_back(rows.row(r));
  }
  return different.size() <= 2 && rows.rows() >= fewest_rows;
}

IndexRows within_sample_limit(const IndexRows& rows) {
  constexpr std::size_t most_words = 1 << 22;
  std::size_t count = 0;
  while (std::cmp_less(count, rows.rows()) && (count % 2 != 0 || rows.starts()[count] + count < most_words))
    ++count;
  return rows.cut(0, static_cast<std::int64_t>(count));
}

std::string words_of_rows(const IndexRows& rows) {
  std::string words;
  words.reserve(4 * (rows.entries().size() + rows.starts().size()));
  for (std::int64_t r = 0; r < rows.rows(); ++r) {
    const std::span<const std::int32_t> row = rows.row(r);
    const auto length = static_cast<std::uint32_t>(row.size());
    words.append(reinterpret_cast<const char*>(&length), sizeof length);
    words.append(reinterpret_cast<const char*>(row.data()), row.size_bytes());
  }
  return words;
}

IndexRows rows_of_words(std::string_view words) {
  IndexRows rows;
  std::vector<std::int32_t> row;
  for (std::uint64_t at = 0; at < words.size(); at += 4 + 4 * row.size()) {
    const std::string_view indices = bytes_at(words, at + 4, 4 * little_endian_at(words, at, 4));
    row.resize(indices.size() / 4);
    indices.copy(reinterpret_cast<char*>(row.data()), indices.size());
    rows.add_row(row);
  }
  return rows;
}

std::string pack_rows(const IndexRows& rows) {
  return deflate_to_zlib(words_of_rows(rows));
}

IndexRows unpack_rows(std::string_view packed) {
  return rows_of_words(inflate_up_to(packed, Wrapping::zlib, largest_array_bytes));
}

}  // namespace sparsesmith
