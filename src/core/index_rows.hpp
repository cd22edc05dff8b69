#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace sparsesmith {

inline constexpr std::int64_t largest_table_rows = (std::int64_t{1} << 31) - 2;
inline constexpr std::int64_t largest_row_length = std::int64_t{1} << 20;

/// Rows of valid indices, without their padding. The rows of one item of the batch are neighbours.
class IndexRows {
 public:
  std::int64_t rows() const { return static_cast<std::int64_t>(starts_.size()) - 1; }
  std::span<const std::int32_t> entries() const { return entries_; }

  /// Where each row starts among the entries, and where the last ends.
  std::span<const std::size_t> starts() const { return starts_; }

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

enum class IndexLayout {
  padded,   ///< Each row has the same number of slots, and its first negative index ends it.
  lists,    ///< Each row is a list of any length. In a file, a negative index is padding wherever it stands.
  singles,  ///< Each index is a row of its own, and a negative one is an empty row.
};

/// The indices that a problem takes, and the table that they name.
struct IndexShape {
  IndexLayout layout;
  std::int64_t table_rows, table_width;
  std::int64_t row_length;                ///< The most indices in a row.
  bool length_is_mean = false;            ///< Whether `row_length` bounds only the mean over a batch.
  std::int64_t most_entries = INT64_MAX;  ///< The limit on the indices of one launch.
  /// If the table is several, end to end, these are their rows. A generated row names each equally often.
  std::vector<std::int64_t> parts = {};
};

/// What is known, before a sample file is read, of the indices that it must hold.
struct SampleUse {
  IndexLayout layout = IndexLayout::padded;
  std::optional<std::int64_t> row_length;        ///< This cuts an array of one dimension into rows.
  std::optional<std::int64_t> table_rows;        ///< This overrides the number that the file gives.
  std::optional<std::int64_t> usual_table_rows;  ///< This stands where neither is given.
};

/// What a sample file says about the problem that it is for.
struct SampleShape {
  std::optional<std::int64_t> table_rows;
  std::int64_t longest_row, mean_row;
  bool has_offsets;
};

}  // namespace sparsesmith
