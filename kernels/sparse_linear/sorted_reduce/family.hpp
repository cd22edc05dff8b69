#pragma once

#include "kernels/common/backward_plan.hpp"

namespace sparsesmith {

/// The kernel that walks the cold runs of a grouping, by a config of sorted_reduce.
Step sorted_reduce_step(const BackwardPlan& plan, const Problem& problem, const Config& config,
                        const Constants& grouping, bool fused_bias);

}  // namespace sparsesmith
