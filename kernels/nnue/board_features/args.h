// The arguments of board-features and the layout of its tables, which docs/operations.md describes.
#pragma once

#include "core/chess_board.h"

namespace sparsesmith {

struct BoardArgs : Args {
  Tensor boards;
  Tensor piece_tables, attack_table, pair_table;
  Tensor white, black;
};

constexpr unsigned unsound_board_fault = fault_kind<'b', 'o', 'r', 'd'>;
constexpr unsigned full_row_fault = fault_kind<'f', 'u', 'l', 'l'>;

namespace chess {

/// A placed piece is 64 times the piece, plus its square. A placed pawn is thus below 128.
constexpr int placed_pieces = 12 * 64, placed_pawns = 2 * 64;
/// Each table has a part for each view, and within that for each square or half of the view's own king.
constexpr int piece_table_size = 2 * 64 * placed_pieces,
              attack_table_size = 4 * placed_pieces * placed_pieces,
              pair_table_size = 4 * placed_pawns * placed_pawns;
constexpr int relation_slots = 128, most_piece_tables = 4, most_attacked = 8, most_paired = 17;

SPARSESMITH_SHARED constexpr int row_slots(int piece_tables, bool attacks, bool pairs) {
  return piece_tables * most_pieces + (attacks ? relation_slots : 0) + (pairs ? relation_slots : 0);
}

SPARSESMITH_SHARED int placed_at(const Board& board, int square) {
  return 64 * board.piece_at(square) + square;
}

/// The parts of the tables that one view of one board reads.
struct ViewTables {
  SPARSESMITH_SHARED ViewTables(const Board& board, int view) {
    const int square = lowest(board.of_type(king) & board.of_colour(view)),
              half = 2 * view + (square >> 2 & 1);
    pieces = (64 * view + square) * placed_pieces;
    attacks = half * placed_pieces * placed_pieces;
    pairs = half * placed_pawns * placed_pawns;
  }

  int pieces, attacks, pairs;
};

/// Gives the pieces that the one on `square` attacks. A pawn also counts the piece just ahead, and
/// a king counts none.
SPARSESMITH_SHARED Squares attacked_from(const Board& board, int square) {
  const int type = board.type_at(square), colour = static_cast<int>(board.black >> square & 1);
  const Squares ahead = type != pawn ? 0 : colour == 0 ? only(square) << 8 : only(square) >> 8;
  return type == king ? 0 : (attacks(type, colour, square, board.occupied()) | ahead) & board.occupied();
}

/// For a pawn, gives the pawns on higher squares of its own file and the adjacent ones.
SPARSESMITH_SHARED Squares paired_from(const Board& board, int square) {
  const Squares pawns = board.of_type(pawn), file = file_a << (square & 7);
  const Squares files = file | (file & ~file_h) << 1 | (file & ~file_a) >> 1;
  return (pawns >> square & 1) == 0 ? 0 : pawns & files & ~(2 * only(square) - 1);
}

}  // namespace chess
}  // namespace sparsesmith
