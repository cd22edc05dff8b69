// The double transformer over several tables, with virtual rows and rounding. docs/operations.md has the
// contract. Forward packs the rows that the batch touches and then runs the double transformer's kernels.
#pragma once

#include "kernels/nnue/composed_transformer/args.h"
#include "kernels/nnue/layer/stages.hpp"

namespace sparsesmith {

const Operation& composed_transformer_operation();

std::int64_t total_rows(const TableParts& parts);

/// The fields of one table's weights and of their gradient.
Field<Tensor> weight_field(int table);
Field<Tensor> grad_weight_field(int table);

/// Adds the packing and the folding of virtual rows to the double transformer's stages.
Stages with_composed_table(Stages stages, const LayerProblem& problem);

/// The CPU's forms of what packing.cuh and folding.cuh do.
/// Sets a flag for each table row: whether the batch has it.
void flag_on_host(const LayerProblem& problem, const Args& args, bool* flags);
void pack_on_host(const LayerProblem& problem, Plan& plan);
LayerArgs packed_on_host(const LayerProblem& problem, const LayerArgs& args);
void fold_on_host(const LayerProblem& problem, const ComposedTransformerArgs& args, std::int64_t block,
                  std::int64_t floats_per_block);

}  // namespace sparsesmith
