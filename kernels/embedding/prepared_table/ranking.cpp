#include "kernels/embedding/prepared_table/ranking.hpp"

#include <algorithm>

#include "kernels/embedding/lookup/args.h"

namespace sparsesmith {

std::vector<unsigned> hottest_rows(const std::vector<unsigned>& counts) {
  std::vector<unsigned> rows;
  for (unsigned row = 0; row < counts.size(); ++row) {
    if (counts[row] > 0) rows.push_back(row);
  }
  std::ranges::stable_sort(rows, std::greater{}, [&](unsigned row) { return counts[row]; });
  return rows;
}

std::vector<unsigned> places_by_frequency(const std::vector<unsigned>& counts, std::int64_t hot_rows) {
  std::vector<unsigned> places(counts.size());
  unsigned rank = 0;
  const auto place = [&, hot = static_cast<unsigned>(hot_rows)](unsigned row) {
    places[row] = rank < hot ? rank : cold_place + (rank - hot);
    ++rank;
  };
  std::ranges::for_each(hottest_rows(counts), place);
  for (unsigned row = 0; row < counts.size(); ++row) {
    if (counts[row] == 0) place(row);
  }
  return places;
}

}  // namespace sparsesmith
