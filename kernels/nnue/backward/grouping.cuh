// Groups an NNUE batch's entries by feature, with sorts/batch_sort.cuh.
//
// With P::whole_segments, a table row that no entry names gets an entry that adds nothing: writing every
// segment then writes the whole gradient, and nothing needs clearing. With P::lists_rows the same holds for a
// list of rows, which leaves out those that the caller's flags show to be zero already.
#pragma once

#include "kernels/nnue/backward/add_to_table.cuh"
#include "kernels/nnue/backward/gradients.cuh"
#include "kernels/nnue/backward/row_tasks.cuh"
#include "kernels/nnue/backward/squares.cuh"
#include "kernels/nnue/indices/hot_rows.cuh"
#include "kernels/sorts/ordering.cuh"

namespace sparsesmith {

template <class P>
struct Grouping : BatchSort<P> {
  static constexpr unsigned sums_pitch = groups_of(P::width, 32) * 128;

  using BatchSort<P>::args;

  SPARSESMITH_DEVICE explicit Grouping(const ArgsOf<P>& given) : BatchSort<P>{given} {}

  /// It is not 0 if some index row needs the prologue's general form.
  SPARSESMITH_DEVICE unsigned& irregular() const { return row_counters(args)[P::inputs + 2U]; }

  /// With P::sums_apart, hot rows are summed in scratch memory, and the bias after them.
  SPARSESMITH_DEVICE char* hot_sums(unsigned hot_id) const {
    return elements<char>(args.hot_sums) + 1ULL * hot_id * sums_pitch;
  }

  /// Reports bad inputs in these index rows, and notes an irregular row. Each thread checks one row at most.
  template <class Prologue>
  SPARSESMITH_DEVICE void check_rows(int first, int count) const {
    const int row = first + static_cast<int>(threadIdx.x);
    if (row >= smaller(first + count, args.rows)) return;
    Prologue::check(args, row);
    if (Prologue::tag(args, row) == irregular_row) irregular() = 1;
  }
};

/// The sort's source: the entries of the block's piece of the batch.
template <class P, class Prologue = void>
struct PieceEntries : Grouping<P> {
  static constexpr unsigned cold = not_hot;

  using Grouping<P>::Grouping;
  using Grouping<P>::args;

  SPARSESMITH_DEVICE int skipped_rows() const {
    return static_cast<int>(blockIdx.x % this->pieces()) * P::rows;
  }
  SPARSESMITH_DEVICE int first_row() const {
    return static_cast<int>(blockIdx.x / this->pieces()) * args.tile + skipped_rows();
  }
  SPARSESMITH_DEVICE int rows() const { return smaller(P::rows, args.tile - skipped_rows()); }

  template <class Visit>
  SPARSESMITH_DEVICE void for_each(Visit visit) const {
    for_each_entry<P, (P::hot > 0 ? 4 : 2)>(args, first_row(), rows(),
                                            [&](const Entry& entry) { visit(entry.feature, entry); });
  }

  SPARSESMITH_DEVICE unsigned hot_id(unsigned feature) const {
    return P::hot > 0 ? HotRows(args).id_of(feature) : cold;
  }
  SPARSESMITH_DEVICE unsigned number_of(const Entry& entry) const {
    return static_cast<unsigned>(entry.row) * args.slots + entry.slot + 1;
  }

  SPARSESMITH_DEVICE void open(unsigned feature, unsigned start, unsigned) const {
    const Entries entries(args, start);
    *entries.keys = feature;
    *entries.rows = no_row;
    if constexpr (P::has_values || P::deterministic) *entries.values = 0;
  }

  /// Only a row of the batch can be hot.
  SPARSESMITH_DEVICE void allotted(unsigned feature, bool is_cold, unsigned start, unsigned count,
                                   unsigned* shared) const {
    if constexpr (P::lists_rows) {
      bool is_stale = !args.accumulate;
      if constexpr (P::measures) {
        if (feature < P::inputs) {
          char& flag = elements<char>(args.touched_rows)[feature];
          is_stale = flag != 0;
          flag = !is_cold || count > 0 ? 1 : 0;
        }
      }
      RowTasks<P>{args}.rank({feature, start, count}, is_cold && (count > 0 || is_stale), shared);
    }
  }

