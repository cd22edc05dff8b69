// A block keeps one slice of the batch's hottest table rows in shared memory. A group of P::lanes lanes sums
// one index row over that slice: its hot entries from shared memory, and its cold ones through L2.
//
// L1 keeps what was read last, which on skewed indices is often a row that will not come again. Pinning the
// hot rows more than halves the traffic from L2.
#pragma once

#include "kernels/nnue/indices/hot_rows.cuh"
#include "kernels/nnue/tables/table.cuh"

namespace sparsesmith {

/// One index row's entries: the numbers of the hot ones, filled up to a multiple of 4 with hot row P::hot,
/// which is zeros, and the features of the cold ones.
struct RowLists {
  int row, pitch;

  SPARSESMITH_DEVICE RowLists(const LayerArgs& args, int of_row)
      : row(of_row), pitch((args.slots + 7) & ~7) {}

  template <class T>
  SPARSESMITH_DEVICE T* list(const Scratch& region) const {
    return elements<T>(region) + static_cast<long long>(row) * pitch;
  }
};

/// An index row and the lengths of its lists. The gather takes rows in the order of these records.
struct alignas(8) Listed {
  int row;
  unsigned lengths;

  SPARSESMITH_DEVICE unsigned hot() const { return lengths & 0xffffU; }
  SPARSESMITH_DEVICE unsigned cold() const { return lengths >> 16; }
};

SPARSESMITH_DEVICE Listed* listed_rows(const LayerArgs& args) {
  return elements<Listed>(args.list_lengths);
}

/// A warp makes one row's lists.
template <class P, class Epilogue>
SPARSESMITH_DEVICE Listed split_row(const ArgsOf<P>& args, int row) {
  const RowLists lists(args, row);
  const unsigned lane = threadIdx.x % 32, lower_lanes = (1U << lane) - 1;
  const auto put_hot = [&](unsigned at, unsigned hot_id, float value) {
    lists.list<unsigned short>(args.hot_list)[at] = static_cast<unsigned short>(hot_id);
    if constexpr (P::has_values) lists.list<float>(args.hot_values)[at] = value;
  };
  typename Epilogue::RowExtra extra(args, lists.row);
  RowCursor<P, 32> cursor;
  cursor.start(args, lists.row);
  unsigned hot = 0, cold = 0;
  while (cursor.advance(args)) {
    const unsigned hot_id = cursor.holds_entry() ? HotRows(args).id_of(cursor.feature) : not_hot;
    extra.add(args, cursor);
    const unsigned hot_lanes = __ballot_sync(whole_warp, hot_id != not_hot);
    const unsigned hot_before = __popc(hot_lanes & lower_lanes);
    if (hot_id != not_hot) {
      put_hot(hot + hot_before, hot_id, cursor.value);
    } else if (cursor.holds_entry()) {
      lists.list<unsigned>(args.entry_keys)[cold + lane - hot_before] = cursor.feature;
      if constexpr (P::has_values)
        lists.list<float>(args.entry_values)[cold + lane - hot_before] = cursor.value;
    }
    hot += __popc(hot_lanes);
    cold += cursor.count - __popc(hot_lanes);
  }
  if (lane < (4 - hot % 4) % 4) put_hot(hot + lane, P::hot, 0);
  extra.template finish<32>(args, lists.row);
  return {row, cold << 16 | hot};
}

/// A block lists its rows by length, since the groups of a warp wait for the longest of theirs. Two views
/// must stay side by side, and are about equally long anyway.
template <class P, class Epilogue>
SPARSESMITH_DEVICE void split_rows(const ArgsOf<P>& args) {
  constexpr int warps = P::threads / 32;
  const int first = static_cast<int>(blockIdx.x) * warps, warp = static_cast<int>(threadIdx.x / 32);
  const int count = smaller(warps, args.rows - first), lane = static_cast<int>(threadIdx.x % 32);
  const Listed listed = warp < count ? split_row<P, Epilogue>(args, first + warp) : Listed{};
  int place = warp;
  if constexpr (P::views == 1) {
    auto* keys = static_cast<int*>(shared_memory());
    const int key = static_cast<int>(listed.hot() + listed.cold()) * warps + warp;
    if (lane == 0) keys[warp] = key;
    __syncthreads();
    place = __popc(__ballot_sync(whole_warp, lane < count && keys[lane] < key));
  }
  if (lane == 0 && warp < count) listed_rows(args)[first + place] = listed;
}

/// A group holds a stretch of a list, long enough for most rows, and hands it round.
template <class P, class Item>
struct HeldList {
  static constexpr bool is_hot = sizeof(Item) == 2;
  static constexpr int per_word = 4 / sizeof(Item);
  static constexpr int count =
      smaller(4, power_of_two_from(groups_of(smaller(P::most_slots / per_word, 32), P::lanes)));
  static constexpr unsigned each = count * per_word, stretch = P::lanes * each;
  Words<4 * count> words{};
  Floats<each> values{};

