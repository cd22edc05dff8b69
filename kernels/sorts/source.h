// The interface of the sorts in this folder, which docs/kernels.md compares. A sort makes the entries of each
// key neighbours, and such a run is a segment. It knows no operation: it is device functions over a Source,
// which an operation's kernel supplies, and through which the sort reads and stores the entries. A Source
// has:
//
//   for_each(visit)              The block calls visit(key, entry) for each of its own entries. Or else:
//   keys_at<Count>(first, step)  This gives the keys of entries by their numbers, and all ones for no entry.
//   open(key, start, count)      The sort says where a segment will lie, before it places any of its entries.
//   place(position, key, entry)  This stores an entry at its sorted position.
//
// A sort's header names anything more that it asks. The radix sorts move the entries once for each digit, so
// their source is an array of SortPair, which an earlier kernel writes and a later one reads.
#pragma once

#include "kernels/common/table_args.h"

namespace sparsesmith {

struct alignas(8) SortPair {
  unsigned key, payload;
};

/// The arguments of an operation that sorts pairs. The pairs go to and fro between `entry_keys` and
/// `sorted_pairs`.
struct PairArgs : TableArgs {
  Scratch sorted_pairs, digit_counts;
};

/// The words of `counters` that precede the keys' own in hashed_sort.cuh. The first is the number of distinct
/// keys.
constexpr int sort_header_words = 32;

}  // namespace sparsesmith