  SPARSESMITH_DEVICE void place(unsigned position, unsigned feature, const Entry& entry) const {
    const Entries entries(args, position);
    if constexpr (!P::lists_rows) *entries.keys = feature;
    *entries.rows = entry.row | (Prologue::tag(args, entry.row) & swapped_row);
    if constexpr (P::has_values) *entries.values = entry.value;
  }

  SPARSESMITH_DEVICE unsigned hot_word(unsigned hot_id, const Entry& entry) const {
    // Only a deterministic sort places the entries of other tiles than the block's own.
    const int row = P::deterministic ? entry.row % args.tile : entry.row - (first_row() - skipped_rows());
    return static_cast<unsigned>(row) << P::hot_bits | (P::sums_apart ? hot_id : entry.feature);
  }

  SPARSESMITH_DEVICE void place_hot(unsigned position, unsigned hot_id, const Entry& entry) const {
    const Entries entries(args, position);
    *entries.keys = hot_word(hot_id, entry);
    if constexpr (P::has_values) *entries.values = entry.value;
  }
};

template <class P>
SPARSESMITH_DEVICE void reset_grouping(const ArgsOf<P>& args) {
  const unsigned i = blockIdx.x * P::threads + threadIdx.x;
  if (i < P::inputs + 3U) row_counters(args)[i] = 0;
  if (P::lists_rows && i < RowTasks<P>::classes) RowTasks<P>{args}.counts()[i] = 0;
  if (blockIdx.x != 0) return;
  clear_bias<P>(args);
  TableSquares<P>::clear(args);
}

/// A warp zeroes the memory in which one hot row's gradient will be summed.
template <class P>
SPARSESMITH_DEVICE void clear_hot_row(const ArgsOf<P>& args, unsigned hot_id) {
  const unsigned row = hot_id < P::hot ? HotRows(args).rows[hot_id] : P::inputs;
  if (P::sums_apart ? hot_id > P::hot || (hot_id < P::hot && row == P::inputs)
                    : row == P::inputs || args.accumulate)
    return;
  clear_row<P>(P::sums_apart ? Grouping<P>{args}.hot_sums(hot_id) : weight_gradient<P>(args, row, 0));
}

/// Blocks past the batch do the clearing: they wait on memory while the others wait on atomics.
template <class P, class Prologue>
SPARSESMITH_DEVICE void count_entries(const ArgsOf<P>& args) {
  const PieceEntries<P, Prologue> source(args);
  const unsigned counting = groups_of(args.rows, args.tile) * source.pieces();
  if (blockIdx.x >= counting) {
    if constexpr (P::hot > 0)
      clear_hot_row<P>(args, (blockIdx.x - counting) * (P::threads / 32) + threadIdx.x / 32);
    if constexpr (P::hot == 0 && !P::whole_segments) clear_piece<P>(args, blockIdx.x - counting);
    return;
  }
  source.template check_rows<Prologue>(source.first_row(), source.rows());
  count_piece<P>(args, source);
}

template <class P>
SPARSESMITH_DEVICE void allot_segments(const ArgsOf<P>& args) {
  allot_batch<P>(args, PieceEntries<P>(args));
}

/// Blocks past the batch list the rows.
template <class P, class Prologue>
SPARSESMITH_DEVICE void place_entries(const ArgsOf<P>& args) {
  const PieceEntries<P, Prologue> source(args);
  if constexpr (P::lists_rows) {
    const unsigned placing = groups_of(args.rows, args.tile) * source.pieces();
    if (blockIdx.x >= placing)
      return RowTasks<P>{args}.list((blockIdx.x - placing) * P::threads + threadIdx.x);
  }
  if constexpr (P::staged > 0) {
    place_piece_in_runs<P>(args, source);
  } else {
    place_piece<P>(args, source);
  }
}

/// The last kernel of a deterministic sort turns the ranked numbers into the entries that they stand for.
template <class P, class Prologue>
SPARSESMITH_DEVICE void expand_entries(const ArgsOf<P>& args) {
  const PieceEntries<P, Prologue> source(args);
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
    if (key < P::inputs) return source.place(position, key, entry);
    if constexpr (P::hot > 0) {
      const unsigned hot_id = (key - P::inputs) % P::hot;
      entry.feature = HotRows(args).rows[hot_id];
      source.place_hot(position, hot_id, entry);
    }
  });
}

}  // namespace sparsesmith
