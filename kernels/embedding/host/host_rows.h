// The CPU's loops over entries and rows. They keep to the same rules as entries.cuh and source.cuh.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/elements.h"
#include "kernels/common/host_fault.h"
#include "kernels/embedding/prepared_table/args.h"

namespace sparsesmith {

struct HostRows {
  std::int64_t inputs, width;
  int dtype;
  bool wide_indices, pools, mean, has_offsets, has_values, sparse;
  bool is_laid_out = false;  ///< Whether the table is the plan's own copy, in `saved`.
  std::int64_t plane_columns = 0;
  bool reordered = false, tiered = false;

  std::int64_t integer(const Tensor& array, std::int64_t at) const {
    return wide_indices ? elements<std::int64_t>(array)[at] : elements<std::int32_t>(array)[at];
  }

  /// Gives a bag's range of entries, which is empty if its offsets are bad.
  std::pair<std::int64_t, std::int64_t> bag(const LookupArgs& args, std::int64_t row) const {
    if (!has_offsets) return {row * (args.entries / args.rows), (row + 1) * (args.entries / args.rows)};
    const std::int64_t begin = integer(args.offsets, row);
    const std::int64_t end = row + 1 < args.rows                ? integer(args.offsets, row + 1)
                             : args.last_offset.data != nullptr ? integer(args.last_offset, 0)
                                                                : args.entries;
    const bool begins_well = begin >= 0 && begin <= (row == 0 ? 0 : args.entries);
    if (begins_well && end >= begin && end <= args.entries) return {begin, end};
    report_on_host(args, offset_fault, begins_well ? end : begin, args.entries);
    return {0, 0};
  }

  /// Gives an entry's table row, or -1 if it has none or its row is `skipped`.
  std::int64_t row_of(const LookupArgs& args, std::int64_t entry, std::int64_t skipped) const {
    const std::int64_t index = integer(args.indices, entry);
    if (index >= 0 && index < inputs) return index == skipped ? -1 : index;
    if (index >= 0 || pools || args.negative_is_bad != 0) report_on_host(args, row_fault, index, inputs);
    return -1;
  }

  /// Calls `visit(entry, table_row, value)` for each entry of a bag that counts. Gives the factor of its sum.
  template <class Visit>
  float for_each_entry(const LookupArgs& args, std::int64_t row, Visit visit) const {
    const auto [begin, end] = bag(args, row);
    int count = 0;
    for (std::int64_t entry = begin; entry < end; ++entry) {
      const std::int64_t table_row = row_of(args, entry, args.padding_index);
      if (table_row < 0) continue;
      visit(entry, table_row, has_values ? elements<float>(args.values)[entry] : 1.0F);
      ++count;
    }
    return mean ? 1.0F / static_cast<float>(std::max(count, 1)) : 1.0F;
  }

  /// These are valid only for a reordered or tiered table.
  static const PreparedTableArgs& served(const LookupArgs& args) {
    return static_cast<const PreparedTableArgs&>(args);
  }

  unsigned place_of(const LookupArgs& args, std::int64_t row) const {
    if (!reordered && !tiered) return static_cast<unsigned>(row);
    const auto* places = elements<unsigned>(served(args).row_places);
    return places == nullptr ? static_cast<unsigned>(row) | cold_place : places[row];
  }

  /// Calls `visit(elements, first_column, count)` for each part of a table row that lies in one piece.
  template <class Visit>
  void for_each_piece(const LookupArgs& args, std::int64_t row, Visit visit) const {
    const unsigned place = place_of(args, row);
    const Tensor& table = is_laid_out ? args.saved : args.weight;
    if (!tiered && plane_columns == 0) return visit(table.row(place), 0, width);
    const std::int64_t columns = tiered ? width : plane_columns, pitch = columns * element::bytes(dtype);
    char* start =
        elements<char>(place >= cold_place ? served(args).cold_rows : table) + (place & ~cold_place) * pitch;
    for (std::int64_t first = 0; first < width; first += columns)
      visit(start + first / columns * inputs * pitch, first, std::min(columns, width - first));
  }

  void add(float* sums, const void* terms, std::int64_t count, float factor) const {
    if (dtype == element::float32) {
      for (std::int64_t c = 0; c < count; ++c) sums[c] += factor * static_cast<const float*>(terms)[c];
    } else {
      for (std::int64_t c = 0; c < count; ++c) sums[c] += factor * element::read(dtype, terms, c);
    }
  }

  float dot(const float* floats, const void* terms) const {
    float sum = 0;
    if (dtype == element::float32) {
#pragma omp simd reduction(+ : sum)
      for (std::int64_t c = 0; c < width; ++c) sum += floats[c] * static_cast<const float*>(terms)[c];
    } else {
      for (std::int64_t c = 0; c < width; ++c) sum += floats[c] * element::read(dtype, terms, c);
    }
    return sum;
  }

  /// Writes `sums` times `factor` and leaves zeros in their place.
  void flush(std::vector<float>& sums, void* to, float factor = 1) const {
    for (std::size_t c = 0; c < sums.size(); ++c)
      element::write(dtype, to, static_cast<long long>(c), factor * std::exchange(sums[c], 0.0F));
  }

  void look_up(const LookupArgs& args, std::int64_t first, std::int64_t last) const {
    const std::int64_t bytes = element::bytes(dtype);
    std::vector<float> sums(static_cast<std::size_t>(pools ? width : 0));
    for (std::int64_t row = first; row < last; ++row) {
      char* out = args.out.row(static_cast<unsigned>(row));
      if (pools) {
        const float factor =
            for_each_entry(args, row, [&](std::int64_t, std::int64_t table_row, float value) {
              for_each_piece(args, table_row, [&](const char* from, std::int64_t column, std::int64_t count) {
                add(sums.data() + column, from, count, value);
              });
            });
        flush(sums, out, factor);
      } else if (const std::int64_t table_row = row_of(args, row, -1); table_row >= 0) {
        for_each_piece(args, table_row, [&](const char* from, std::int64_t column, std::int64_t count) {
          std::copy_n(from, count * bytes, out + column * bytes);
        });
      } else {
        std::fill_n(out, width * bytes, 0);
      }
    }
  }
};

}  // namespace sparsesmith
