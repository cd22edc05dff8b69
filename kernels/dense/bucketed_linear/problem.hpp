#pragma once

#include "kernels/common/activation_option.hpp"
#include "kernels/dense/bucket_groups/problem.hpp"

namespace sparsesmith {

struct BucketedProblem : GroupingProblem {
  std::int64_t in_features = 0;
  std::int64_t out_features = 0;
  Activation activation = Activation::none;
};

const Operation& bucketed_linear_operation();

/// Rows in uneven buckets, of which one is empty, and what float64 makes of them.
Example bucketed_example(const BucketedProblem& problem, std::int64_t rows, ExampleOptions options);

}  // namespace sparsesmith
