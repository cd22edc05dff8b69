// An embedding's indices are one flat list of entries, which offsets or a fixed length cut into bags.
// Whatever the indices and offsets hold, nothing here gives a row or a range out of bounds.
#pragma once

#include "kernels/common/index.cuh"
#include "kernels/common/segments.cuh"
#include "kernels/embedding/lookup/args.h"

namespace sparsesmith {

enum : int { no_pooling, sum_pooling, mean_pooling };

template <class P>
SPARSESMITH_DEVICE char* matrix_row(const Tensor& matrix, unsigned row) {
  return matrix.row(row);
}

/// A matrix in scratch memory is contiguous, and P::width wide.
template <class P>
SPARSESMITH_DEVICE char* matrix_row(const Scratch& matrix, unsigned row) {
  return elements<char>(matrix) + 1ULL * row * (P::width * element::bytes(P::dtype));
}

template <class P>
SPARSESMITH_DEVICE long long end_of_last_bag(const ArgsOf<P>& args) {
  const auto* last = elements<Index<P>>(args.last_offset);
  return P::has_offsets && last != nullptr ? *last : args.entries;
}

/// Gives the number of entries in bags. Any later entry is padding.
template <class P>
SPARSESMITH_DEVICE unsigned entries_in_bags(const ArgsOf<P>& args) {
  return static_cast<unsigned>(
      larger<long long>(0, smaller<long long>(end_of_last_bag<P>(args), args.entries)));
}

struct Bag {
  unsigned begin, end;

