// A collection's lists on the GPU, with bad offsets and indices reported.
#pragma once

#include "kernels/embedding/embedding_collection/addressing.h"
#include "kernels/embedding/lookup/entries.cuh"

namespace sparsesmith {

template <class P>
SPARSESMITH_DEVICE Lists lists_of(const CollectionArgs& args) {
  return {args, P::index_bytes == 8, P::pooling != no_pooling};
}

SPARSESMITH_DEVICE List checked_list(const Lists& lists, unsigned number) {
  const List list = lists.at(number);
  if (list.is_bad) report(lists.args, offset_fault, list.bad_offset, lists.args.entries);
  return list;
}

/// The grid checks every offset.
template <class P>
SPARSESMITH_DEVICE void survey_lists(const Lists& lists) {
  for (unsigned list = blockIdx.x * P::threads + threadIdx.x; list < lists.count();
       list += gridDim.x * P::threads)
    checked_list(lists, list);
}

SPARSESMITH_DEVICE bool is_checked_row(const CollectionArgs& args, const Feature& feature, long long index) {
  if (!is_row_of(feature, index)) report(args, row_fault, index, feature.rows);
  return is_row_of(feature, index);
}

/// An entry's list and table row. Without a list, or with a bad index, it has `no_row`.
struct LocatedEntry {
  unsigned list, row;
};

SPARSESMITH_DEVICE LocatedEntry locate(const Lists& lists, unsigned entry) {
  if (entry >= static_cast<unsigned>(lists.args.entries)) return {no_list, no_row};
  const long long index = lists.index(entry);
  const unsigned list = lists.owner_of(entry);
  if (list == no_list || !is_checked_row(lists.args, feature_at(lists.args, lists.feature_of(list)), index))
    return {no_list, no_row};
  return {list, static_cast<unsigned>(index)};
}

}  // namespace sparsesmith
