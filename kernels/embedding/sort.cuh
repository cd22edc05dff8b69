// A counting sort of the entries by table row, with one round of atomics, few of them global.
//
// The sorted entries are then cut into shares of P::share. A segment that lies within one share is summed by
// one group and stored. A segment that a cut splits is added up atomically: in its own row of P::to or, where
// that is not float32, in a row of scratch memory that is numbered after the share in which it begins.
//
// With P::compact, the distinct rows are numbered in rising order, and those numbers are the rows of P::to.
#pragma once

#include "kernels/embedding/entries.cuh"

namespace sparsesmith {

/// Marks the start of a split segment, and the keys of its entries.
constexpr unsigned split_segment = 1U << 31;

template <class P>
struct RowSort {
  static constexpr bool sums_apart = P::share > 0 && P::dtype != element::float32;
  static constexpr unsigned counter_vectors = groups_of(P::inputs, 4);

  const ArgsOf<P>& args;

  SPARSESMITH_DEVICE unsigned* header() const { return elements<unsigned>(args.counters); }
  SPARSESMITH_DEVICE unsigned& distinct_rows() const { return header()[0]; }
  SPARSESMITH_DEVICE unsigned& sorted_entries() const { return header()[1]; }
  /// For each table row: first its entries, and then where they start, or `no_row` if it has none.
  SPARSESMITH_DEVICE unsigned* counters() const { return header() + sort_header_words; }
  /// The entries and the distinct rows of each block's span of the table.
  SPARSESMITH_DEVICE unsigned* span_totals() const { return counters() + 4ULL * counter_vectors; }
  SPARSESMITH_DEVICE unsigned shares() const { return groups_of(args.entries, larger(1, P::share)); }
  SPARSESMITH_DEVICE float* split_sums(unsigned share) const {
    return elements<float>(args.split_sums) + 1ULL * share * P::width;
  }

  /// Calls `visit(first_row, counts)` with four counts in each thread, until the block's span is through.
  template <class Visit>
  SPARSESMITH_DEVICE void for_each_count(Visit visit) const {
#pragma unroll 1
    for (unsigned round = 0; round < P::rounds; ++round) {
      const unsigned vector = (blockIdx.x * P::rounds + round) * P::threads + threadIdx.x;
      Pack<unsigned, 4> counts{};
      if (vector < counter_vectors) counts = read_words<16>(counters() + 4ULL * vector);
      visit(4 * vector, counts);
    }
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
  for (unsigned i = thread; i < sort_header_words / 4 + RowSort<P>::counter_vectors; i += threads)
    write_words<16>(sort.header() + 4ULL * i, {});
  for (unsigned i = thread; RowSort<P>::sums_apart && i < sort.shares(); i += threads)
    elements<unsigned>(args.split_owners)[i] = no_row;
  survey_bags<P>(args);
}

/// A block counts its entries in a hash table first, so that even the hottest row costs it one global atomic.
/// A row that finds both of its cells taken goes to the global counter alone. The atomics' results are the
/// ranks.
template <class P>
SPARSESMITH_DEVICE void count_rows(const ArgsOf<P>& args) {
  constexpr unsigned cells = P::threads * P::each;
  auto* keys = static_cast<unsigned*>(shared_memory());
  unsigned *counts = keys + cells, *counters = RowSort<P>{args}.counters();
  const unsigned first = blockIdx.x * cells + threadIdx.x;
  if (blockIdx.x * cells >= static_cast<unsigned>(args.entries)) return;
  const auto rows = trained_rows<P, P::each>(args, first, P::threads);
  unsigned cell[P::each], rank[P::each], base[P::each];
#pragma unroll
  for (unsigned i = 0; i < P::each; ++i) {
    keys[i * P::threads + threadIdx.x] = no_row;
    counts[i * P::threads + threadIdx.x] = 0;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < P::each; ++i) {
    const unsigned row = rows.at[i];
    if (row == no_row) continue;
    const auto claim = [&](unsigned at) {
      const unsigned holder = atomicCAS(keys + at, no_row, row);
      return holder == no_row || holder == row;
    };
    const unsigned hash = row * 0x9e3779b1U, home = (hash >> 18) % cells, spare = (hash >> 5) % cells;
    cell[i] = claim(home) ? home : claim(spare) ? spare : no_row;
    if (cell[i] == no_row) {
      rank[i] = atomicAdd(counters + row, 1U);
    } else {
      rank[i] = atomicAdd(counts + cell[i], 1U);
    }
  }
  __syncthreads();
#pragma unroll
  for (unsigned i = 0; i < P::each; ++i) {
    const unsigned at = i * P::threads + threadIdx.x;
    base[i] = 0;
    if (keys[at] != no_row) base[i] = atomicAdd(counters + keys[at], counts[at]);
  }
  if constexpr (P::share > 0) {
#pragma unroll
    for (unsigned i = 0; i < P::each; ++i) counts[i * P::threads + threadIdx.x] = base[i];
    __syncthreads();
#pragma unroll
    for (unsigned i = 0; i < P::each; ++i) {
      if (rows.at[i] == no_row) continue;
      elements<unsigned>(args.ranks)[first + i * P::threads] =
          rank[i] + (cell[i] == no_row ? 0 : counts[cell[i]]);
    }
  }
}

struct RowTotals {
  unsigned entries = 0, rows = 0;

  SPARSESMITH_DEVICE void add(const Pack<unsigned, 4>& counts) {
#pragma unroll
    for (const unsigned count : counts.at) {
      entries += count;
      rows += count != 0;
    }
  }

