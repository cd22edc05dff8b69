// Each table row has a bucket of equal size, which one pass over the indices fills. A group of P::lanes lanes
// then sums one bucket over one slice and stores the result. What did not fit is added atomically afterwards.
//
// There is no counting pass and nothing to clear, so it wins where no row is much hotter than the average.
#pragma once

#include "kernels/nnue/backward/grouping.cuh"

namespace sparsesmith {

/// A tagged row and, where there are values, the bits of its value.
template <class P>
using BucketEntry = Pack<unsigned, P::has_values ? 2 : 1>;

template <class P>
struct Buckets {
  const ArgsOf<P>& args;

  /// The buckets share P::slot_bytes for each index slot.
  SPARSESMITH_DEVICE unsigned capacity() const {
    const unsigned slots = static_cast<unsigned>(args.rows) * args.slots;
    return static_cast<unsigned>(
        smaller(1ULL * slots * P::slot_bytes / (sizeof(BucketEntry<P>) * P::inputs), 512ULL));
  }

  SPARSESMITH_DEVICE BucketEntry<P>* of(unsigned feature) const {
    return elements<BucketEntry<P>>(args.entry_rows) + 1ULL * feature * capacity();
  }

  /// The numbers, in the batch, of the entries that did not fit.
  SPARSESMITH_DEVICE unsigned* overflow() const { return elements<unsigned>(args.entry_keys); }
  SPARSESMITH_DEVICE unsigned& overflow_count() const { return Grouping<P>{args}.cold_entries(); }
};

template <class P>
struct BiasPieces : P {
  static constexpr int rows = P::bias_rows;
};

/// With P::fused_bias the first blocks sum the bias gradient, which also brings the gradients into L2.
template <class P, class Prologue>
SPARSESMITH_DEVICE void fill_buckets(const ArgsOf<P>& args) {
  const unsigned bias_blocks = P::fused_bias ? groups_of(P::width, 32 * P::widest_vector) *
                                                   groups_of(args.rows, P::threads / 32 * P::bias_rows)
                                             : 0;
  if (blockIdx.x < bias_blocks) return sum_bias_piece<BiasPieces<P>, Prologue>(args, blockIdx.x);
  const Buckets<P> buckets{args};
  const int first = static_cast<int>(blockIdx.x - bias_blocks) * P::rows;
  if (first >= args.rows) return;
  Grouping<P>{args}.template check_rows<Prologue>(first, P::rows);
  for_each_entry<P, 2>(args, first, P::rows, [&](const Entry& entry) {
    const unsigned place = atomicAdd(row_counters(args) + entry.feature, 1U);
    if (place >= buckets.capacity()) {
      buckets.overflow()[atomicAdd(&buckets.overflow_count(), 1U)] =
          static_cast<unsigned>(entry.row) * args.slots + entry.slot;
      return;
    }
    BucketEntry<P> packed{{entry.row | (Prologue::tag(args, entry.row) & swapped_row)}};
    if constexpr (P::has_values) packed.at[1] = element::bits_of(entry.value);
    buckets.of(entry.feature)[place] = packed;
  });
}

template <class P, int InFlight, class Read>
SPARSESMITH_DEVICE void sum_bucket(const ArgsOf<P>& args, unsigned feature, int column, Read read,
                                   Floats<P::vector> (&sum)[P::chunks]) {
  constexpr int step = P::lanes * P::vector;
  const Buckets<P> buckets{args};
  const unsigned count = feature < P::inputs ? smaller(row_counters(args)[feature], buckets.capacity()) : 0;
  for (unsigned done = 0; __any_sync(whole_warp, done < count); done += P::lanes) {
    BucketEntry<P> mine{};
    if (done + threadIdx.x % P::lanes < count) mine = buckets.of(feature)[done + threadIdx.x % P::lanes];
#pragma unroll 1
    for (int k = 0; k < P::lanes && __any_sync(whole_warp, done + k < count); k += InFlight) {
      Floats<P::vector> terms[InFlight][P::chunks];
#pragma unroll
      for (int u = 0; u < InFlight; ++u) {
        const unsigned row = __shfl_sync(whole_warp, mine.at[0], k + u, P::lanes);
#pragma unroll
        for (int c = 0; c < P::chunks; ++c)
          terms[u][c] = read(row, column + c * step, done + k + u < count && column + c * step < P::width);
      }
#pragma unroll
      for (int u = 0; u < InFlight; ++u) {
        float value = 1;
        if constexpr (P::has_values)
          value = element::from_bits(__shfl_sync(whole_warp, mine.at[1], k + u, P::lanes));
#pragma unroll
        for (int c = 0; c < P::chunks; ++c) add_scaled(sum[c], terms[u][c], value);
      }
    }
  }
}

template <class P, class Prologue>
SPARSESMITH_DEVICE void bucket_reduce(const ArgsOf<P>& args) {
  constexpr int V = P::vector, step = P::lanes * V, columns = step * P::chunks,
                groups = P::threads / P::lanes;
  const Place place = place_of_block<true>(groups_of(P::width, columns), groups_of(P::inputs, groups));
  const unsigned feature = place.part * groups + threadIdx.x / P::lanes;
  const int first_column = static_cast<int>(place.slice) * columns;
  const int column = first_column + static_cast<int>(threadIdx.x % P::lanes) * V;
  Floats<V> sum[P::chunks] = {};
  Prologue::template across_rows<V>(args, Grouping<P>{args}.irregular() == 0,
                                    smaller(first_column + columns, P::width), [&](auto is_quick, auto read) {
                                      sum_bucket<P, (decltype(is_quick)::value ? P::in_flight : 1)>(
                                          args, feature, column, read, sum);
                                    });
#pragma unroll
  for (int c = 0; c < P::chunks; ++c) {
    if (feature < P::inputs && column + c * step < P::width)
      write_gradient<P>(args, weight_gradient<P>(args, feature, column + c * step), sum[c]);
  }
}

/// A warp adds one entry at a time.
template <class P, class Prologue>
SPARSESMITH_DEVICE void add_overflow(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector;
  const Buckets<P> buckets{args};
  for (unsigned i = (blockIdx.x * P::threads + threadIdx.x) / 32; i < buckets.overflow_count();
       i += gridDim.x * (P::threads / 32)) {
    const auto row = static_cast<int>(buckets.overflow()[i] / args.slots);
    const unsigned slot = buckets.overflow()[i] % args.slots;
    const auto feature = static_cast<unsigned>(index_row<P>(args, row)[slot]);
    for (int column = static_cast<int>(threadIdx.x % 32) * V; column < P::width; column += 32 * V) {
      Floats<V> term = Prologue::template read<V>(args, row, column);
      if constexpr (P::has_values) scale(term, value_row<P>(args, row)[slot]);
      atomic_add(weight_gradient<P>(args, feature, column), term);
    }
  }
}

}  // namespace sparsesmith
