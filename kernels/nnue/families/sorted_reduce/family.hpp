#pragma once

#include "kernels/nnue/backward/backward_plan.hpp"

namespace sparsesmith {

/// The kernel that walks the cold segments of a grouping, by a config of sorted_reduce.
Step sorted_reduce_step(const BackwardPlan& plan, const LayerProblem& problem, const Config& config,
                        const Constants& grouping, bool fused_bias);

}  // namespace sparsesmith
