#pragma once

#include "core/family.hpp"
#include "kernels/nnue/board_features/args.h"

namespace sparsesmith {

struct BoardProblem : ProblemBase {
  std::int64_t piece_tables = 0;
  bool attacks = false, pairs = false;

  std::int64_t slots() const { return chess::row_slots(static_cast<int>(piece_tables), attacks, pairs); }
};

using BoardTarget = TargetOf<BoardProblem>;

const Operation& board_features_operation();

/// Gives random tables, and the rows that a plain walk over each board's squares finds in them.
Example board_example(const BoardProblem& problem, const IndexRows& batch, std::uint64_t seed);

}  // namespace sparsesmith
