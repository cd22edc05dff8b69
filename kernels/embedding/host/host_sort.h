#pragma once

#include "kernels/embedding/host/host_rows.h"
#include "kernels/sorts/host_radix_sort.h"

namespace sparsesmith {

/// The entries grouped by table row, in their own order, in scratch memory. A place numbers the distinct rows
/// in rising order.
struct HostSort {
  /// The bag of an entry, and the factor of its share of that bag's gradient.
  struct Origin {
    unsigned bag;
    float factor;
  };

  const HostRows& rows;
  const LookupArgs& args;
  unsigned* place_count = elements<unsigned>(args.counters);
  unsigned* starts = place_count + 1;  ///< Where each place's segment starts, and where the last ends.
  SortPair* pairs = elements<SortPair>(args.sorted_pairs);
  Origin* origins = elements<Origin>(args.entry_keys);  ///< They are in the order of the entries.

  std::int64_t places() const { return *place_count; }
  unsigned row_at(std::int64_t place) const { return pairs[starts[place]].key; }
  const Origin& origin_at(unsigned position) const { return origins[pairs[position].payload]; }

  /// Bags that overlap come with a reported fault, and are left out so that the entries fit.
  template <class Visit>
  void for_each_bag(Visit visit) const {
    for (std::int64_t row = 0, reached = 0; row < args.rows; ++row) {
      const auto [first, end] = rows.bag(args, row);
      if (first < reached) continue;
      reached = end;
      visit(row);
    }
  }

  void fill(bool lists_rows) const {
    unsigned count = 0, distinct = 0;
    for_each_bag([&](std::int64_t bag) {
      rows.for_each_entry(args, bag, [&](std::int64_t entry, std::int64_t row, float) {
        pairs[count++] = {static_cast<unsigned>(row), static_cast<unsigned>(entry)};
      });
    });
    sort_on_host({pairs, count}, elements<SortPair>(args.entry_keys), rows.inputs);
    for (unsigned position = 0; position < count; ++position) {
      if (position > 0 && pairs[position].key == pairs[position - 1].key) continue;
      if (lists_rows) elements<std::int64_t>(args.grad_rows)[distinct] = pairs[position].key;
      starts[distinct++] = position;
    }
    starts[distinct] = count;
    *place_count = distinct;
    if (lists_rows) *elements<std::int64_t>(args.grad_row_count) = distinct;
    for_each_bag([&](std::int64_t bag) {
      const float factor =
          rows.mean ? rows.for_each_entry(args, bag, [](std::int64_t, std::int64_t, float) {}) : 1;
      rows.for_each_entry(args, bag, [&](std::int64_t entry, std::int64_t, float value) {
        origins[entry] = {static_cast<unsigned>(bag), factor * value};
      });
    });
  }

  /// Adds the output gradients of one place's entries.
  void gather_gradient(std::int64_t place, float* sums, std::int64_t columns) const {
    for (unsigned at = starts[place]; at < starts[place + 1]; ++at)
      rows.add(sums, args.grad_out.row(origin_at(at).bag), columns, origin_at(at).factor);
  }

  /// Writes the gradients of the distinct rows [first, last). `sum(place, sums)` works each one out.
  template <class Sum>
  void write_gradient(std::int64_t first, std::int64_t last, Sum sum) const {
    std::vector<float> sums(static_cast<std::size_t>(rows.width));
    for (std::int64_t place = first; place < last; ++place) {
      sum(place, sums.data());
      rows.flush(sums, args.grad_weight.row(rows.sparse ? static_cast<unsigned>(place) : row_at(place)));
    }
  }

  /// Zeroes the dense gradient of each table row in [first, last) that no entry names.
  void clear_untouched(std::int64_t first, std::int64_t last) const {
    const unsigned *end = starts + places(),
                   *next = std::partition_point(static_cast<const unsigned*>(starts), end,
                                                [&](unsigned start) { return pairs[start].key < first; });
    for (std::int64_t row = first; row < last; ++row) {
      if (next < end && pairs[*next].key == row) {
        ++next;
      } else {
        std::fill_n(args.grad_weight.row(static_cast<unsigned>(row)), rows.width * element::bytes(rows.dtype),
                    0);
      }
    }
  }
};

}  // namespace sparsesmith
