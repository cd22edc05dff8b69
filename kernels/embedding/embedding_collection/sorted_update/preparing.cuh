// The kernels of a collection's backward pass that come before the sort.
#pragma once

#include "kernels/embedding/embedding_collection/lists.cuh"
#include "kernels/embedding/embedding_collection/row_rules.h"

namespace sparsesmith {

/// A sorted pair's payload is its bag where that says all about its term, and otherwise its entry.
template <class P>
constexpr bool sorts_bags = P::pooling != no_pooling && !P::has_values;

/// A thread gives one entry the key of its table row, or `no_row` if it updates none.
template <class P>
SPARSESMITH_DEVICE void key_entries(const ArgsOf<P>& args) {
  constexpr auto rule = static_cast<RowRule>(P::rule);
  const Lists lists = lists_of<P>(args);
  const unsigned entry = blockIdx.x * P::threads + threadIdx.x;
  const LocatedEntry located = locate(lists, entry);
  if (entry < static_cast<unsigned>(args.entries)) {
    if constexpr (P::has_values) elements<unsigned>(args.entry_rows)[entry] = located.list;
    if constexpr (rule != RowRule::frozen) {
      const Feature& feature = feature_at(args, located.row == no_row ? 0 : lists.feature_of(located.list));
      elements<SortPair>(args.*P::pairs)[entry] = {
          located.row == no_row || feature.is_frozen != 0 ? no_row : feature.first_row + located.row,
          sorts_bags<P> ? located.list : entry};
    }
  }
  survey_lists<P>(lists);
  if (is_optimizer(rule) && entry == 0) begin_step(args, rule);
}

/// A group of P::lanes lanes takes one entry. It reads the table, so it runs before the update.
template <class P>
SPARSESMITH_DEVICE void differentiate_values(const ArgsOf<P>& args) {
  const Lists lists = lists_of<P>(args);
  const unsigned entry = blockIdx.x * (P::threads / P::lanes) + threadIdx.x / P::lanes;
  const bool is_entry = entry < static_cast<unsigned>(args.entries);
  const unsigned list = is_entry ? elements<unsigned>(args.entry_rows)[entry] : no_list;
  float sum = 0;
  if (list != no_list) {
    const Feature& feature = feature_at(args, lists.feature_of(list));
    const char* row = weight_row(args, feature, static_cast<unsigned>(lists.index(entry)), P::dtype);
    const char* gradient = output_gradient(lists, list, entry, P::out_type);
    for (unsigned column = threadIdx.x % P::lanes * P::vector; column < feature.width;
         column += P::lanes * P::vector) {
      const auto weights = load_as<P::dtype, P::vector>(row + column * element::bytes(P::dtype));
      const auto terms = load_as<P::out_type, P::vector>(gradient + column * element::bytes(P::out_type));
#pragma unroll
      for (int i = 0; i < P::vector; ++i) sum += weights.at[i] * terms.at[i];
    }
    if constexpr (P::pooling == mean_pooling) sum *= lists.at(list).mean_factor();
  }
  sum = sum_across_lanes<1, P::lanes>(sum);
  if (is_entry && threadIdx.x % P::lanes == 0) elements<float>(args.grad_values)[entry] = sum;
}

template <class P>
SPARSESMITH_DEVICE void clear_dense_gradients(const ArgsOf<P>& args) {
  constexpr int bytes = P::vector * element::bytes(P::dtype);
  for (long long i = 1LL * blockIdx.x * P::threads + threadIdx.x; i < args.gradient_elements / P::vector;
       i += 1LL * gridDim.x * P::threads)
    write_words<bytes>(elements<char>(args.grad_weight) + i * bytes, {});
}

}  // namespace sparsesmith
