// Guesses at the bytes that the families' kernels move. A plan cannot see the indices, so these assume a
// typical chess batch.
#pragma once

#include "kernels/nnue/problem.hpp"

namespace sparsesmith {

/// One float for each column of each entry.
double gathered_bytes(const LayerProblem& problem);
double batch_bytes(const LayerProblem& problem);
double table_bytes(const LayerProblem& problem);

/// The cost of a group's access over its useful bytes, where the hardware moves `unit` bytes at least.
double narrowness(const Config& config, int unit);

/// What handing an index round costs, beside the vectors that it then fetches.
double shuffle_overhead(const Config& config, int vectors_per_chunk = 1);

/// Gives the traffic of a gather with the config's slice and loads in flight. It reads through L1, and a
/// share `missed` comes from L2.
Traffic gather_traffic(const LayerProblem& problem, const Config& config, double missed,
                       int vectors_per_chunk = 1);

}  // namespace sparsesmith
