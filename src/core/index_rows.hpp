#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace sparsesmith {

/// Rows of valid indices, without their padding. The two views of a position are neighbouring rows.
class IndexRows {
 public:
  std::int64_t rows() const { return static_cast<std::int64_t>(starts_.size()) - 1; }
  std::span<const std::int32_t> entries() const { return entries_; }

  std::span<const std::int32_t> row(std::int64_t index) const {
    const auto at = static_cast<std::size_t>(index);
    return {entries_.data() + starts_[at], starts_[at + 1] - starts_[at]};
  }

  void add_row(std::span<const std::int32_t> indices) {
    entries_.insert(entries_.end(), indices.begin(), indices.end());
    starts_.push_back(entries_.size());
  }

  /// `count` rows from `first` on, starting over at the end. There must be a row, unless `count` is 0.
  IndexRows cut(std::int64_t first, std::int64_t count) const {
    IndexRows part;
    for (std::int64_t i = 0; i < count; ++i) part.add_row(row((first + i) % rows()));
    return part;
  }

  bool operator==(const IndexRows&) const = default;

 private:
  std::vector<std::size_t> starts_{0};
  std::vector<std::int32_t> entries_;
};

}  // namespace sparsesmith