  SPARSESMITH_DEVICE void read(const ArgsOf<P>& args, int row, unsigned first, unsigned length) {
    const unsigned at = first + threadIdx.x % P::lanes * each;
    if (at >= (is_hot ? (length + 3) / 4 * 4 : length)) return;
    const RowLists lists(args, row);
    words = load_words<4 * count>(lists.list<Item>(is_hot ? args.hot_list : args.entry_keys) + at);
    if constexpr (P::has_values)
      values = load<each>(lists.list<float>(is_hot ? args.hot_values : args.entry_values) + at);
  }

  /// Counted from item `first`, a multiple of `each`.
  SPARSESMITH_DEVICE unsigned word(unsigned first, int i) const {
    return __shfl_sync(whole_warp, words.at[i % count], static_cast<int>(first / each) + i / count, P::lanes);
  }

  SPARSESMITH_DEVICE float value(unsigned first, int i) const {
    if constexpr (!P::has_values) return 1;
    return __shfl_sync(whole_warp, values.at[i % each], static_cast<int>(first / each + i / each), P::lanes);
  }
};

template <class P>
class PinnedSlice {
 public:
  using Sum = RowSum<P, P::vector>;
  static constexpr int row_bytes = P::lanes * Sum::bytes;

  SPARSESMITH_DEVICE PinnedSlice(const ArgsOf<P>& args, int column, bool active)
      : args_(args),
        table_(kept_in_register(Table<P>::column(args, active ? column : 0))),
        first_hot_row_(threadIdx.x % P::lanes * Sum::bytes),
        active_(active) {}

  /// The whole block calls it; a barrier must follow.
  SPARSESMITH_DEVICE void pin() const {
    constexpr unsigned groups = P::threads / P::lanes, together = 7;
#pragma unroll 1
    for (unsigned first = threadIdx.x / P::lanes; first <= P::hot; first += together * groups) {
      unsigned features[together];
      Words<Sum::bytes> rows[together] = {};
#pragma unroll
      for (unsigned i = 0; i < together; ++i) {
        features[i] = P::inputs;
        if (active_ && first + i * groups < P::hot)
          features[i] = load_words<4>(HotRows(args_).rows + first + i * groups).at[0];
      }
#pragma unroll
      for (unsigned i = 0; i < together; ++i) {
        if (features[i] < P::inputs)
          rows[i] = load_words<Sum::bytes>(table_ + Table<P>::offset(args_, features[i]));
      }
#pragma unroll
      for (unsigned i = 0; i < together; ++i) {
        if (first + i * groups <= P::hot) write_words<Sum::bytes>(pinned(first + i * groups), rows[i]);
      }
    }
  }

  /// Each `list` holds its first stretch.
  SPARSESMITH_DEVICE void add_cold(Sum& sum, HeldList<P, unsigned> list, int row, unsigned length) const {
    const unsigned wanted = active_ ? length : 0;
#pragma unroll 1
    for (unsigned done = 0; __any_sync(whole_warp, done < length); done += P::in_flight) {
      if (done % list.stretch == 0 && done > 0) list.read(args_, row, done, length);
      Words<Sum::bytes> terms[P::in_flight] = {};
#pragma unroll
      for (int u = 0; u < P::in_flight; ++u) {
        const char* from = table_ + Table<P>::offset(args_, list.word(done, u));
        if (done + u < wanted) terms[u] = load_words<Sum::bytes>(from);
      }
#pragma unroll
      for (int u = 0; u < P::in_flight; ++u) {
        const float value = list.value(done, u);
        sum.add(terms[u], done + u < wanted ? value : 0);
      }
    }
  }

