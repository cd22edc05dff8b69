#include "samples/sample_rows.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace sparsesmith {
namespace {

using Bounds = std::vector<std::int64_t>;

/// Where each row starts, and last where the final one ends.
Bounds row_bounds(const NpyArray& array, const SampleUse& use, Bounds offsets) {
  if (!offsets.empty() && use.layout != IndexLayout::singles) {
    require(offsets.front() == 0 && std::ranges::is_sorted(offsets) && offsets.back() <= array.size(),
            "its offsets must start at 0, never fall, and stay within the {} indices", array.size());
    if (offsets.back() < array.size()) offsets.push_back(array.size());
    return offsets;
  }
  std::int64_t length = array.shape().back();
  if (array.shape().size() == 1 && use.layout != IndexLayout::singles) {
    require(use.row_length && array.size() % *use.row_length == 0,
            "the array has 1 dimension, so nothing says where its rows end. Save it as [rows, max_active] or "
            "with 'offsets', or give a --max-active that divides its {} indices",
            array.size());
    length = *use.row_length;
  }
  const std::int64_t rows = array.size() / length;
  require(rows <= most_sample_rows, "the array has {} rows; the limit is {}", rows, most_sample_rows);
  Bounds bounds(static_cast<std::size_t>(rows) + 1);
  for (std::int64_t r = 0; r <= rows; ++r) bounds.data()[r] = r * length;
  return bounds;
}

/// An unsigned array holds a padding of -1 as its largest value, which may also be a row of the table. Gives
/// whether that value is padding, and throws if it could well be either.
bool is_padded_with(std::int64_t largest, const NpyArray& array, const Bounds& bounds, const SampleUse& use,
                    IndexSample& sample) {
  if (largest >= use.table_rows.value_or(largest_table_rows)) return true;
  std::int64_t count = 0, at_row_ends = 0;
  for (std::size_t r = 0; r + 1 < bounds.size(); ++r) {
    std::int64_t begin = bounds[r], end = bounds[r + 1];
    for (std::int64_t i = begin; i < end; ++i) count += array.at(i) == largest ? 1 : 0;
    if (end - begin == 1) continue;
    for (; begin < end && array.at(begin) == largest; ++begin) ++at_row_ends;
    for (; begin < end && array.at(end - 1) == largest; --end) ++at_row_ends;
  }
  constexpr const char* remedy = "save the array as int32, with -1 for any padding";
  require(
      count < 2 || at_row_ends < count,
      "it is ambiguous: {} stands only at the ends of rows, like a padding of -1 cast to an unsigned type, "
      "but could also be a row of the table; {}",
      largest, remedy);
  if (count > 0)
    sample.remarks.push_back(text("{} is read as a row of the table. If it is padding, {}", largest, remedy));
  return false;
}

}  // namespace

IndexRows interleaved(const IndexRows& white, const IndexRows& black) {
  IndexRows both;
  for (std::int64_t r = 0; r < white.rows(); ++r) {
    both.add_row(white.row(r));
    both.add_row(black.row(r));
  }
  return both;
}

IndexSample rows_of_array(const NpyArray& array, const SampleUse& use, std::vector<std::int64_t> offsets) {
  const std::vector<std::int64_t>& shape = array.shape();
  require(!shape.empty(), "the array is one number, not a batch of indices");
  require(array.size() > 0, "the array is empty");
  IndexSample sample{.has_offsets = !offsets.empty()};
  const Bounds bounds = row_bounds(array, use, std::move(offsets));
  std::int64_t padding = array.cast_of_minus_one();
  if (padding > 0 && !is_padded_with(padding, array, bounds, use, sample)) padding = -1;

  std::int64_t ignored = 0;
  std::vector<std::int32_t> row;
  for (std::size_t r = 0; r + 1 < bounds.size(); ++r) {
    bool has_ended = false;
    for (std::int64_t i = bounds[r]; i < bounds[r + 1]; ++i) {
      const std::int64_t index = array.at(i);
      if (index < 0 || index == padding) {
        has_ended = use.layout == IndexLayout::padded;
      } else if (has_ended) {
        ++ignored;
      } else {
        require(index < largest_table_rows, "index {} in row {} is out of range for any table", index, r);
        row.push_back(static_cast<std::int32_t>(index));
      }
      if (use.layout != IndexLayout::singles) continue;
      sample.rows.add_row(row);
      row.clear();
    }
    if (use.layout != IndexLayout::singles) sample.rows.add_row(row);
    row.clear();
    sample.max_active =
        use.layout == IndexLayout::singles ? 1 : std::max(sample.max_active, bounds[r + 1] - bounds[r]);
  }
  require(sample.max_active <= largest_row_length, "a row has {} indices; the limit is {}", sample.max_active,
          largest_row_length);
  if (ignored > 0) {
    sample.remarks.push_back(
        text("{} indices follow a negative one, which ends its row in an NNUE layer, so they are ignored",
             ignored));
  }
  // numpy.stack([white, black]) puts the view first.
  if (const std::int64_t half = sample.rows.rows() / 2;
      use.layout == IndexLayout::padded && shape.size() == 3 && shape[0] == 2 && shape[1] != 2) {
    sample.rows = interleaved(sample.rows.cut(0, half), sample.rows.cut(half, half));
  }
  return sample;
}

}  // namespace sparsesmith
