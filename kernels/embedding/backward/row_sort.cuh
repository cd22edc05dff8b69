// Sorts an embedding's entries by table row, with sorts/hashed_sort.cuh.
//
// The sorted entries are then cut into shares of P::share. A segment that lies within one share is summed by
// one group and stored. A segment that a cut splits is added up atomically: in its own row of P::to or, where
// that is not float32, in a row of scratch memory that is numbered after the share in which it begins.
//
// With P::compact, the distinct rows are numbered in rising order, and those numbers are the rows of P::to.
#pragma once

#include "kernels/embedding/lookup/entries.cuh"
#include "kernels/sorts/hashed_sort.cuh"

namespace sparsesmith {

/// Marks the start of a split segment, and the keys of its entries.
constexpr unsigned split_segment = 1U << 31;

template <class P>
struct RowSort : HashedSort<P> {
  static constexpr bool sums_apart = P::share > 0 && P::dtype != element::float32;

  using HashedSort<P>::args;

  SPARSESMITH_DEVICE explicit RowSort(const ArgsOf<P>& given) : HashedSort<P>{given} {}

  SPARSESMITH_DEVICE unsigned shares() const { return groups_of(args.entries, larger(1, P::share)); }
  SPARSESMITH_DEVICE float* split_sums(unsigned share) const {
    return elements<float>(args.split_sums) + 1ULL * share * P::width;
  }
};

/// `Lanes` lanes zero one row of `Bytes` bytes.
template <class P, int Bytes, int Lanes>
SPARSESMITH_DEVICE void zero_row(void* row) {
  constexpr int count = P::alignment / element::bytes(P::dtype);
#pragma unroll 4
  for (int at = static_cast<int>(threadIdx.x % Lanes) * P::alignment; at < Bytes; at += Lanes * P::alignment)
    store_streaming<P::dtype>(static_cast<char*>(row) + at, Floats<count>{});
}

/// The grid's warps zero those of the rows [P::clear_from, P::clear_to) that no entry names. The stores wait
/// for nothing, so they keep device memory busy while the rest of the kernel waits on L2.
template <class P>
SPARSESMITH_DEVICE void clear_untouched(const ArgsOf<P>& args) {
  if constexpr (P::clear_from < P::clear_to) {
    constexpr int bytes = P::width * element::bytes(P::dtype);
    constexpr int lanes = smaller(32, power_of_two_from(bytes / P::alignment));
    const unsigned lane = threadIdx.x % 32, warps = gridDim.x * (P::threads / 32);
    const unsigned each = (P::clear_to - P::clear_from - 1) / warps + 1;
    const unsigned long long begin =
        P::clear_from + 1ULL * each * (blockIdx.x * (P::threads / 32) + threadIdx.x / 32);
    const auto end = static_cast<unsigned>(smaller<unsigned long long>(begin + each, P::clear_to));
    for (auto first = static_cast<unsigned>(smaller<unsigned long long>(begin, end)); first < end;
         first += 32) {
      const unsigned untouched = __ballot_sync(
          whole_warp, first + lane < end && RowSort<P>{args}.counters()[first + lane] == no_row);
      for (unsigned i = lane / lanes; i < smaller(32U, end - first); i += 32 / lanes) {
        if ((untouched >> i & 1) != 0) zero_row<P, bytes, lanes>(matrix_row<P>(args.*P::to, first + i));
      }
    }
  }
}

template <class P>
SPARSESMITH_DEVICE void reset_sort(const ArgsOf<P>& args) {
  const RowSort<P> sort{args};
  const unsigned thread = blockIdx.x * P::threads + threadIdx.x, threads = gridDim.x * P::threads;
  sort.reset();
  for (unsigned i = thread; RowSort<P>::sums_apart && i < sort.shares(); i += threads)
    elements<unsigned>(args.split_owners)[i] = no_row;
  survey_bags<P>(args);
}

/// The warp zeroes the rows in which its lanes' split segments will be added up.
template <class P>
SPARSESMITH_DEVICE void clear_split_segments(const ArgsOf<P>& args, bool is_split, unsigned start,
                                             unsigned target) {
  const unsigned mine = RowSort<P>::sums_apart ? start / P::share : target;
  if (RowSort<P>::sums_apart && is_split) elements<unsigned>(args.split_owners)[mine] = target;
  for (unsigned left = __ballot_sync(whole_warp, is_split); left != 0; left &= left - 1) {
    const unsigned row = __shfl_sync(whole_warp, mine, __ffs(static_cast<int>(left)) - 1);
    zero_row<P, P::width * 4, 32>(RowSort<P>::sums_apart
                                      ? static_cast<void*>(RowSort<P>{args}.split_sums(row))
                                      : matrix_row<P>(args.*P::to, row));
  }
}

/// A key and its bag lie side by side, since the time of placing goes to its scattered stores.
template <class P>
SPARSESMITH_DEVICE void place_entry(const ArgsOf<P>& args, unsigned position, unsigned key, unsigned entry) {
  const unsigned bag = bag_of<P>(args, entry);
  write_words<8>(Entries(args).keys + 2ULL * position, {{key, bag}});
  if constexpr (P::has_values) Entries(args).values[position] = scale_of_entry<P>(args, entry, bag);
}

/// The sort's source: the entries that get a gradient.
template <class P>
struct TrainedEntries {
  const ArgsOf<P>& args;

  template <int Count>
  SPARSESMITH_DEVICE Pack<unsigned, Count> keys_at(unsigned first, unsigned step) const {
    return trained_rows<P, Count>(args, first, step);
  }

  SPARSESMITH_DEVICE unsigned open(unsigned row, unsigned start, unsigned count, unsigned place) const {
    bool is_split = false;
    if constexpr (P::share > 0) {
      is_split = count > 0 && start / P::share != (start + count - 1) / P::share;
      clear_split_segments<P>(args, is_split, start, P::compact ? place : row);
    }
    if (P::lists_rows && count > 0) elements<unsigned>(args.distinct_rows)[place] = row;
    if (P::sparse && count > 0) elements<long long>(args.grad_rows)[place] = row;
    return is_split ? split_segment : 0;
  }

  SPARSESMITH_DEVICE void place(unsigned flagged, unsigned rank, unsigned target, unsigned entry) const {
    const unsigned split = flagged & split_segment, start = flagged - split;
    place_entry<P>(args, start + rank,
                   split | (RowSort<P>::sums_apart && split != 0 ? start / P::share : target), entry);
  }
};

template <class P>
SPARSESMITH_DEVICE void count_rows(const ArgsOf<P>& args) {
  count_hashed<P>(args, TrainedEntries<P>{args});
}

template <class P>
SPARSESMITH_DEVICE void allot_rows(const ArgsOf<P>& args) {
  allot_hashed<P>(args, TrainedEntries<P>{args});
  if (P::sparse && blockIdx.x + 1 == gridDim.x && threadIdx.x == 0)
    *elements<long long>(args.grad_row_count) = RowSort<P>{args}.distinct_keys();
}

template <class P>
SPARSESMITH_DEVICE void place_rows(const ArgsOf<P>& args) {
  place_hashed<P>(args, TrainedEntries<P>{args});
  clear_untouched<P>(args);
}

}  // namespace sparsesmith
