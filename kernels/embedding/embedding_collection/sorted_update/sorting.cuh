// Sorts a collection's entries with a block for each table. The tables' entries lie one after another
// already, so equal keys end as neighbours, with each table's `no_row` entries after its others.
#pragma once

#include "kernels/embedding/embedding_collection/lists.cuh"
#include "kernels/sorts/block_sort.cuh"

namespace sparsesmith {

/// The grid has a block for each feature, and that of a table's first feature sorts the table.
template <class P>
SPARSESMITH_DEVICE void sort_tables(const ArgsOf<P>& args) {
  const Lists lists = lists_of<P>(args);
  const auto features = static_cast<unsigned>(args.features);
  const auto start_of = [&](unsigned feature) -> long long {
    if (feature == 0 || feature == features) return feature == 0 ? 0 : args.entries;
    return lists.offset(feature * (lists.are_bags ? lists.samples() : 1));
  };
  unsigned falls = 0;
  for (unsigned feature = threadIdx.x; feature < features; feature += P::threads)
    falls += start_of(feature) > start_of(feature + 1);
  const bool is_in_order = scan_block<P::threads>(falls, static_cast<unsigned*>(shared_memory())).total == 0;
  __syncthreads();

  // If bad offsets do not divide the entries among the tables, the first block sorts them all.
  const auto is_beside = [&](unsigned feature) {
    return !is_in_order || feature_at(args, feature).first_row == feature_at(args, blockIdx.x).first_row;
  };
  if (blockIdx.x > 0 && is_beside(blockIdx.x - 1)) return;
  unsigned last = blockIdx.x;
  while (last + 1 < features && is_beside(last + 1)) ++last;
  const unsigned first_key = feature_at(args, blockIdx.x).first_row;
  BlockSort<P>(args, {static_cast<unsigned>(start_of(blockIdx.x)), static_cast<unsigned>(start_of(last + 1)),
                      first_key, feature_at(args, last).first_row + feature_at(args, last).rows - first_key})
      .run();
}

}  // namespace sparsesmith
