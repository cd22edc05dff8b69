#pragma once

#include <cstdint>

#include "core/chess_board.h"

namespace sparsesmith::feed {

/// One training position. Its score and result are for the side to move.
struct Position {
  chess::Board board;
  std::int16_t score;
  std::uint16_t ply;
  std::int8_t result;  ///< It is 1 for a win, 0 for a draw and -1 for a loss.
  std::uint8_t mover;  ///< The colour of the side to move.
  bool takes;          ///< Whether the move that was played lands on an enemy piece.
};

static_assert(sizeof(Position) == 40);

}  // namespace sparsesmith::feed
