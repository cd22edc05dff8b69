// The embedding operations' further tensors and scratch regions, in positions that only the transformers use.
#pragma once

#include "kernels/common/slots.h"

namespace sparsesmith {

namespace slot {
constexpr int offsets = second_indices;
constexpr int last_offset = us;  ///< Null where the last bag runs to the end of the indices.
constexpr int grad_values = them;
constexpr int grad_rows = psqt_indices;     ///< The table rows of a sparse gradient,
constexpr int grad_row_count = white_psqt;  ///< and how many they are.
constexpr int known_count = black_psqt;     ///< In host memory: the distinct rows, from forward to backward.
constexpr int dense_weight = weight + 1;
constexpr int grad_dense_weight = grad_weight + 1;
constexpr int cold_rows = weight + 2;   ///< A tiered table's rows in host memory.
constexpr int row_places = weight + 3;  ///< Where each row of a reordered or tiered table lies.
constexpr int recent =
    virtual_weight;  ///< Where a tiered table notes the rows looked up. Its pitch is its size.
constexpr int tallies = virtual_weight + 1;  ///< Its lookups and its hits, in 64 bits each.
}  // namespace slot

namespace region {
constexpr int ranks = hot_rows;  ///< Each entry's position among those of its table row.
constexpr int places = slots;    ///< Each table row's position among the distinct ones.
constexpr int split_owners = tile_starts;
constexpr int split_sums = hot_sums;
constexpr int bag_scales = piece_starts;
// embedding-linear has neither values nor means.
constexpr int distinct_rows = values;
constexpr int table_side = staged;         ///< Rows as wide as the table,
constexpr int output_side = piece_starts;  ///< and as wide as the linear layer's output.
constexpr int product_workspace = marks;
}  // namespace region

/// The words of region::counters that precede the table rows' own. The first is the number of distinct rows.
constexpr int sort_header_words = 32;

/// Marks a place in a tiered table's host memory.
constexpr unsigned cold_place = 1U << 31;

}  // namespace sparsesmith
