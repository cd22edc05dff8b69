#pragma once

#include <vector>

#include "core/device.hpp"
#include "serving/row_source.hpp"
#include "serving/row_tally.hpp"

namespace sparsesmith {

/// The rows that one batch needs besides the hot ones, on the device.
struct StagedRows {
  Buffer rows;
  Buffer places;  ///< Each distinct row's place among the hot rows, or from `cold_place` on among `rows`.
  std::vector<std::uint8_t> tiers;  ///< The `RowCache::Tier` that each distinct row came from.
};

/// The rows of a file that are kept on the device and in pinned memory. None of its memory follows the file's
/// size. `stage` and `keep_hottest` share one transfer buffer, so only one of them may run at a time.
class RowCache {
 public:
  enum Tier : std::uint8_t { hot, warm, on_disk };

  /// The bytes of the directory's entry for a kept row.
  static constexpr std::int64_t entry_bytes = 8;

  struct Sizes {
    std::int64_t table_rows = 0, row_bytes = 0, hot_rows = 0, warm_rows = 0, transfer_rows = 0;
  };

  /// The cache starts empty.
  RowCache(Device& device, std::unique_ptr<RowSource> source, const Sizes& sizes);

  const Sizes& sizes() const { return sizes_; }
  void* hot_rows() const { return hot_.get(); }
  std::int64_t rows_in(Tier tier) const;

  /// Keeps the rows that have the most lookups. On a tie a row stays where it is, and the table's first rows
  /// fill any room that is left. If the source fails, the rows that it was to give stay on disk.
  void keep_hottest(std::vector<CountedRow> counted);

  StagedRows stage(const std::vector<CountedRow>& distinct) const;

 private:
  struct Entry {
    unsigned row = 0, place = 0;  ///< A warm row's place starts at `cold_place`.
  };

  static Tier tier_of(const Entry& entry);
  char* warm_row(unsigned place) const;
  std::vector<CountedRow> ranked(std::vector<CountedRow> counted) const;
  std::vector<Entry> make_room(Tier tier, std::span<CountedRow> wanted);
  void load_hot(std::span<const Entry> arrivals);
  void load_warm(std::span<const Entry> arrivals);

  Device& device_;
  std::unique_ptr<RowSource> source_;
  Sizes sizes_;
  Buffer hot_, warm_, transfer_;
  std::vector<Entry> directory_;  ///< It is in the order of the rows.
};

}  // namespace sparsesmith
