// Pieces of spaces and plans that the NNUE families share.
#pragma once

#include "kernels/common/planning.hpp"
#include "kernels/nnue/stages.hpp"
#include "kernels/nnue/traffic.hpp"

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

/// The sizes, up to the batch, for a block's part of the rows. They lie close together where whole shared
/// memories are reached (64, 99, 163 and 227 KB at 32 columns), since the number of parts decides how evenly
/// the blocks fill the last wave.
std::vector<int> tile_sizes(const LayerProblem& problem);

/// The size whose waves of `slices` blocks for each tile take least, where a block costs its rows and
/// `overhead` rows more.
int best_tile(const LayerTarget& target, const std::vector<int>& sizes, std::int64_t slices, int overhead);

/// The steps of hot_rows.cuh but the first, for counters that start at zero.
void add_hot_row_steps(Plan& plan, const LayerProblem& problem, int hot, int sample_rows);

/// The counts from `sizes` that are worth having for this table.
std::vector<int> hot_counts(const LayerProblem& problem, std::vector<int> sizes);

}  // namespace sparsesmith