  /// `shared` is 64 words.
  template <int Threads>
  SPARSESMITH_DEVICE RowTotals over_block(unsigned* shared) const {
    return {scan_block<Threads>(entries, shared).total, scan_block<Threads>(rows, shared + 32).total};
  }

  /// `totals` has the two numbers of each block of the grid.
  template <int Threads>
  static SPARSESMITH_DEVICE RowTotals of_earlier_blocks(const unsigned* totals, unsigned* shared) {
    RowTotals mine;
    for (unsigned block = threadIdx.x; block < blockIdx.x; block += Threads) {
      mine.entries += totals[2 * block];
      mine.rows += totals[2 * block + 1];
    }
    return mine.over_block<Threads>(shared);
  }
};

template <class P>
SPARSESMITH_DEVICE void total_spans(const ArgsOf<P>& args) {
  const RowSort<P> sort{args};
  RowTotals mine;
  sort.for_each_count([&](unsigned, const Pack<unsigned, 4>& counts) { mine.add(counts); });
  const RowTotals all = mine.over_block<P::threads>(static_cast<unsigned*>(shared_memory()));
  if (threadIdx.x == 0) write_words<8>(sort.span_totals() + 2 * blockIdx.x, {{all.entries, all.rows}});
}

/// The warp zeroes where its lanes' split segments will be added up.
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

/// Turns counts into starts. Unless the rows must be in order, a block takes its range with one atomic.
template <class P>
SPARSESMITH_DEVICE void allot_rows(const ArgsOf<P>& args) {
  const RowSort<P> sort{args};
  auto* shared = static_cast<unsigned*>(shared_memory());
  RowTotals before;
  if constexpr (P::compact) before = RowTotals::of_earlier_blocks<P::threads>(sort.span_totals(), shared);
  sort.for_each_count([&](unsigned first_row, const Pack<unsigned, 4>& counts) {
    RowTotals mine;
    mine.add(counts);
    __syncthreads();
    const Scan entries = scan_block<P::threads>(mine.entries, shared);
    Scan rows{};
    if constexpr (P::compact) {
      rows = scan_block<P::threads>(mine.rows, shared + 32);
    } else {
      if (threadIdx.x == 0) shared[32] = atomicAdd(&sort.sorted_entries(), entries.total);
      __syncthreads();
      before.entries = shared[32];
    }
    unsigned start = before.entries + entries.before, place = before.rows + rows.before;
    before = {before.entries + entries.total, before.rows + rows.total};
    Pack<unsigned, 4> starts, places;
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      const unsigned count = counts.at[i];
      bool is_split = false;
      if constexpr (P::share > 0) {
        is_split = count > 0 && start / P::share != (start + count - 1) / P::share;
        clear_split_segments<P>(args, is_split, start, P::compact ? place : first_row + i);
      }
      starts.at[i] = count == 0 ? no_row : start | (is_split ? split_segment : 0);
      places.at[i] = count == 0 ? no_row : place;
      if (count == 0) continue;
      if constexpr (P::lists_rows) elements<unsigned>(args.distinct_rows)[place] = first_row + i;
      if constexpr (P::sparse) elements<long long>(args.grad_rows)[place] = first_row + i;
      start += count;
      ++place;
    }
    if (first_row >= P::inputs) return;
    write_words<16>(sort.counters() + first_row, starts);
    if constexpr (P::compact) write_words<16>(elements<unsigned>(args.distinct_places) + first_row, places);
  });
  if (!P::compact || blockIdx.x + 1 < gridDim.x || threadIdx.x > 0) return;
  sort.sorted_entries() = before.entries;
  sort.distinct_rows() = before.rows;
  if constexpr (P::sparse) *elements<long long>(args.grad_row_count) = before.rows;
}

/// A key and its bag lie side by side, since the time of placing goes to its scattered stores.
template <class P>
SPARSESMITH_DEVICE void place_entry(const ArgsOf<P>& args, unsigned position, unsigned key, unsigned entry) {
  const unsigned bag = bag_of<P>(args, entry);
  write_words<8>(Entries(args).keys + 2ULL * position, {{key, bag}});
  if constexpr (P::has_values) Entries(args).values[position] = scale_of_entry<P>(args, entry, bag);
}

template <class P>
SPARSESMITH_DEVICE void place_rows(const ArgsOf<P>& args) {
  const unsigned first = blockIdx.x * (P::threads * P::each) + threadIdx.x;
  const auto rows = trained_rows<P, P::each>(args, first, P::threads);
  unsigned starts[P::each], ranks[P::each], targets[P::each];
#pragma unroll
  for (unsigned i = 0; i < P::each; ++i) {
    starts[i] = ranks[i] = 0;
    targets[i] = rows.at[i];
    if (rows.at[i] == no_row) continue;
    starts[i] = load_words<4>(RowSort<P>{args}.counters() + rows.at[i]).at[0];
    ranks[i] = load_once(elements<unsigned>(args.ranks) + (first + i * P::threads));
    if constexpr (P::compact)
      targets[i] = load_words<4>(elements<unsigned>(args.distinct_places) + rows.at[i]).at[0];
  }
#pragma unroll
  for (unsigned i = 0; i < P::each; ++i) {
    if (rows.at[i] == no_row) continue;
    const unsigned split = starts[i] & split_segment, start = starts[i] - split;
    const unsigned key = split | (RowSort<P>::sums_apart && split != 0 ? start / P::share : targets[i]);
    place_entry<P>(args, start + ranks[i], key, first + i * P::threads);
  }
  clear_untouched<P>(args);
}

}  // namespace sparsesmith
