#include "tests/support/chess_files.hpp"

#include <algorithm>
#include <bit>

namespace sparsesmith::feed {
namespace {

/// Fills each byte from its top bit down, as binpack does, or from its lowest bit up, as the others do.
class BitWriter {
 public:
  explicit BitWriter(bool is_from_top) : is_from_top_(is_from_top) {}

  void put(std::integral auto value, int width) {
    for (int i = 0; i < width; ++i, ++used_) {
      if (used_ % 8 == 0) bytes_ += '\0';
      const auto bit =
          static_cast<int>(static_cast<std::uint64_t>(value) >> (is_from_top_ ? width - 1 - i : i) & 1);
      bytes_.back() = static_cast<char>(bytes_.back() | bit << (is_from_top_ ? 7 - used_ % 8 : used_ % 8));
    }
  }

  template <class T>
  void put_choice(const std::vector<T>& options, auto is_chosen) {
    put(std::ranges::find_if(options, is_chosen) - options.begin(),
        static_cast<int>(std::bit_width(options.size() - 1)));
  }

  /// Writes the occupancy and the nibbles.
  void put_pieces(const Ply& ply, auto nibble_at) {
    std::uint64_t occupied = 0;
    std::array<int, 16> packed{};
    for (int square = 0, count = 0; square < 64; ++square) {
      if (ply.at(square) < 0) continue;
      occupied |= 1ULL << square;
      packed.at(static_cast<std::size_t>(count / 2)) |= nibble_at(square) << count % 2 * 4;
      ++count;
    }
    put(occupied, 64);
    for (const int byte : packed) put(byte, 8);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  bool is_from_top_;
  std::string bytes_;
  int used_ = 0;
};

unsigned zigzag(int value) {
  const int wrapped = static_cast<std::int16_t>(value);
  return static_cast<unsigned>(wrapped < 0 ? -2 * wrapped - 1 : 2 * wrapped);
}

bool may_castle(const Ply& ply, int square) {
  return std::ranges::count(ply.castling_rooks, square) > 0;
}

int king_square(const Ply& ply, int colour) {
  return static_cast<int>(std::ranges::find(ply.squares, 2 * chess::king + colour) - ply.squares.begin());
}

std::string chain_of(const Plies& game) {
  BitWriter out(true);
  const Ply& stem = game.front();
  out.put_pieces(stem, [&](int square) {
    if (square == (stem.en_passant ^ 8)) return 12;
    if (may_castle(stem, square)) return 13 + square / 56;
    return stem.mover == 1 && square == king_square(stem, 1) ? 15 : stem.at(square);
  });
  out.put(
      stem.move.kind << 14 | stem.move.from << 8 | stem.move.to << 2 | (stem.move.promoted - chess::knight),
      16);
  out.put(zigzag(stem.score), 16);
  out.put(zigzag(stem.result), 2);
  out.put(stem.number, 14);
  out.put(game.size() - 1, 32);
  for (std::size_t i = 1; i < game.size(); ++i) {
    const Ply& ply = game[i];
    out.put_choice(ply.squares_of(ply.mover), [&](int from) { return from == ply.move.from; });
    out.put_choice(ply.moves_from(ply.move.from), [&](const Move& move) {
      return move.to == ply.move.to && move.promoted == ply.move.promoted;
    });
    unsigned rest = zigzag(ply.score + game[i - 1].score);
    for (; rest >= 16; rest >>= 4) out.put(16 | rest, 5);
    out.put(rest, 5);
  }
  return out.bytes();
}

std::string bin_record_of(const Ply& ply) {
  BitWriter board(false), rest(false);
  board.put(ply.mover | king_square(ply, 0) << 1 | king_square(ply, 1) << 7, 13);
  for (int order = 0; order < 64; ++order) {
    const int piece = ply.at(order ^ 56);
    if (piece < 0) board.put(0, 1);
    if (piece >= 0 && piece / 2 != chess::king) board.put(1 | piece / 2 << 1 | piece % 2 << 4, 5);
  }
  for (const int corner : {7, 0, 63, 56}) board.put(may_castle(ply, corner), 1);
  board.put(ply.en_passant < 0 ? 0 : 1 | ply.en_passant << 1, ply.en_passant < 0 ? 1 : 7);
  board.put((ply.number / 2 + 1) << 6, 23);
  constexpr int kinds[] = {0, 1, 3, 2};
  rest.put(ply.score, 16);
  rest.put(ply.move.to | ply.move.from << 6 | (ply.move.promoted - chess::knight) << 12 |
               kinds[ply.move.kind] << 14,
           16);
  rest.put(ply.number, 16);
  rest.put(ply.result, 16);
  return board.bytes() + std::string(32 - board.bytes().size(), '\0') + rest.bytes();
}

Ply seen_by_mover(const Ply& ply) {
  Ply seen{.score = ply.score, .result = ply.result};
  for (int square = 0; square < 64; ++square)
    seen.at(square ^ 56 * ply.mover) = ply.at(square) < 0 ? -1 : ply.at(square) ^ ply.mover;
  return seen;
}

std::string bullet_record_of(const Ply& ply) {
  BitWriter out(false);
  const Ply seen = seen_by_mover(ply);
  out.put_pieces(seen, [&](int square) { return seen.at(square) / 2 + seen.at(square) % 2 * 8; });
  out.put(seen.score, 16);
  out.put((seen.result + 1) | king_square(seen, 0) << 8 | (king_square(seen, 1) ^ 56) << 16, 48);
  return out.bytes();
}

std::string viri_game_of(const Plies& game) {
  BitWriter out(false);
  const Ply& first = game.front();
  out.put_pieces(first, [&](int square) {
    return (may_castle(first, square) ? 6 : first.at(square) / 2) + first.at(square) % 2 * 8;
  });
  out.put((first.en_passant < 0 ? 64 : first.en_passant) | first.mover << 7, 16);
  out.put(first.number / 2 + 1, 32);
  out.put(1 + first.result * (1 - 2 * first.mover), 16);
  for (const Ply& ply : game) {
    constexpr int kinds[] = {0, 3, 2, 1};
    const Move& move = ply.move;
    out.put(move.from | move.to << 6 | (move.promoted - chess::knight) << 12 | kinds[move.kind] << 14, 16);
    out.put(ply.score * (1 - 2 * ply.mover), 16);
  }
  out.put(0, 32);
  return out.bytes();
}

}  // namespace

std::string encode(Format format, const std::vector<Plies>& games) {
  std::string bytes;
  for (const Plies& game : games) {
    if (format == Format::binpack || format == Format::viriformat) {
      bytes += (format == Format::binpack ? chain_of : viri_game_of)(game);
      continue;
    }
    for (const Ply& ply : game) bytes += (format == Format::bin ? bin_record_of : bullet_record_of)(ply);
  }
  if (format != Format::binpack) return bytes;
  BitWriter size(false);
  size.put(bytes.size(), 32);
  return "BINP" + size.bytes() + bytes;
}

std::vector<Position> positions_in(Format format, const std::vector<Plies>& games) {
  std::vector<Plies> kept = games;
  for (Plies& game : kept) {
    if (format == Format::bulletformat) std::ranges::transform(game, game.begin(), seen_by_mover);
  }
  return positions_of(kept);
}

}  // namespace sparsesmith::feed
