// Playing the moves of a data file, any of which may be damaged.
#pragma once

#include "core/chess_board.h"

namespace sparsesmith::feed {

/// Castling is the king's move to its own rook's square.
struct Move {
  enum Kind { plain, promotion, castling, en_passant };

  Kind kind;
  int from, to;
  int promoted = chess::knight;
};

struct Game {
  chess::Board board{};
  int mover = 0;
  chess::Squares en_passant = 0;
  chess::Squares castling_rooks = 0;  ///< It holds the corners that have a right, as binpack counts them.

  bool takes(const Move& move) const {
    return move.from != move.to && (board.of_colour(1 - mover) >> move.to & 1) != 0;
  }

  /// Gives false, with nothing changed, if the move is not the mover's or would leave the board unsound.
  [[gnu::noinline]] bool play(const Move& move);

  /// Ends the mover's turn. A king's square ends both of its side's rights, and a corner its own.
  void end_turn(chess::Squares touched) {
    const chess::Squares kings = touched & 0x1000000000000010;
    if (castling_rooks != 0) castling_rooks &= ~(touched | kings >> 4 | kings << 3);
    en_passant = 0;
    mover ^= 1;
  }
};

}  // namespace sparsesmith::feed
