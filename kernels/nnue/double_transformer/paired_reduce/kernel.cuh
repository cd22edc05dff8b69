// The cold rows of a transformer. A group of P::lanes lanes sums all the entries of one table row over a slab
// of both halves, whose gradients come from the same elements of the output's, and stores each sum once. The
// groups of a block share one of the longest rows, which would otherwise be the last to end.
//
// Slabs go in turn, so that the columns in use stay in L2. The first has the PSQT columns, if there are any.
#pragma once

#include "kernels/nnue/backward/grouping.cuh"
#include "kernels/nnue/double_transformer/prologue.cuh"

namespace sparsesmith {

/// The transformer's `down_pairs` and `read_psqt`, for a gradient that `store_gradient` has left.
template <class P>
struct StoredPairs {
  template <int V, class Use>
  static SPARSESMITH_DEVICE void down_pairs(const ArgsOf<P>& args, bool /*regular*/, int offset, Use use) {
    const auto read = [&](unsigned row, bool wanted) {
      return Halves<V>{
          StoredPrologue<P>::template read<V>(args, static_cast<int>(row), offset, wanted),
          StoredPrologue<P>::template read<V>(args, static_cast<int>(row), l1_of<P> / 2 + offset, wanted)};
    };
    use(Constant<4>{}, read, [](Halves<V>& sum, const Halves<V>& term) {
      add(sum.low, term.low);
      add(sum.high, term.high);
    });
  }

  template <int V>
  static SPARSESMITH_DEVICE Floats<V> read_psqt(const ArgsOf<P>& args, int row, int column) {
    Floats<V> gradient;
#pragma unroll
    for (int i = 0; i < V; ++i)
      gradient.at[i] =
          StoredPrologue<P>::template read<1>(args, row, column + i, column + i < P::width).at[0];
    return gradient;
  }
};

template <class P, class Prologue>
class ColdRows {
 public:
  static constexpr int V = 4, half = l1_of<P> / 2, slabs = groups_of(half, P::lanes* V) + (P::psqt > 0);

  SPARSESMITH_DEVICE ColdRows(const ArgsOf<P>& args, unsigned part)
      : args_(args), first_(part), shared_rows_(RowTasks<P>{args}.counts()[0]) {}

  SPARSESMITH_DEVICE void store_pairs(unsigned slab) {
    const int offset = static_cast<int>(slab * P::lanes + threadIdx.x % P::lanes) * V;
    const bool active = half % (P::lanes * V) == 0 || offset < half;
    const bool regular = Grouping<P>{args_}.irregular() == 0;
    Prologue::template down_pairs<V>(args_, regular, offset, [&](auto in_flight, auto read, auto add_term) {
      constexpr int together = smaller(decltype(in_flight)::value, P::in_flight);
      store_each(offset, active, half + offset, active, [&](const RowTask& task, unsigned held) {
        Halves<V> sum{};
        const unsigned longest = largest_across_lanes<P::lanes>(task.count);
#pragma unroll 1
        for (unsigned done = 0; done < longest; done += together) {
          decltype(read(0U, false)) terms[together];
#pragma unroll
          for (int u = 0; u < together; ++u) {
            const unsigned row = __shfl_sync(whole_warp, held, static_cast<int>(done) + u, P::lanes);
            terms[u] = read(row, active && done + u < task.count);
          }
          if ((done + together) % P::lanes == 0) held = entry(task, done + together);
#pragma unroll
          for (int u = 0; u < together; ++u) add_term(sum, terms[u]);
        }
        return sum;
      });
    });
  }

