// The cold rows of a transformer. A group of P::lanes lanes sums all the entries of one table row over a slab
// of both halves, whose gradients come from the same elements of the output's, and stores each sum once.
//
// Slabs go in turn, so that the columns in use stay in L2. The first has the PSQT columns, if there are any.
#pragma once

#include "kernels/nnue/backward/grouping.cuh"
#include "kernels/nnue/double_transformer/prologue.cuh"

namespace sparsesmith {

template <class P, class Prologue>
class ColdRows {
 public:
  static constexpr int V = 4, half = l1_of<P> / 2, slabs = groups_of(half, P::lanes* V) + (P::psqt > 0);

  SPARSESMITH_DEVICE ColdRows(const ArgsOf<P>& args, unsigned part, unsigned parts)
      : args_(args), first_((part * P::threads + threadIdx.x) / P::lanes), stride_(parts * groups) {}

  SPARSESMITH_DEVICE void store_pairs(unsigned slab) {
    const int offset = static_cast<int>(slab * P::lanes + threadIdx.x % P::lanes) * V;
    const bool active = half % (P::lanes * V) == 0 || offset < half;
    const bool regular = Grouping<P>{args_}.irregular() == 0;
    Prologue::template down_pairs<V>(args_, regular, offset, [&](auto in_flight, auto read, auto add_term) {
      constexpr int together = smaller(decltype(in_flight)::value, P::in_flight);
      for_each_task([&](const RowTask& task) {
        Halves<V> sum{};
        const unsigned longest = largest_across_lanes<P::lanes>(task.count);
#pragma unroll 1
        for (unsigned first = 0; first < longest; first += P::lanes) {
          const unsigned held = entry(task, first + threadIdx.x % P::lanes);
#pragma unroll 1
          for (unsigned done = first; done < smaller(first + P::lanes, longest); done += together) {
            decltype(read(0U, false)) terms[together];
#pragma unroll
            for (int u = 0; u < together; ++u) {
              const unsigned row = __shfl_sync(whole_warp, held, static_cast<int>(done) + u, P::lanes);
              terms[u] = read(row, active && done + u < task.count);
            }
#pragma unroll
            for (int u = 0; u < together; ++u) add_term(sum, terms[u]);
          }
        }
        if (!active || task.feature == P::inputs) return;
        store(task, offset, sum.low);
        store(task, half + offset, sum.high);
      });
    });
  }

  /// An entry has only one PSQT column, so here the lanes take an entry each.
  SPARSESMITH_DEVICE void store_psqt() {
    for_each_task([&](const RowTask& task) {
#pragma unroll 1
      for (int column = l1_of<P>; column < P::width; column += V) {
        Floats<V> sum{};
        for (unsigned k = threadIdx.x % P::lanes; k < task.count; k += P::lanes)
          add(sum, Prologue::template read_psqt<V>(args_, entry(task, k) & ~swapped_row, column));
#pragma unroll
        for (int i = 0; i < V; ++i) sum.at[i] = sum_across_lanes<1, P::lanes>(sum.at[i]);
        if (threadIdx.x % P::lanes == 0 && task.feature != P::inputs) store(task, column, sum);
      }
    });
  }

  SPARSESMITH_DEVICE void finish() const { squares_.finish(args_); }

 private:
  static constexpr unsigned groups = P::threads / P::lanes;

  /// The groups of a warp loop together, so those past the end get a task with no row.
  template <class Visit>
  SPARSESMITH_DEVICE void for_each_task(Visit visit) const {
    const RowTasks<P> tasks{args_};
    RowTask next = tasks.at(first_);
#pragma unroll 1
    for (unsigned number = first_ + stride_; __any_sync(whole_warp, next.feature != P::inputs);
         number += stride_) {
      const RowTask task = next;
      next = tasks.at(number);
      visit(task);
    }
  }

  SPARSESMITH_DEVICE unsigned entry(const RowTask& task, unsigned k) const {
    return k < task.count ? load_words<4>(Entries(args_).rows + task.start + k).at[0] : 0;
  }

  SPARSESMITH_DEVICE void store(const RowTask& task, int column, const Floats<V>& sum) {
    squares_.add(task.feature, sum);
    write_gradient<P>(args_, weight_gradient<P>(args_, task.feature, column), sum);
  }

  const ArgsOf<P>& args_;
  unsigned first_, stride_;
  TableSquares<P> squares_;
};

template <class P, class Prologue>
SPARSESMITH_DEVICE void store_cold_rows(const ArgsOf<P>& args) {
  constexpr unsigned slabs = ColdRows<P, Prologue>::slabs;
  const Place place = place_of_block<true>(slabs, gridDim.x / slabs);
  ColdRows<P, Prologue> rows(args, place.part, gridDim.x / slabs);
  if (P::psqt > 0 && place.slice == 0) {
    rows.store_psqt();
  } else {
    rows.store_pairs(place.slice - (P::psqt > 0));
  }
  rows.finish();
}

}  // namespace sparsesmith
