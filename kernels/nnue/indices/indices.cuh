// Reading index rows. The first negative index ends a row; so does one past the table, which is reported.
#pragma once

#include "kernels/common/index.cuh"
#include "kernels/nnue/layer/args.h"

namespace sparsesmith {

template <class P>
SPARSESMITH_DEVICE const Index<P>* index_row(const ArgsOf<P>& args, int row) {
  const bool second = P::views == 2 && (row & 1) != 0;
  const Index<P>* first_row =
      second ? elements<Index<P>>(args.second_indices) : elements<Index<P>>(args.indices);
  return first_row + static_cast<long long>(P::views == 2 ? row >> 1 : row) * args.slots;
}

template <class P>
SPARSESMITH_DEVICE const float* value_row(const ArgsOf<P>& args, int row) {
  return P::has_values ? elements<float>(args.values) + static_cast<long long>(row) * args.slots : nullptr;
}

/// A group of `Lanes` lanes steps through one row, an entry a lane, loading a step ahead. The groups of a
/// warp step together until the last has finished; a group whose row is past the batch has no entries.
template <class P, int Lanes>
class RowCursor {
 public:
  int count = 0;         ///< The group's first `count` lanes hold an entry.
  unsigned feature = 0;  ///< The feature means nothing in the other lanes.
  float value = 0;       ///< The value is 0 in the other lanes.

  SPARSESMITH_DEVICE void start(const ArgsOf<P>& args, int row) {
    open_ = row < args.rows;
    indices_ = index_row<P>(args, open_ ? row : 0);
    values_ = value_row<P>(args, open_ ? row : 0);
    slot_ = static_cast<int>(threadIdx.x % Lanes);
    prefetch(args);
  }

  SPARSESMITH_DEVICE bool advance(const ArgsOf<P>& args) {
    if (!__any_sync(whole_warp, open_)) return false;
    const int lane = static_cast<int>(threadIdx.x % Lanes);
    const unsigned enders = __ballot_sync(whole_warp, !is_table_row<P>(next_)) >> (threadIdx.x % 32 - lane);
    count = enders == 0 ? Lanes : smaller(__ffs(static_cast<int>(enders)) - 1, Lanes);
    if (lane == count && next_ >= 0) report(args, row_fault, next_, P::inputs);
    feature = static_cast<unsigned>(next_);
    value = lane < count ? next_value_ : 0.0F;
    slot_ += Lanes;
    open_ = P::most_slots > Lanes && count == Lanes && slot_ - lane < args.slots;
    prefetch(args);
    return true;
  }

  SPARSESMITH_DEVICE bool holds_entry() const { return static_cast<int>(threadIdx.x % Lanes) < count; }

 private:
  SPARSESMITH_DEVICE void prefetch(const ArgsOf<P>& args) {
    next_ = -1;
    if (open_ && slot_ < args.slots) {
      next_ = load_once(indices_ + slot_);
      if constexpr (P::has_values) next_value_ = load<1, false>(values_ + slot_).at[0];
    }
  }

  const Index<P>* indices_ = nullptr;
  const float* values_ = nullptr;
  Index<P> next_ = -1;
  float next_value_ = 1;
  int slot_ = 0;
  bool open_ = false;
};

struct Entry {
  int row, slot;
  unsigned feature;
  float value;
  unsigned earlier;  ///< The number of entries that the warp has visited before this one.
};

/// The block calls `visit(entry)` once for each entry of the rows [first, first + count),
/// where both are multiples of `Together`. A warp reads that many rows at once, to hide their latency.
template <class P, int Together, class Visit>
SPARSESMITH_DEVICE void for_each_entry(const ArgsOf<P>& args, int first, int count, Visit visit) {
  const int last = smaller(first + count, args.rows), lane = static_cast<int>(threadIdx.x % 32);
  Index<P> bad = -1;
  unsigned visited = 0;
  for (int row = first + static_cast<int>(threadIdx.x / 32) * Together; row < last;
       row += P::threads / 32 * Together) {
    // With two views `row` is even, so each row lies at a constant distance from one of these.
    const Index<P>* views[2] = {index_row<P>(args, row) + lane,
                                index_row<P>(args, row + P::views - 1) + lane};
    const float* values = value_row<P>(args, row);
    unsigned open = (1U << smaller(Together, last - row)) - 1;
    for (int slot = lane; open != 0; slot += 32) {
      Index<P> features[Together];
      float scales[Together];
#pragma unroll
      for (int i = 0; i < Together; ++i) {
        features[i] = -1;
        scales[i] = 1;
        if ((open >> i & 1) == 0 || slot >= args.slots) continue;
        features[i] = load_once(views[i % P::views] + (slot - lane) + i / P::views * args.slots);
        if constexpr (P::has_values) scales[i] = load<1, false>(values + slot + i * args.slots).at[0];
      }
#pragma unroll
      for (int i = 0; i < Together; ++i) {
        const unsigned enders = __ballot_sync(whole_warp, !is_table_row<P>(features[i]));
        const unsigned enders_through_me = enders << (31 - lane);
        if (enders_through_me == 0)
          visit(Entry{row + i, slot, static_cast<unsigned>(features[i]), scales[i], visited + lane});
        visited += __popc(~enders & (enders - 1));
        if (enders_through_me == 1U << 31 && features[i] >= 0) bad = features[i];
        if (enders != 0) open &= ~(1U << i);
      }
      if (P::most_slots <= 32 || slot - lane + 32 >= args.slots) break;
    }
  }
  if (bad >= 0) report(args, row_fault, bad, P::inputs);
}

}  // namespace sparsesmith