  SPARSESMITH_DEVICE bool is_long() const { return end - begin > longest_short_bag; }
};

/// Gives a bag's range of entries. If its offsets are bad, it reports them and the range is empty.
template <class P>
SPARSESMITH_DEVICE Bag bag_at(const ArgsOf<P>& args, unsigned row) {
  if constexpr (P::has_offsets) {
    const auto* offsets = elements<Index<P>>(args.offsets) + row;
    const long long begin = offsets[0],
                    end = row + 1 < static_cast<unsigned>(args.rows) ? offsets[1] : end_of_last_bag<P>(args);
    const bool begins_well = begin >= 0 && begin <= (row == 0 ? 0 : args.entries);
    if (begins_well && end >= begin && end <= args.entries)
      return {static_cast<unsigned>(begin), static_cast<unsigned>(end)};
    report(args, offset_fault, begins_well ? end : begin, args.entries);
    return {0, 0};
  } else {
    const unsigned length = static_cast<unsigned>(args.entries) / static_cast<unsigned>(args.rows);
    return {row * length, row * length + length};
  }
}

template <class P>
SPARSESMITH_DEVICE unsigned bag_of(const ArgsOf<P>& args, unsigned entry) {
  if constexpr (P::pooling == no_pooling) {
    return entry;
  } else if constexpr (P::has_offsets) {
    unsigned bag = 0;
    for (unsigned left = args.rows; left > 1; left -= left / 2) {
      if (elements<Index<P>>(args.offsets)[bag + left / 2] <= static_cast<Index<P>>(entry)) bag += left / 2;
    }
    return bag;
  } else {
    return entry / (static_cast<unsigned>(args.entries) / static_cast<unsigned>(args.rows));
  }
}

/// The table rows of `Count` entries that lie `step` apart, loaded together. An entry has `no_row` from `end`
/// on, and for `skipped`, for a negative index outside bags, and for a bad index, which is reported.
template <class P, int Count>
SPARSESMITH_DEVICE Pack<unsigned, Count> rows_of_entries(const ArgsOf<P>& args, unsigned first, unsigned step,
                                                         unsigned end, int skipped) {
  Index<P> indices[Count];
#pragma unroll
  for (unsigned i = 0; i < Count; ++i) {
    indices[i] = 0;
    if (first + i * step < end) indices[i] = load_once(elements<Index<P>>(args.indices) + (first + i * step));
  }
  Pack<unsigned, Count> rows;
#pragma unroll
  for (unsigned i = 0; i < Count; ++i) {
    const bool is_row = is_table_row<P>(indices[i]);
    if (!is_row && (indices[i] >= 0 || P::pooling != no_pooling || args.negative_is_bad != 0))
      report(args, row_fault, indices[i], P::inputs);
    rows.at[i] = is_row && first + i * step < end && indices[i] != skipped ? static_cast<unsigned>(indices[i])
                                                                           : no_row;
  }
  return rows;
}

/// Gives the table rows of entries as `rows_of_entries` does, with `no_row` for those that get no gradient.
template <class P, int Count>
SPARSESMITH_DEVICE Pack<unsigned, Count> trained_rows(const ArgsOf<P>& args, unsigned first, unsigned step) {
  return rows_of_entries<P, Count>(args, first, step, entries_in_bags<P>(args), args.padding_index);
}

/// The whole warp calls it. It gives the entries of this lane's bag that are not padding, and counts a long
/// bag's with all lanes.
template <class P>
SPARSESMITH_DEVICE unsigned unpadded_length(const ArgsOf<P>& args, Bag bag) {
  if (args.padding_index < 0) return bag.end - bag.begin;
  const auto count = [&](unsigned first, unsigned end, unsigned step) {
    unsigned found = 0;
#pragma unroll 16
    for (unsigned entry = first; entry < end; entry += step)
      found += elements<Index<P>>(args.indices)[entry] != args.padding_index;
    return found;
  };
  unsigned length = bag.is_long() ? 0 : count(bag.begin, bag.end, 1);
  for (unsigned owners = __ballot_sync(whole_warp, bag.is_long()); owners != 0; owners &= owners - 1) {
    const int owner = __ffs(static_cast<int>(owners)) - 1;
    const unsigned begin = __shfl_sync(whole_warp, bag.begin, owner);
    const unsigned end = __shfl_sync(whole_warp, bag.end, owner);
    const unsigned whole = sum_across_lanes<1, 32>(count(begin + threadIdx.x % 32, end, 32));
    if (static_cast<int>(threadIdx.x % 32) == owner) length = whole;
  }
  return length;
}

/// The grid checks the offsets for a backward pass, and works out each mean's factor.
template <class P>
SPARSESMITH_DEVICE void survey_bags(const ArgsOf<P>& args) {
  if constexpr (P::has_offsets || P::pooling == mean_pooling) {
    const auto rows = static_cast<unsigned>(args.rows);
    for (unsigned row = blockIdx.x * P::threads + threadIdx.x; row / 32 * 32 < rows;
         row += gridDim.x * P::threads) {
      const Bag bag = row < rows ? bag_at<P>(args, row) : Bag{0, 0};
      if constexpr (P::pooling == mean_pooling) {
        const unsigned count = unpadded_length<P>(args, bag);
        if (row < rows) elements<float>(args.bag_scales)[row] = 1.0F / static_cast<float>(larger(count, 1U));
      }
    }
  }
}

/// What an entry's share of its bag's gradient is multiplied by, after `survey_bags`.
template <class P>
SPARSESMITH_DEVICE float scale_of_entry(const ArgsOf<P>& args, unsigned entry, unsigned bag) {
  if constexpr (P::pooling == mean_pooling) return elements<float>(args.bag_scales)[bag];
  return P::has_values ? elements<float>(args.values)[entry] : 1;
}

/// A lane's part of a grid in which each group of P::lanes lanes covers one slice: P::chunks vectors a lane.
template <class P>
struct SliceOfLane {
  static constexpr int columns = P::lanes * P::chunks * P::vector, slices = groups_of(P::width, columns);
  static constexpr int bytes = P::vector * element::bytes(P::dtype);

  unsigned group;  ///< The group's number among the groups that cover the same slice.
  int first_column;

  SPARSESMITH_DEVICE SliceOfLane() {
    const Place place = place_of_block<P::slice_major>(slices, gridDim.x / slices);
    group = place.part * (P::threads / P::lanes) + threadIdx.x / P::lanes;
    first_column = static_cast<int>(place.slice * columns + threadIdx.x % P::lanes * P::vector);
  }

  SPARSESMITH_DEVICE int column(int chunk) const { return first_column + chunk * P::lanes * P::vector; }
  SPARSESMITH_DEVICE int offset(int chunk) const { return column(chunk) * element::bytes(P::dtype); }
  SPARSESMITH_DEVICE bool has(int chunk) const { return P::width % columns == 0 || column(chunk) < P::width; }
};

}  // namespace sparsesmith
