// Stockfish's fused layer: two views of one table, mixed, clamped and multiplied in halves, and a PSQT sum
// for each view. docs/operations.md has the contract. Index row 2p is White's view of position p, and row
// 2p + 1 is Black's.
#pragma once

#include "core/operation.hpp"
#include "kernels/common/ends.hpp"

namespace sparsesmith {

const Operation& double_transformer_operation();
Ends double_transformer_ends(const Problem& problem);

}  // namespace sparsesmith
