// Pieces of spaces and plans that the GPU's gather families share.
#pragma once

#include "kernels/nnue/planning/planning.hpp"

namespace sparsesmith {

/// A gather does little but load, so its groups should cover a whole 128-byte line.
inline constexpr int least_gather_lanes = 8;

/// The `element` type that the gather reads.
int table_type(const LayerProblem& problem, const Config& config);

/// The most elements of that type that a lane may load at once.
int widest_table_vector(const LayerProblem& problem, const Config& config);

/// The choice of table with the widest vectors, as a config of `family`.
Config narrowest_table(const LayerProblem& problem, std::string_view family = {});

/// Adds table (float32 or int16) and planes (rows or slices) where the operation packs its table.
void add_table_choices(Space& space, const LayerProblem& problem);

/// Adds in_flight, rows and occupancy, and a restriction that covers the slice's and the table's choices too.
void add_gather_choices(Space& space, const LayerProblem& problem, int vectors_per_chunk);

/// A kernel that calls `gather_row`, from the choices of `add_slice_choices` and `add_gather_choices`.
Kernel gather_kernel(const LayerTarget& target, const Config& config, std::string name, std::string header,
                     const Constants& more);

/// Adds activation (fused or apart) where the operation has the choice.
void add_epilogue_choices(Space& space, const LayerProblem& problem);

/// Wraps a gather with the operation's epilogue and packing.
Plan forward_plan(const LayerTarget& target, const Config& config, const Step& gather);

/// Adds the operation's packing, if it has any. It packs in planes only if the config has planes=slices.
Plan with_packing(const LayerTarget& target, const Config& config, PackingWish wish, Plan plan);

}  // namespace sparsesmith
