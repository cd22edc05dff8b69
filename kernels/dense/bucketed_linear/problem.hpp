#pragma once

#include "core/operation.hpp"
#include "kernels/common/table_problem.hpp"

namespace sparsesmith {

struct BucketedProblem : ProblemBase {
  std::int64_t in_features = 0;
  std::int64_t out_features = 0;
  std::int64_t buckets = 0;
  IndexType index_type = IndexType::int64;

  int index_bytes() const { return index_type == IndexType::int64 ? 8 : 4; }
};

const Operation& bucketed_linear_operation();

/// Rows in uneven buckets, of which one is empty, and what float64 makes of them.
Example bucketed_example(const BucketedProblem& problem, std::int64_t rows, ExampleOptions options);

}  // namespace sparsesmith
