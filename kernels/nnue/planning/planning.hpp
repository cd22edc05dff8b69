// Pieces of spaces and plans that the NNUE families share.
#pragma once

#include "kernels/common/planning.hpp"
#include "kernels/nnue/layer/stages.hpp"
#include "kernels/nnue/planning/traffic.hpp"

namespace sparsesmith {

/// Whether backward may add into the gradients with atomics, which are float32's and have no order.
inline bool may_add_atomically(const LayerProblem& problem) {
  return !problem.deterministic && problem.dtype == DataType::float32;
}

/// As `make_kernel`, with the layer's shape among the constants.
Kernel layer_kernel(const LayerProblem& problem, std::string name, std::string header, int threads,
                    const Constants& more = {});

/// Tells the plan's kernels the length of an index row.
void set_slots(Plan& plan, const LayerProblem& problem);

/// Gives `kernel` one of the operation's epilogues, or its prologue, as its policy.
Kernel with_stage(Kernel kernel, const Stages& stages, const std::string& policy);

/// A kernel that calls `for_each_vector`.
Step elementwise_step(const LayerProblem& problem, std::string name, std::string header);

/// Gives the tile sizes to try, up to the batch. They lie close together just below each GPU's shared memory
/// (64, 99, 163 and 227 KB at 32 columns), since the number of tiles decides how evenly the blocks fill the
/// last wave.
std::vector<int> tile_sizes(const LayerProblem& problem);

/// Gives the tile size with the least estimated time. A tile has `slices` blocks, which run in waves, and a
/// block costs its rows plus `overhead` rows.
int best_tile(const LayerTarget& target, const std::vector<int>& sizes, std::int64_t slices, int overhead);

/// Adds the steps that sample the batch and pick the hot rows. An earlier step must have zeroed the counters.
void add_hot_row_steps(Plan& plan, const LayerProblem& problem, int hot, int sample_rows);

/// Gives the numbers of hot rows from `sizes`, up to the first that covers the whole table.
std::vector<int> hot_counts(const LayerProblem& problem, std::vector<int> sizes);

}  // namespace sparsesmith
