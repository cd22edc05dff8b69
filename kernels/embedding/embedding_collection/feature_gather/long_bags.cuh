// The bags that are too long for one group of lanes. A whole block sums one over a slice of two vectors, so
// even a single bag occupies several multiprocessors, in a fixed order and with no scratch memory.
#pragma once

#include "kernels/embedding/embedding_collection/lists.cuh"

namespace sparsesmith {

SPARSESMITH_DEVICE bool is_long(const List& bag) {
  return bag.end - bag.begin > longest_short_bag;
}

/// The whole block calls it, with room for a vector from each thread in `shared`.
template <class P>
SPARSESMITH_DEVICE void pool_long_list(const Lists& lists, unsigned number, unsigned first_column,
                                       Floats<P::vector>* shared) {
  constexpr int V = P::vector, groups = P::threads / 2, together = 4;
  const Feature feature = feature_at(lists.args, lists.feature_of(number));
  const List bag = lists.at(number);
#pragma unroll 1
  for (; first_column < feature.width; first_column += P::long_slices * 2 * V) {
    const unsigned column = first_column + threadIdx.x % 2 * V;
    Floats<V> sum{};
#pragma unroll 1
    for (unsigned first = bag.begin + threadIdx.x / 2; first < bag.end; first += together * groups) {
      long long indices[together];
      Floats<V> terms[together];
#pragma unroll
      for (int u = 0; u < together; ++u) indices[u] = lists.index(smaller(first + u * groups, bag.end - 1));
#pragma unroll
      for (int u = 0; u < together; ++u) {
        const bool is_row = first + u * groups < bag.end && is_checked_row(lists.args, feature, indices[u]);
        const char* row = weight_row(lists.args, feature, static_cast<unsigned>(indices[u]), P::dtype);
        terms[u] =
            load_if<P::dtype, V>(is_row && column < feature.width, row + column * element::bytes(P::dtype));
      }
#pragma unroll
      for (int u = 0; u < together; ++u) {
        const bool has_value = P::has_values && first + u * groups < bag.end;
        add_scaled(sum, terms[u], has_value ? elements<float>(lists.args.values)[first + u * groups] : 1);
      }
    }
    sum = sum_down_block<P, 2>(sum, shared);
    if constexpr (P::pooling == mean_pooling) scale(sum, bag.mean_factor());
    if (threadIdx.x < 2 && column < feature.width)
      store_streaming<P::out_type>(
          pooled_row(lists, number, P::out_type) + column * element::bytes(P::out_type), sum);
    __syncthreads();
  }
}

/// A long bag has an entry whose position is a multiple of `longest_short_bag`, so only those are looked at.
/// The bag belongs to the first of them. Usually none is long, and the block ends after one look.
template <class P>
SPARSESMITH_DEVICE void pool_long_lists(const Lists& lists) {
  const unsigned slice = blockIdx.x % P::long_slices, part = blockIdx.x / P::long_slices,
                 probes = groups_of(lists.args.entries, longest_short_bag);
  auto* sums = static_cast<Floats<P::vector>*>(shared_memory());
  auto* found = reinterpret_cast<unsigned*>(sums + P::threads);
  for (unsigned first = part; first < probes; first += P::threads * P::long_parts) {
    const unsigned probe = first + threadIdx.x * P::long_parts;
    const unsigned number = probe < probes ? lists.owner_of(probe * longest_short_bag) : no_list;
    const List bag = number == no_list ? List{} : lists.at(number);
    found[threadIdx.x] =
        is_long(bag) && probe * longest_short_bag - bag.begin < longest_short_bag ? number : no_list;
    __syncthreads();
    for (unsigned i = 0; i < P::threads && first + i * P::long_parts < probes; ++i) {
      if (found[i] != no_list) pool_long_list<P>(lists, found[i], slice * 2 * P::vector, sums);
    }
    __syncthreads();
  }
}

}  // namespace sparsesmith
