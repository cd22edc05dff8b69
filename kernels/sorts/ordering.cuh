// Makes batch_sort.cuh deterministic. Its atomics leave each segment's entries in any order, and
// `rank_entries` puts their numbers in rising order. The source's last kernel turns the numbers back into
// entries.
#pragma once

#include "kernels/sorts/batch_sort.cuh"

namespace sparsesmith {

/// The grid calls `visit(position, begin, end)` for each entry, with the bounds of the cold or hot ones.
template <class P, class Visit>
SPARSESMITH_DEVICE void for_each_position(const ArgsOf<P>& args, Visit visit) {
  const BatchSort<P> sort{args};
  const unsigned cold = sort.cold_entries(), hot = sort.hot_entries(), back = sort.back();
  for (unsigned i = blockIdx.x * P::threads + threadIdx.x; i < hot + cold; i += gridDim.x * P::threads)
    visit(i < hot ? back - hot + i : i - hot, i < hot ? back - hot : 0, i < hot ? back : cold);
}

/// Gives how many keys on one side of `key`, and at most `room`, belong to its segment.
template <int Direction>
SPARSESMITH_DEVICE unsigned segment_beside(const unsigned* key, unsigned room) {
  const auto same = [&](unsigned distance) {
    return distance <= room && key[1LL * Direction * distance] == *key;
  };
  unsigned known = 0, step = 1;
  for (; same(known + step); step *= 2) known += step;
  for (step /= 2; step > 0; step /= 2) known += same(known + step) ? step : 0;
  return known;
}

/// An entry's place in its segment is the count of lower numbers there. That is quadratic in the segment's
/// length, but a warp's lanes mostly read the same addresses, and only the pieces of a hot key's segment need
/// ranking.
template <class P>
SPARSESMITH_DEVICE void rank_entries(const ArgsOf<P>& args) {
  const Entries entries(args);
  const auto* numbers = reinterpret_cast<const unsigned*>(entries.values);
  for_each_position<P>(args, [&](unsigned position, unsigned begin, unsigned end) {
    if (entries.keys[position] == no_row) return;
    const unsigned first = position - segment_beside<-1>(entries.keys + position, position - begin);
    const unsigned last = position + segment_beside<1>(entries.keys + position, end - position - 1);
    const unsigned number = numbers[position];
    unsigned place = first, other = first;
    for (; other % 4 != 0 && other <= last; ++other) place += numbers[other] < number;
#pragma unroll 4
    for (; other + 3 <= last; other += 4) {
      const Words<16> four = load_words<16>(numbers + other);
#pragma unroll
      for (const unsigned lower : four.at) place += lower < number;
    }
    for (; other <= last; ++other) place += numbers[other] < number;
    entries.rows[place] = number;
  });
}

}  // namespace sparsesmith
