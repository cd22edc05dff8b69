// What bucket-groups shares with bucketed-linear, which can group its rows itself.
#pragma once

#include "core/family.hpp"
#include "kernels/common/table_problem.hpp"
#include "kernels/dense/bucket_groups/args.h"

namespace sparsesmith {

struct GroupingProblem : ProblemBase {
  std::int64_t buckets = 0;
  IndexType index_type = IndexType::int64;

  int index_bytes() const { return index_type == IndexType::int64 ? 8 : 4; }

  std::int64_t bucket_of(const GroupingArgs& args, std::int64_t row) const {
    return index_type == IndexType::int64 ? elements<std::int64_t>(args.buckets)[row]
                                          : elements<std::int32_t>(args.buckets)[row];
  }
};

const Operation& bucket_groups_operation();

Option buckets_option();

/// Adds uneven buckets to the inputs, and gives them. Of three or more, the first is empty.
std::vector<std::int64_t> add_buckets(Inputs& inputs, const GroupingProblem& problem, std::int64_t rows,
                                      std::uint64_t seed);

/// The GPU's kernel.
Step grouping_step(const GroupingProblem& problem, int threads);
int usual_grouping_threads(const GroupingProblem& problem);

}  // namespace sparsesmith
