// The hot rows' steps, which paired_reduce shares.
#pragma once

#include "kernels/nnue/backward/backward_plan.hpp"

namespace sparsesmith {

std::vector<int> split_hot_sizes(const LayerProblem& problem);

/// The estimated share of the entries that so many hot rows leave cold.
double cold_share(const LayerProblem& problem, int hot);

/// A config's tile, lanes and vector for the hot rows, with the device's kind of atomics.
Config with_hot_guess(Config config, const LayerTarget& target);

/// Gives the config with as many hot rows as the workspace limit leaves room for, up to `most`.
Config with_most_hot(const LayerFamily& family, const LayerTarget& target, Config config, int most);

Step hot_rows_step(const BackwardPlan& plan, const LayerTarget& target, const Config& config,
                   const Constants& grouping);

/// It moves the hot rows' sums from scratch memory into the gradient.
Step hot_sums_step(const LayerProblem& problem, const Config& config, const Constants& grouping);

}  // namespace sparsesmith
