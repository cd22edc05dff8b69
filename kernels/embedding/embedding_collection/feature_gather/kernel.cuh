// The forward pass of all of a collection's tables, in one launch. Short bags leave little to load at once,
// so the lanes take several bags or entries together.
#pragma once

#include "kernels/embedding/embedding_collection/feature_gather/long_bags.cuh"

namespace sparsesmith {

/// Adds the next P::in_flight entries of each bag, over the P::chunks vectors of one lane.
template <class P>
SPARSESMITH_DEVICE void add_entries(const Lists& lists, const Feature& feature, const List (&bags)[P::bags],
                                    unsigned done, unsigned column,
                                    Floats<P::vector> (&sums)[P::bags][P::chunks]) {
  constexpr int count = P::bags * P::in_flight, stride = P::lanes * P::vector;
  const auto entry_at = [&](int i) { return bags[i / P::in_flight].begin + done + i % P::in_flight; };
  long long indices[count];
  float values[count];
#pragma unroll
  for (int i = 0; i < count; ++i) {
    const bool is_entry = entry_at(i) < bags[i / P::in_flight].end;
    indices[i] = is_entry ? lists.index(entry_at(i)) : 0;
    values[i] = P::has_values && is_entry ? elements<float>(lists.args.values)[entry_at(i)] : 0;
  }
  Floats<P::vector> terms[count][P::chunks];
#pragma unroll
  for (int i = 0; i < count; ++i) {
    const bool is_row =
        entry_at(i) < bags[i / P::in_flight].end && is_checked_row(lists.args, feature, indices[i]);
    const char* row = weight_row(lists.args, feature, static_cast<unsigned>(indices[i]), P::dtype) +
                      column * element::bytes(P::dtype);
#pragma unroll
    for (int c = 0; c < P::chunks; ++c)
      terms[i][c] = load_if<P::dtype, P::vector>(is_row && column + c * stride < feature.width,
                                                 row + c * stride * element::bytes(P::dtype));
  }
#pragma unroll
  for (int i = 0; i < count; ++i) {
#pragma unroll
    for (int c = 0; c < P::chunks; ++c)
      add_scaled(sums[i / P::in_flight][c], terms[i][c], P::has_values ? values[i] : 1);
  }
}

/// A group of P::lanes lanes sums P::bags neighbouring bags of one feature, a slice of columns at a time.
/// The first blocks take the long bags instead.
template <class P>
SPARSESMITH_DEVICE void pool_features(const ArgsOf<P>& args) {
  constexpr int stride = P::lanes * P::vector;
  const Lists lists = lists_of<P>(args);
  lists.copy_batch(1ULL * blockIdx.x * P::threads + threadIdx.x, 1ULL * gridDim.x * P::threads);
  constexpr unsigned long_blocks = P::long_slices * P::long_parts;
  if (blockIdx.x < long_blocks) return pool_long_lists<P>(lists);
  const Place place = place_of_block<P::feature_major>(
      args.features, (gridDim.x - long_blocks) / args.features, blockIdx.x - long_blocks);
  const Feature feature = feature_at(args, place.slice);
  const unsigned first = (place.part * (P::threads / P::lanes) + threadIdx.x / P::lanes) * P::bags;
  List bags[P::bags]{};
  unsigned longest = 0, written = 0;
#pragma unroll
  for (int b = 0; b < P::bags; ++b) {
    if (first + b < lists.samples()) bags[b] = checked_list(lists, place.slice * lists.samples() + first + b);
    if (first + b < lists.samples() && !is_long(bags[b])) written |= 1U << b;
    if (is_long(bags[b])) bags[b] = {};
    longest = larger(longest, bags[b].end - bags[b].begin);
  }
#pragma unroll 1
  for (unsigned column = threadIdx.x % P::lanes * P::vector; column < feature.width;
       column += P::chunks * stride) {
    Floats<P::vector> sums[P::bags][P::chunks]{};
#pragma unroll 1
    for (unsigned done = 0; done < longest; done += P::in_flight)
      add_entries<P>(lists, feature, bags, done, column, sums);
#pragma unroll
    for (int b = 0; b < P::bags; ++b) {
      char* out = args.out.row(first + b) + (feature.first_column + column) * element::bytes(P::out_type);
#pragma unroll
      for (int c = 0; c < P::chunks; ++c) {
        if constexpr (P::pooling == mean_pooling) scale(sums[b][c], bags[b].mean_factor());
        if ((written >> b & 1) != 0 && column + c * stride < feature.width)
          store_streaming<P::out_type>(out + c * stride * element::bytes(P::out_type), sums[b][c]);
      }
    }
  }
}

/// A warp copies the rows of P::span entries. Each lane first finds one entry's row, and then the lanes take
/// the vectors of all the rows in turn, so that no width leaves any idle.
template <class P>
SPARSESMITH_DEVICE void copy_features(const ArgsOf<P>& args) {
  constexpr unsigned vectors = P::width / P::vector, bytes = P::vector * element::bytes(P::dtype);
  const Lists lists = lists_of<P>(args);
  const unsigned lane = threadIdx.x % 32,
                 first = (blockIdx.x * (P::threads / 32) + threadIdx.x / 32) * P::span;
  const auto entries = static_cast<unsigned>(args.entries);
  survey_lists<P>(lists);
  lists.copy_batch(1ULL * blockIdx.x * P::threads + threadIdx.x, 1ULL * gridDim.x * P::threads);
  if (first >= entries) return;
  const LocatedEntry mine = locate(lists, lane < P::span ? first + lane : entries);
  const auto address = reinterpret_cast<unsigned long long>(
      mine.row == no_row ? nullptr : weight_row(args, feature_at(args, mine.list), mine.row, P::dtype));
  const unsigned total = smaller<unsigned>(P::span, entries - first) * vectors;
#pragma unroll 1
  for (unsigned done = 0; done < total; done += 32 * P::in_flight) {
    Floats<P::vector> held[P::in_flight];
#pragma unroll
    for (unsigned u = 0; u < P::in_flight; ++u) {
      const unsigned at = done + 32 * u + lane;
      const auto holder = static_cast<int>(at / vectors % 32);
      const unsigned long long high = __shfl_sync(whole_warp, static_cast<unsigned>(address >> 32), holder);
      const unsigned long long row =
          high << 32 | __shfl_sync(whole_warp, static_cast<unsigned>(address), holder);
      held[u] =
          load_if<P::dtype, P::vector>(at < total && row != 0, bytes_after({}, row + at % vectors * bytes));
    }
#pragma unroll
    for (unsigned u = 0; u < P::in_flight; ++u) {
      const unsigned at = done + 32 * u + lane;
      if (at < total)
        store_streaming<P::out_type>(
            args.out.row(first + at / vectors) + at % vectors * (P::vector * element::bytes(P::out_type)),
            held[u]);
    }
  }
}

}  // namespace sparsesmith
