// The double transformer over several tables, with virtual rows and rounding. docs/operations.md has the
// contract. Forward packs the rows that the batch touches and then runs the double transformer's kernels.
#pragma once

#include "kernels/common/ends.hpp"

namespace sparsesmith {

Ends composed_transformer_ends(const Problem& problem);

/// The CPU's forms of what packing.cuh and folding.cuh do.
void pack_on_host(const Problem& problem, Plan& plan);
Args packed_on_host(const Problem& problem, Args args);
void fold_on_host(const Problem& problem, const Args& args, std::int64_t block,
                  std::int64_t floats_per_block);

}  // namespace sparsesmith
