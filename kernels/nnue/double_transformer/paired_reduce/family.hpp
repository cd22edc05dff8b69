// The cold rows' step, which tensor_reduce shares.
#pragma once

#include "kernels/nnue/backward/backward_plan.hpp"

namespace sparsesmith {

bool may_pair_cold_rows(const LayerTarget& target);

/// `turns` is the rows of each group, if the batch touches the whole table.
void add_cold_choices(Space& space);
Config with_cold_guess(Config config, const LayerTarget& target);

Step cold_pairs_step(const BackwardPlan& plan, const LayerProblem& problem, const Config& config,
                     const Constants& grouping);

}  // namespace sparsesmith
