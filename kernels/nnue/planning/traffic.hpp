// Guesses at the bytes that the families' kernels move. A plan cannot see the indices, so these assume a
// typical chess batch.
#pragma once

#include "kernels/nnue/layer/problem.hpp"

namespace sparsesmith {

/// Gives the bytes that a gather reads: one float for each column of each entry.
double gathered_bytes(const LayerProblem& problem);
double batch_bytes(const LayerProblem& problem);
double table_bytes(const LayerProblem& problem);

/// Gives the ratio of moved to useful bytes in a group's access, where the hardware moves at least `unit`
/// bytes.
double narrowness(const Config& config, int unit);

/// Gives the factor by which shuffling each index to a group's lanes adds to the cost of the loads.
double shuffle_overhead(const Config& config, int vectors_per_chunk = 1);

/// Gives the traffic of a gather with the config's slice and loads in flight. It reads through L1, and a
/// share `missed` comes from L2.
Traffic gather_traffic(const LayerProblem& problem, const Config& config, double missed,
                       int vectors_per_chunk = 1);

}  // namespace sparsesmith
