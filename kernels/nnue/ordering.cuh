// The last two steps of a deterministic sort. Atomics leave each segment in any order; these put it in the
// batch's.
#pragma once

#include "kernels/nnue/grouping.cuh"

namespace sparsesmith {

/// The grid calls `visit(position, begin, end)` for each entry, with the bounds of the cold or hot ones.
template <class P, class Visit>
SPARSESMITH_DEVICE void for_each_position(const ArgsOf<P>& args, Visit visit) {
  const Grouping<P> grouping{args};
  const unsigned cold = grouping.cold_entries(), hot = grouping.hot_entries(), back = grouping.back();
  for (unsigned i = blockIdx.x * P::threads + threadIdx.x; i < hot + cold; i += gridDim.x * P::threads)
    visit(i < hot ? back - hot + i : i - hot, i < hot ? back - hot : 0, i < hot ? back : cold);
}

/// How many of the `room` keys on one side of `key` continue its segment.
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
/// length, but a warp's lanes mostly read the same addresses, and only the pieces of a hot row's segment need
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

/// Turns the ranked numbers into the entries that they stand for.
template <class P, class Prologue>
SPARSESMITH_DEVICE void expand_entries(const ArgsOf<P>& args) {
  const Grouping<P> grouping{args};
  const Entries entries(args);
  for_each_position<P>(args, [&](unsigned position, unsigned, unsigned) {
    const unsigned key = entries.keys[position], number = entries.rows[position];
    if (key == no_row) return;
    if (number == 0) {
      entries.rows[position] = no_row;
      return;
    }
    const unsigned slots = args.slots;
    Entry entry{static_cast<int>((number - 1) / slots), static_cast<int>((number - 1) % slots), key, 1};
    if constexpr (P::has_values) entry.value = value_row<P>(args, entry.row)[entry.slot];
    if (key < P::inputs) return grouping.template put_cold<Prologue>(position, entry);
    if constexpr (P::hot > 0) {
      const unsigned hot_id = (key - P::inputs) % P::hot;
      entry.feature = HotRows(args).rows[hot_id];
      grouping.put_hot(position, entry, hot_id);
    }
  });
}

}  // namespace sparsesmith
