// Random games on an array of squares, which shares no geometry with the decoders.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "feed/game.hpp"
#include "feed/position.hpp"

namespace sparsesmith::feed {

/// A position of a game, with the move that is played from it.
struct Ply {
  /// Each square has twice its piece's type plus its colour, or -1.
  std::array<int, 64> squares{};
  int mover = 0, en_passant = -1;
  std::vector<int> castling_rooks;  ///< The long side's rook comes before the short side's.
  int number = 0, score = 0, result = 0;
  Move move{};

  int at(int square) const { return squares.at(static_cast<std::size_t>(square)); }
  int& at(int square) { return squares.at(static_cast<std::size_t>(square)); }
  std::vector<int> squares_of(int colour) const;
  /// Gives the moves of the piece on `from` in binpack's order, without regard to pins and checks.
  std::vector<Move> moves_from(int from) const;
  bool is_in_check() const;
  /// Gives the position after `move`, without a move or score of its own.
  Ply next() const;
  /// Gives what a decoder must make of it.
  Position decoded() const;
};

using Plies = std::vector<Ply>;

/// `placement` is a FEN's first field. Kings and rooks on their first squares may castle.
Ply ply_from(std::string_view placement, int mover = 0);

/// The games favour castling, promotions and en passant, and some start in the middle of another.
std::vector<Plies> random_games(int count, std::uint64_t seed);

std::vector<Position> positions_of(const std::vector<Plies>& games);

bool operator==(const Position& first, const Position& second);

}  // namespace sparsesmith::feed