  SPARSESMITH_DEVICE void add_hot(Sum& sum, HeldList<P, unsigned short> list, int row,
                                  unsigned length) const {
#pragma unroll 1
    for (unsigned done = 0; __any_sync(whole_warp, done < length); done += 8) {
      if (done % list.stretch == 0 && done > 0) list.read(args_, row, done, length);
      unsigned pairs[4];
      float values[8];
#pragma unroll
      for (int i = 0; i < 4; ++i) pairs[i] = list.word(done, i);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = list.value(done, i);
#pragma unroll
      for (int half = 0; half < 8; half += 4) {
        if (done + half >= length) break;
        Words<Sum::bytes> terms[4];
#pragma unroll
        for (int u = 0; u < 4; ++u)
          terms[u] =
              read_words<Sum::bytes>(pinned(kept_in_register(pairs[(half + u) / 2] >> u % 2 * 16 & 0xffffU)));
#pragma unroll
        for (int u = 0; u < 4; ++u) sum.add(terms[u], values[half + u]);
      }
    }
  }

 private:
  SPARSESMITH_DEVICE void* pinned(unsigned hot_id) const { return first_hot_row_ + hot_id * row_bytes; }

  const ArgsOf<P>& args_;
  const char* table_;
  SharedPlace first_hot_row_;
  bool active_;
};

/// `Epilogue` splits a group's lanes among its `sides`, ranges of `span` columns that it wants together.
template <class P, class Epilogue>
SPARSESMITH_DEVICE void pinned_gather(const ArgsOf<P>& args) {
  constexpr int V = P::vector, side_lanes = P::lanes / Epilogue::sides, warp_rows = 32 / P::lanes;
  const Place place =
      place_of_block<true>(groups_of(Epilogue::span, side_lanes * V), groups_of(args.rows, args.tile));
  const int lane = static_cast<int>(threadIdx.x % P::lanes);
  const int offset = (static_cast<int>(place.slice) * side_lanes + lane % side_lanes) * V;
  const int column = lane / side_lanes * Epilogue::span + offset;
  const bool active = Epilogue::span % (side_lanes * V) == 0 || offset < Epilogue::span;
  const int first = static_cast<int>(place.part) * args.tile, last = smaller(first + args.tile, args.rows);
  const auto listed_at = [&](int item) { return item < last ? listed_rows(args)[item] : Listed{-1, 0}; };
  if (blockIdx.x == 0 && threadIdx.x == 0) Epilogue::begin(args);

  // Rows differ in length, so each warp claims its next ones as it goes. It has the lists of the
  // next and the lengths of those after them on their way.
  auto* unclaimed =
      reinterpret_cast<int*>(static_cast<char*>(shared_memory()) + (P::hot + 1) * PinnedSlice<P>::row_bytes);
  if (threadIdx.x == 0) *unclaimed = first + 2 * (P::threads / P::lanes);
  Listed now = listed_at(first + static_cast<int>(threadIdx.x / P::lanes));
  Listed next = listed_at(first + static_cast<int>((P::threads + threadIdx.x) / P::lanes));
  const PinnedSlice<P> slice(args, column, active);
  slice.pin();
  HeldList<P, unsigned> cold;
  HeldList<P, unsigned short> hot;
  cold.read(args, now.row, 0, now.cold());
  hot.read(args, now.row, 0, now.hot());
  __syncthreads();

  while (__any_sync(whole_warp, now.row >= 0)) {
    typename PinnedSlice<P>::Sum sum;
    HeldList<P, unsigned> next_cold;
    next_cold.read(args, next.row, 0, next.cold());
    slice.add_hot(sum, hot, now.row, now.hot());
    hot.read(args, next.row, 0, next.hot());
    const int claimed =
        __shfl_sync(whole_warp, threadIdx.x % 32 == 0 ? atomicAdd(unclaimed, warp_rows) : 0, 0);
    const Listed later = listed_at(claimed + static_cast<int>(threadIdx.x % 32 / P::lanes));
    slice.add_cold(sum, cold, now.row, now.cold());
    Floats<V> total = sum.total(args);
    if (P::has_bias && active) add(total, Table<P>::template bias<V>(args, column));
    Epilogue::template finish<P::lanes>(args, now.row, column, active && now.row >= 0, total);
    now = next;
    next = later;
    cold = next_cold;
  }
}

}  // namespace sparsesmith
