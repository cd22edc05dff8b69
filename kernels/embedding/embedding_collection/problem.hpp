#pragma once

#include "core/elements.h"
#include "kernels/embedding/embedding_collection/shapes.hpp"
#include "kernels/embedding/lookup/problem.hpp"

namespace sparsesmith {

struct CollectionProblem : ProblemBase {
  const CollectionShapes* collection = nullptr;
  int bag_length = 1;  ///< A power of two that is no less than the mean length of all the bags.
  int vector = 8;  ///< The elements that divide every width, address and stride, up to 16 bytes of a table.
  IndexType index_type = IndexType::int64;
  Pooling pooling = Pooling::sum;
  RowRule rule = RowRule::store;
  bool values = false, values_gradient = false;
  bool float_output = false;  ///< Whether 16-bit tables have a float32 output.

  const CollectionShapes& shapes() const { return *collection; }
  bool pools() const { return pooling != Pooling::none; }
  int index_bytes() const { return index_type == IndexType::int64 ? 8 : 4; }
  int out_type() const { return float_output ? element::float32 : static_cast<int>(dtype); }
  std::int64_t entries_per_row() const { return shapes().features * bag_length; }
  std::int64_t most_entries() const { return most_rows() * entries_per_row(); }
};

const Operation& embedding_collection_operation();

}  // namespace sparsesmith
