#include "tests/support/chess_games.hpp"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "core/numbers.hpp"

namespace sparsesmith::feed {
namespace {

using chess::pawn, chess::knight, chess::bishop, chess::rook, chess::queen, chess::king;

bool is_attacking(const Ply& ply, int from, int to) {
  const int files = to % 8 - from % 8, ranks = to / 8 - from / 8, type = ply.at(from) / 2;
  const int distance = std::max(std::abs(files), std::abs(ranks));
  if (type == pawn) return std::abs(files) == 1 && ranks == 1 - 2 * ply.at(from);
  if (type == knight) return std::abs(files * ranks) == 2;
  if (type == king || distance == 0) return distance == 1;
  if (!(files * ranks == 0 && type != bishop) && !(std::abs(files) == std::abs(ranks) && type != rook))
    return false;
  for (int step = 1; step < distance; ++step) {
    if (ply.at(from + step * (to - from) / distance) >= 0) return false;
  }
  return true;
}

bool is_checked(const Ply& ply, int colour, bool by_sliders_alone) {
  const auto own_king =
      static_cast<int>(std::ranges::find(ply.squares, 2 * king + colour) - ply.squares.begin());
  return std::ranges::any_of(ply.squares_of(1 - colour), [&](int from) {
    const int type = ply.at(from) / 2;
    return (!by_sliders_alone || (type >= bishop && type <= queen)) && is_attacking(ply, from, own_king);
  });
}

bool is_playable(const Ply& ply, const Move& move) {
  if (move.kind != Move::castling) return ply.at(move.to) / 2 != king;
  for (int square = std::min(move.from, move.to) + 1; square < std::max(move.from, move.to); ++square) {
    if (ply.at(square) >= 0) return false;
  }
  return true;
}

/// Gives false if the side to move has no move.
bool choose_move(Ply& ply, Random& random) {
  std::vector<Move> all, special;
  for (const int from : ply.squares_of(ply.mover)) {
    for (const Move& move : ply.moves_from(from)) {
      if (!is_playable(ply, move)) continue;
      all.push_back(move);
      const bool is_double_step = ply.at(from) / 2 == pawn && std::abs(move.to - from) == 16;
      if (move.kind != Move::plain || (is_double_step && ply.number > 20)) special.push_back(move);
    }
  }
  if (all.empty()) return false;
  const std::vector<Move>& moves = special.empty() || random.below(3) == 0 ? all : special;
  ply.move = moves[random.below(moves.size())];
  return true;
}

}  // namespace

std::vector<int> Ply::squares_of(int colour) const {
  std::vector<int> found;
  for (int square = 0; square < 64; ++square) {
    if (at(square) >= 0 && at(square) % 2 == colour) found.push_back(square);
  }
  return found;
}

std::vector<Move> Ply::moves_from(int from) const {
  const int type = at(from) / 2, ahead = mover == 0 ? 8 : -8;
  std::vector<Move> moves;
  for (int to = 0; to < 64; ++to) {
    const bool is_empty = at(to) < 0, is_attacked = is_attacking(*this, from, to);
    if (!is_empty && at(to) % 2 == mover) continue;
    if (type != pawn) {
      if (is_attacked) moves.push_back({Move::plain, from, to});
      continue;
    }
    const bool is_double_step = to == from + 2 * ahead && from / 8 == 1 + 5 * mover && at(from + ahead) < 0;
    if (!(is_attacked ? !is_empty || to == en_passant : is_empty && (to == from + ahead || is_double_step)))
      continue;
    if (to >= 8 && to < 56) {
      moves.push_back({to == en_passant ? Move::en_passant : Move::plain, from, to});
      continue;
    }
    for (int promoted = knight; promoted <= queen; ++promoted)
      moves.push_back({Move::promotion, from, to, promoted});
  }
  for (const int corner : castling_rooks) {
    if (type == king && corner / 56 == mover) moves.push_back({Move::castling, from, corner});
  }
  return moves;
}

bool Ply::is_in_check() const {
  return is_checked(*this, mover, false);
}

Ply Ply::next() const {
  Ply after{squares, 1 - mover, -1, castling_rooks, number + 1, 0, -result};
  const int piece = std::exchange(after.at(move.from), -1);
  after.at(move.to) = move.kind == Move::promotion ? 2 * move.promoted + mover : piece;
  if (move.kind == Move::en_passant) after.at(move.to ^ 8) = -1;
  if (move.kind == Move::castling) {
    after.at(move.to) = -1;
    after.at(56 * mover + (move.to > move.from ? 6 : 2)) = piece;
    after.at(56 * mover + (move.to > move.from ? 5 : 3)) = 2 * rook + mover;
  }
  std::erase_if(after.castling_rooks, [&](int corner) {
    return corner == move.from || corner == move.to || piece == 2 * king + corner / 56;
  });
  if (piece / 2 != pawn || std::abs(move.to - move.from) != 16) return after;
  for (const int from : after.squares_of(after.mover)) {
    if (after.at(from) / 2 != pawn || !is_attacking(after, from, move.to ^ 8)) continue;
    Ply taking = after;
    taking.move = {Move::en_passant, from, move.to ^ 8};
    if (!is_checked(taking.next(), after.mover, true)) after.en_passant = move.to ^ 8;
  }
  return after;
}

Position Ply::decoded() const {
  chess::Board board{};
  for (const int colour : {0, 1}) {
    for (const int square : squares_of(colour)) board.put(square, at(square) / 2, colour);
  }
  return {board,
          static_cast<std::int16_t>(score),
          static_cast<std::uint16_t>(number),
          static_cast<std::int8_t>(result),
          static_cast<std::uint8_t>(mover),
          move.from != move.to && at(move.to) >= 0 && at(move.to) % 2 != mover};
}

Ply ply_from(std::string_view placement, int mover) {
  Ply ply{.mover = mover, .number = mover};
  ply.squares.fill(-1);
  for (int order = 0; const char letter : placement) {
    if (letter >= '1' && letter <= '8') {
      order += letter - '0';
    } else if (letter != '/') {
      ply.at(order++ ^ 56) = static_cast<int>(std::string_view("PpNnBbRrQqKk").find(letter));
    }
  }
  for (const int corner : {0, 7, 56, 63}) {
    const int colour = corner / 56;
    if (ply.at(corner) == 2 * rook + colour && ply.at(4 + 56 * colour) == 2 * king + colour)
      ply.castling_rooks.push_back(corner);
  }
  return ply;
}

std::vector<Plies> random_games(int count, std::uint64_t seed) {
  constexpr const char* starts[] = {"rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR",
                                    "r3k2r/1pp1pp1p/8/P2P2P1/p2p2p1/8/1PP1PP1P/R3K2R",
                                    "8/2p1p3/8/KP1P3r/R3p1pk/8/3P1P2/8"};
  Random random(seed);
  std::vector<Plies> games;
  while (std::ssize(games) < count) {
    Ply ply = ply_from(starts[random.below(std::size(starts))], static_cast<int>(random.below(2)));
    ply.result = static_cast<int>(random.below(3)) - 1;
    const std::size_t skipped = random.below(2) * random.below(12), end = skipped + 1 + random.below(200);
    Plies game;
    for (std::size_t i = 0; i < end && choose_move(ply, random); ++i, ply = ply.next()) {
      const std::size_t range = random.below(16) == 0 ? INT16_MAX : 400;
      ply.score = static_cast<int>(random.below(2 * range + 1) - range);
      if (i >= skipped) game.push_back(ply);
    }
    if (!game.empty()) games.push_back(game);
  }
  return games;
}

std::vector<Position> positions_of(const std::vector<Plies>& games) {
  std::vector<Position> positions;
  for (const Plies& game : games) std::ranges::transform(game, std::back_inserter(positions), &Ply::decoded);
  return positions;
}

bool operator==(const Position& first, const Position& second) {
  const auto fields = [](const Position& p) {
    return std::tuple(std::to_array(p.board.planes), p.board.black, p.score, p.ply, p.result, p.mover,
                      p.takes);
  };
  return fields(first) == fields(second);
}

}  // namespace sparsesmith::feed
