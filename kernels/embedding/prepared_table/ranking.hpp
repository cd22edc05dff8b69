// Ordering a table's rows by how often they are looked up.
#pragma once

#include <cstdint>
#include <vector>

namespace sparsesmith {

/// For each table row, how many of `indices` name it. Those that name none are left out.
template <class Indices>
std::vector<unsigned> count_lookups(const Indices& indices, std::int64_t inputs) {
  std::vector<unsigned> counts(static_cast<std::size_t>(inputs));
  for (const std::int64_t index : indices) {
    if (index >= 0 && index < inputs) ++counts[static_cast<std::size_t>(index)];
  }
  return counts;
}

/// The rows with any lookup, the hottest first.
std::vector<unsigned> hottest_rows(const std::vector<unsigned>& counts);

/// Each row's rank. From `hot_rows` on, ranks start again at `cold_place`.
std::vector<unsigned> places_by_frequency(const std::vector<unsigned>& counts, std::int64_t hot_rows);

}  // namespace sparsesmith
