// The counting step of sort.cuh. A block counts a piece of the entries in a hash table first, so that even
// the hottest row costs it one global atomic. A row that finds both of its cells taken goes to the global
// counter alone. The atomics' results are the ranks.
//
// Where a row has at least P::fold entries in the piece, they are set aside in folds, which fold.cuh sums
// from L1. Each fold then counts as one entry.
#pragma once

#include "kernels/embedding/sort.cuh"

namespace sparsesmith {

/// `length` entries of one table row, from `begin` in their piece's list.
struct alignas(16) Fold {
  unsigned row, rank, begin, length;
};

template <class P>
struct FoldsOfPiece {
  static constexpr unsigned longest = 64, most = P::piece / entries_for_each_fold - 1;

  const Args& args;
  unsigned piece;

  SPARSESMITH_DEVICE unsigned* list() const {
    return scratch_of<unsigned>(args, region::fold_lists) + piece * P::piece;
  }
  /// Among all pieces' folds.
  SPARSESMITH_DEVICE unsigned number(unsigned fold) const { return piece * (most + 1) + fold; }
  SPARSESMITH_DEVICE Fold& at(unsigned fold) const {
    return scratch_of<Fold>(args, region::folds)[number(fold)];
  }
  SPARSESMITH_DEVICE unsigned& count() const { return at(most).length; }
};

/// Marks a position in the piece's list, as opposed to a rank.
constexpr unsigned listed = 1U << 31;

/// Adds a piece's `count` entries of `row` to its global counter, and gives the rank or position of the
/// first. `taken` has the piece's folds so far in its low half, and their entries in its high half.
template <class P>
SPARSESMITH_DEVICE unsigned count_globally(const Args& args, unsigned row, unsigned count, unsigned* taken) {
  unsigned* counter = RowSort<P>{args}.counters() + row;
  if constexpr (P::fold > 0) {
    using Folds = FoldsOfPiece<P>;
    if (count >= P::fold) {
      const Folds folds{args, blockIdx.x};
      const unsigned needed = (count + Folds::longest - 1) / Folds::longest;
      const unsigned before = atomicAdd(taken, count << 16 | needed), first = before & 0xffff,
                     begin = before >> 16;
      const bool fits = first + needed <= Folds::most;
      const unsigned rank = atomicAdd(counter, fits ? needed : count);
      for (unsigned i = 0; i < needed && first + i < Folds::most; ++i) {
        const unsigned skipped = i * Folds::longest;
        folds.at(first + i) = {row, rank + i, begin + skipped,
                               fits ? smaller(count - skipped, Folds::longest) : 0};
      }
      return fits ? listed | begin : rank;
    }
  }
  return atomicAdd(counter, count);
}

template <class P>
SPARSESMITH_DEVICE void count_rows(const Args& args) {
  constexpr unsigned cells = P::piece, each = cells / P::threads;
  auto* keys = static_cast<unsigned*>(shared_memory());
  unsigned *counts = keys + cells, *taken = counts + cells, *counters = RowSort<P>{args}.counters();
  const unsigned first = blockIdx.x * cells + threadIdx.x;
  if (blockIdx.x * cells >= static_cast<unsigned>(args.entries)) return clear_untouched<P, false>(args);
  const auto rows = trained_rows<P, each>(args, first, P::threads);
  unsigned cell[each], rank[each], base[each];
#pragma unroll
  for (unsigned i = 0; i < each; ++i) {
    keys[i * P::threads + threadIdx.x] = no_row;
    counts[i * P::threads + threadIdx.x] = 0;
  }
  if (threadIdx.x == 0) *taken = 0;
  __syncthreads();
  clear_untouched<P, false>(args);
#pragma unroll
  for (unsigned i = 0; i < each; ++i) {
    const unsigned row = rows.at[i];
    cell[i] = rank[i] = no_row;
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
  for (unsigned i = 0; i < each; ++i) {
    const unsigned at = i * P::threads + threadIdx.x;
    base[i] = 0;
    if (keys[at] != no_row) base[i] = count_globally<P>(args, keys[at], counts[at], taken);
  }
  if constexpr (P::share > 0) {
#pragma unroll
    for (unsigned i = 0; i < each; ++i) counts[i * P::threads + threadIdx.x] = base[i];
    __syncthreads();
#pragma unroll
    for (unsigned i = 0; i < each; ++i) {
      const unsigned entry = first + i * P::threads;
      if (cell[i] != no_row) rank[i] += counts[cell[i]];
      if (P::fold > 0 && cell[i] != no_row && rank[i] >= listed) {
        keys[rank[i] - listed] = entry;
        rank[i] = no_row;
      }
      if (entry < static_cast<unsigned>(args.entries))
        scratch_of<unsigned>(args, region::ranks)[entry] = rank[i];
    }
  }
  if constexpr (P::fold > 0) {
    const FoldsOfPiece<P> folds{args, blockIdx.x};
    __syncthreads();
    for (unsigned at = threadIdx.x; at < *taken >> 16; at += P::threads) folds.list()[at] = keys[at];
    if (threadIdx.x == 0) folds.count() = smaller(*taken & 0xffff, FoldsOfPiece<P>::most);
  }
}

}  // namespace sparsesmith
