#include "feed/game.hpp"

#include <cstdlib>

namespace sparsesmith::feed {
namespace {

using namespace chess;

bool castle(Board& board, int mover, const Move& move) {
  const int corner = 56 * mover, king_to = corner + (move.to > move.from ? 6 : 2),
            rook_to = corner + (move.to > move.from ? 5 : 3);
  if (board.piece_at(move.from) != 2 * king + mover || board.piece_at(move.to) != 2 * rook + mover ||
      (move.from & 56) != corner || (move.to & 56) != corner)
    return false;
  board.clear(only(move.from) | only(move.to));
  if ((board.occupied() & (only(king_to) | only(rook_to))) != 0) return false;
  board.put(king_to, king, mover);
  board.put(rook_to, rook, mover);
  return true;
}

bool displace(Board& board, int mover, const Move& move) {
  const int type = board.type_at(move.from);
  if ((board.of_colour(mover) & (only(move.from) | only(move.to))) != only(move.from)) return false;
  if (move.kind != Move::plain && type != pawn) return false;
  if (move.kind == Move::promotion && (only(move.to) & back_ranks) == 0) return false;
  if (move.kind == Move::en_passant) {
    if (board.type_at(move.to) >= 0 || board.piece_at(move.to ^ 8) != 2 * pawn + 1 - mover) return false;
    board.clear(only(move.to ^ 8));
  }
  board.clear(only(move.from) | only(move.to));
  board.put(move.to, move.kind == Move::promotion ? move.promoted : type, mover);
  return true;
}

/// Whether some pawn of `taker` can take on `square` without opening a slider's line to its king.
bool can_take_en_passant(const Board& board, int taker, int square) {
  const Squares own = board.of_colour(taker), queens = board.of_type(queen);
  const int own_king = lowest(own & board.of_type(king));
  for (Squares pawns = own & board.of_type(pawn) & attacks(pawn, 1 - taker, square, 0); pawns != 0;
       pawns &= pawns - 1) {
    const Squares after = (board.occupied() ^ only(lowest(pawns)) ^ only(square ^ 8)) | only(square);
    const Squares checkers = (attacks(bishop, taker, own_king, after) & (board.of_type(bishop) | queens)) |
                             (attacks(rook, taker, own_king, after) & (board.of_type(rook) | queens));
    if ((checkers & ~own) == 0) return true;
  }
  return false;
}

}  // namespace

bool Game::play(const Move& move) {
  Board after = board;
  if (!(move.kind == Move::castling ? castle : displace)(after, mover, move) || !after.is_sound())
    return false;
  const bool is_double_step = board.type_at(move.from) == pawn && std::abs(move.to - move.from) == 16;
  board = after;
  end_turn(only(move.from) | only(move.to));
  if (is_double_step && can_take_en_passant(board, mover, move.to ^ 8)) en_passant = only(move.to ^ 8);
  return true;
}

}  // namespace sparsesmith::feed
