// Stockfish's fused layer: two views of one table, mixed, clamped and multiplied in halves, and a PSQT sum
// for each view. docs/operations.md has the contract. Index row 2p is White's view of position p, and row
// 2p + 1 is Black's.
#pragma once

#include "core/config.hpp"
#include "core/operation.hpp"
#include "kernels/common/ends.hpp"
#include "kernels/double_transformer/state.h"

namespace sparsesmith {

const Operation& double_transformer_operation();
Ends double_transformer_ends(const Problem& problem);

/// The format of the state that a forward config saves.
inline int saved_format_of(const Config& config) {
  return config.is("saves", "sums") ? transformer::sums_format : transformer::factors_format;
}

}  // namespace sparsesmith
