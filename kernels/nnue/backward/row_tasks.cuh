// A list of the cold table rows that backward must write, the longest first. The groups of a warp then wait
// little for each other, and no long row is left for the end of a grid.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/nnue/layer/args.h"

namespace sparsesmith {

/// A table row, and its range of the sorted entries. P::inputs stands for no row.
struct alignas(16) RowTask {
  unsigned feature, start, count;
};

/// Class c has the rows with over 2^(6 - c) entries, and the last class has the rest. The scratch region has
/// each class's count, each table row's task with its place in its class, and then the list.
template <class P>
struct RowTasks {
  static constexpr unsigned classes = 8, unlisted = ~0U;

  const ArgsOf<P>& args;

  SPARSESMITH_DEVICE unsigned* counts() const { return elements<unsigned>(args.row_tasks); }

  /// Every thread of a block calls it for a row of its own. `shared` has a word for each class.
  SPARSESMITH_DEVICE void rank(RowTask task, bool is_wanted, unsigned* shared) const {
    if (threadIdx.x < classes) shared[threadIdx.x] = 0;
    __syncthreads();
    const unsigned in_block = is_wanted ? atomicAdd(shared + class_of(task.count), 1U) : 0;
    __syncthreads();
    if (threadIdx.x < classes) shared[threadIdx.x] = atomicAdd(counts() + threadIdx.x, shared[threadIdx.x]);
    __syncthreads();
    if (task.feature < P::inputs) {
      ranked()[task.feature] = {is_wanted ? shared[class_of(task.count)] + in_block : unlisted, task.start,
                                task.count};
    }
  }

  /// A later kernel calls it for every table row, and for as many numbers past them as it likes.
  SPARSESMITH_DEVICE void list(unsigned feature) const {
    if (feature >= P::inputs) return;
    const Ranked own = ranked()[feature];
    unsigned place = own.place, total = 0;
#pragma unroll
    for (unsigned c = 0; c < classes; ++c) {
      place += c < class_of(own.count) ? counts()[c] : 0;
      total += counts()[c];
    }
    if (own.place != unlisted) listed()[place] = {feature, own.start, own.count};
    if (feature >= total) listed()[feature] = {P::inputs, 0, 0};
  }

  SPARSESMITH_DEVICE RowTask at(unsigned number) const {
    return number < P::inputs ? listed()[number] : RowTask{P::inputs, 0, 0};
  }

 private:
  struct alignas(16) Ranked {
    unsigned place, start, count;
  };

  static SPARSESMITH_DEVICE unsigned class_of(unsigned count) {
    unsigned found = 0;
#pragma unroll
    for (unsigned bound = 64; bound > 0; bound /= 2) found += count <= bound;
    return found;
  }

  SPARSESMITH_DEVICE Ranked* ranked() const { return reinterpret_cast<Ranked*>(counts() + classes); }
  SPARSESMITH_DEVICE RowTask* listed() const { return reinterpret_cast<RowTask*>(ranked() + P::inputs); }
};

}  // namespace sparsesmith
