#pragma once

#include <algorithm>
#include <bit>
#include <climits>
#include <cstdint>
#include <vector>

namespace sparsesmith {

struct CountedRow {
  unsigned row = 0, lookups = 0;
};

/// Numbers the distinct rows in the order of their first lookups, and counts each one's lookups. Its memory
/// follows the number of those rows, and not the table's size.
class RowTally {
 public:
  /// Gives the row's number.
  unsigned add(unsigned row, unsigned lookups = 1) {
    if (2 * rows_.size() >= slots_.size()) grow();
    unsigned& slot = slot_of(row);
    if (slot == vacant) {
      slot = static_cast<unsigned>(rows_.size());
      rows_.push_back({row, 0});
    }
    unsigned& total = rows_[slot].lookups;
    total += std::min(lookups, UINT_MAX - total);
    return slot;
  }

  std::vector<CountedRow> finish() && {
    slots_ = std::vector<unsigned>();
    return std::move(rows_);
  }

 private:
  static constexpr unsigned vacant = UINT_MAX;

  /// The slots are an open-addressed hash table of row numbers.
  unsigned& slot_of(unsigned row) {
    std::size_t at = row * 0x9e3779b97f4a7c15ULL >> (64 - std::countr_zero(slots_.size()));
    while (slots_[at] != vacant && rows_[slots_[at]].row != row) at = (at + 1) & (slots_.size() - 1);
    return slots_[at];
  }

  void grow() {
    slots_.assign(std::max<std::size_t>(1024, 2 * slots_.size()), vacant);
    for (unsigned number = 0; number < rows_.size(); ++number) slot_of(rows_[number].row) = number;
  }

  std::vector<unsigned> slots_;
  std::vector<CountedRow> rows_;
};

}  // namespace sparsesmith