  /// An entry has only one PSQT column, so here the lanes take an entry each.
  SPARSESMITH_DEVICE void store_psqt() {
    const bool is_first = threadIdx.x % P::lanes == 0;
#pragma unroll 1
    for (int column = l1_of<P>; column < P::width; column += 2 * V) {
      store_each(column, is_first, column + V, is_first && column + V < P::width,
                 [&](const RowTask& task, unsigned held) {
                   Floats<2 * V> sum{};
                   for (unsigned done = 0; done + threadIdx.x % P::lanes < task.count;
                        held = entry(task, done += P::lanes))
                     add(sum, Prologue::template read_psqt<2 * V>(args_, held & ~swapped_row, column));
                   Halves<V> total;
#pragma unroll
                   for (int i = 0; i < 2 * V; ++i)
                     (i < V ? total.low : total.high).at[i % V] = sum_across_lanes<1, P::lanes>(sum.at[i]);
                   return total;
                 });
    }
  }

  SPARSESMITH_DEVICE void finish() const { squares_.finish(args_); }

 private:
  static constexpr unsigned groups = P::threads / P::lanes;

  /// The group's part of a block's turn. Past the last turn it has no row.
  SPARSESMITH_DEVICE RowTask task_of(unsigned turn) const {
    const unsigned group = threadIdx.x / P::lanes;
    return RowTasks<P>{args_}.at(turn < shared_rows_ ? turn
                                                     : shared_rows_ + (turn - shared_rows_) * groups + group);
  }

  SPARSESMITH_DEVICE RowTask own_part(RowTask task, unsigned turn) const {
    if (turn >= shared_rows_) return task;
    const unsigned each = (task.count + groups - 1) / groups,
                   before = smaller(threadIdx.x / P::lanes * each, task.count);
    return {task.feature, task.start + before, smaller(each, task.count - before)};
  }

  /// This lane's entry, of those from `first` on.
  SPARSESMITH_DEVICE unsigned entry(const RowTask& task, unsigned first) const {
    const unsigned k = first + threadIdx.x % P::lanes;
    return k < task.count ? load_words<4>(Entries(args_).rows + task.start + k).at[0] : 0;
  }

  /// Stores `sum_of(task, first_entries)` at two columns of each of the block's rows. The next turn's first
  /// entries and the task after it are on their way meanwhile.
  template <class Sum>
  SPARSESMITH_DEVICE void store_each(int low, bool has_low, int high, bool has_high, Sum sum_of) {
    const unsigned stride = gridDim.x / slabs;
    RowTask task = own_part(task_of(first_), first_), next = task_of(first_ + stride);
    unsigned held = entry(task, 0);
#pragma unroll 1
    for (unsigned turn = first_; __any_sync(whole_warp, task.feature != P::inputs); turn += stride) {
      next = own_part(next, turn + stride);
      const unsigned next_held = entry(next, 0);
      Halves<V> sum = sum_of(task, held);
      const unsigned feature = turn < shared_rows_ && threadIdx.x >= P::lanes ? P::inputs : task.feature;
      task = next;
      held = next_held;
      next = task_of(turn + 2 * stride);
      if (turn < shared_rows_) {
        sum.low = sum_down_block<P, P::lanes>(sum.low, shared_memory());
        sum.high =
            sum_down_block<P, P::lanes>(sum.high, static_cast<Floats<V>*>(shared_memory()) + P::threads);
      }
      if (feature == P::inputs) continue;
      if (has_low) store(feature, low, sum.low);
      if (has_high) store(feature, high, sum.high);
    }
  }

  SPARSESMITH_DEVICE void store(unsigned feature, int column, const Floats<V>& sum) {
    squares_.add(feature, sum);
    write_gradient<P>(args_, weight_gradient<P>(args_, feature, column), sum);
  }

  const ArgsOf<P>& args_;
  unsigned first_, shared_rows_;
  TableSquares<P> squares_;
};

template <class P, class Prologue>
SPARSESMITH_DEVICE void store_cold_rows(const ArgsOf<P>& args) {
  constexpr unsigned slabs = ColdRows<P, Prologue>::slabs;
  const Place place = place_of_block<true>(slabs, gridDim.x / slabs);
  ColdRows<P, Prologue> rows(args, place.part);
  if (P::psqt > 0 && place.slice == 0) {
    rows.store_psqt();
  } else {
    rows.store_pairs(place.slice - (P::psqt > 0));
  }
  rows.finish();
}

}  // namespace sparsesmith
