// Decodes the chains of one binpack chunk. One move is a long run of dependent instructions, so it is cut
// into stages, which a caller can interleave with other chunks'. A common move takes no branch that depends
// on the data.
#pragma once

#include <utility>

#include "feed/decoders.hpp"
#include "feed/game.hpp"

namespace sparsesmith::feed::avx512 {
class ChunkLanes;
}

namespace sparsesmith::feed::binpack {

using namespace chess;

inline constexpr std::size_t stem_bytes = 34;

inline std::uint64_t big_endian(const unsigned char* bytes) {
  return __builtin_bswap64(little_endian<std::uint64_t>(bytes));
}

inline int unzig(unsigned number) {
  return static_cast<int>(number >> 1) ^ -static_cast<int>(number & 1);
}

/// The next 57 bits or more of a chain, from the top down.
struct Window {
  std::uint64_t bits;
  std::size_t used = 0;

  void drop(int width) {
    bits <<= width;
    used += static_cast<std::size_t>(width);
  }

  /// The choice may be out of range. There must be at least one option.
  unsigned choose(unsigned options) {
    const int width = highest(2 * options - 1);
    const auto choice = static_cast<unsigned>(bits >> 1 >> (63 - width));
    drop(width);
    return choice;
  }

  /// Whether one of the next four groups of five bits ends a number.
  bool has_number() const { return (~bits & group_flags) != 0; }

  unsigned number() {
    const int width = 68 - highest(~bits & group_flags);
    const std::uint64_t groups = bits & ~(~0ULL >> width);
    drop(width);
    return (groups >> 59 & 0xf) | (groups >> 50 & 0xf0) | (groups >> 41 & 0xf00) | (groups >> 32 & 0xf000);
  }

  static constexpr std::uint64_t group_flags = 1ULL << 63 | 1ULL << 58 | 1ULL << 53 | 1ULL << 48;
};

class Chunk {
 public:
  explicit Chunk(const Source& source)
      : source_(&source), bytes_(source.bytes.data()), end_(8 * source.bytes.size()), blocks_(source) {}

  /// Gives false at the chunk's end. Otherwise the four stages below decode its next position.
  bool has_move(const AttackTables& tables) {
    while (left_ == 0) [[unlikely]] {
      if (!start_chain(tables)) return false;
    }
    return true;
  }

  template <class Bits>
  void choose_piece(const Bits& bits) {
    Window window{big_endian(bytes_ + bit_ / 8) << bit_ % 8};
    const auto pieces = static_cast<unsigned>(count(own_)), choice = window.choose(pieces);
    check(choice < pieces, "a move names a piece that its side does not have");
    window_ = window;
    from_ = static_cast<unsigned>(bits.nth(own_, choice));
  }

  void find_targets(const AttackTables& tables) {
    const auto& [steps, captures, double_step, promotions] = tables.reach[pieces_[from_]][from_];
    const Squares occupied = own_ | enemy_, passing = captures & ~steps & game_.en_passant;
    targets_ =
        ((steps & ~occupied) | (captures & enemy_) | passing) & ~tables.hidden_from(from_, occupied & steps);
    // A double step needs care only beside an enemy.
    special_ = passing | promotions | (double_step & (enemy_ << 1 | enemy_ >> 1));
    promotion_bits_ = promotions != 0 ? 2 : 0;
  }

  template <class Bits>
  void choose_target(const Bits& bits) {
    static constexpr Squares home_ranks[12] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xffULL << 56};
    const Squares rights = game_.castling_rooks & home_ranks[pieces_[from_]];
    const auto steps = static_cast<unsigned>(count(targets_)) << promotion_bits_,
               moves = steps + static_cast<unsigned>(count(rights));
    check(moves > 0, "a move names a piece that cannot move");
    choice_ = window_.choose(moves);
    if (choice_ < steps) [[likely]] {
      to_ = static_cast<unsigned>(bits.nth(targets_, choice_ >> promotion_bits_));
    } else {
      check(choice_ < moves, "a move names a target that its piece does not have");
      to_ = static_cast<unsigned>(bits.nth(rights, choice_ - steps));
      special_ = rights;
    }
  }

  void finish_move(const AttackTables& tables) {
    Window window = window_;
    check(window.has_number(), "a score has more than 16 bits");
    score_ = static_cast<std::int16_t>(unzig(window.number()) - score_);
    check(bit_ + window.used <= end_, "a chain runs past the end of its chunk");
    bit_ += window.used;
    --left_;
    const Squares landing = 1ULL << to_, touched = 1ULL << from_ | landing;
    give((enemy_ & landing) != 0);
    if ((landing & (special_ | own_ | (game_.board.planes[1] & game_.board.planes[2]))) != 0) [[unlikely]]
      return play_special();
    const std::uint8_t piece = pieces_[from_];
    BoardWords words;
    std::memcpy(&words, &game_.board, sizeof words);
    words = (words & ~touched) | (tables.filled[piece] & landing);
    std::memcpy(&game_.board, &words, sizeof words);
    game_.end_turn(touched);
    own_ = std::exchange(enemy_, own_ ^ touched) & ~landing;
    pieces_[to_] = piece;
  }

 private:
  friend class avx512::ChunkLanes;

  void check(bool condition, const char* cause) const {
    if (!condition) [[unlikely]]
      refuse(cause);
  }

  [[noreturn, gnu::noinline]] void refuse(const char* cause) const { throw Damage{source_, bit_ / 8, cause}; }

  void give(bool takes) {
    blocks_.add({game_.board, score_, ply_++, result_, static_cast<std::uint8_t>(game_.mover), takes});
    result_ = static_cast<std::int8_t>(-result_);
  }

  /// A chain's last move is never played, so it may be absent or illegal.
  void play(const Move& move) {
    if (left_ == 0) return;
    const Squares unchanged = game_.board.occupied() & ~(only(move.from) | only(move.to));
    check(game_.play(move), impossible_move);
    own_ = game_.board.of_colour(game_.mover);
    enemy_ = game_.board.occupied() ^ own_;
    for (Squares rest = (own_ | enemy_) & ~unchanged; rest != 0; rest &= rest - 1)
      pieces_[lowest(rest)] = static_cast<std::uint8_t>(game_.board.piece_at(lowest(rest)));
  }

  [[gnu::noinline]] void play_special() {
    const auto from = static_cast<int>(from_), to = static_cast<int>(to_);
    const bool is_pawn = pieces_[from] / 2 == pawn;
    const Move::Kind kind = choice_ >> promotion_bits_ >= static_cast<unsigned>(count(targets_))
                                ? Move::castling
                            : promotion_bits_ != 0                    ? Move::promotion
                            : is_pawn && game_.en_passant == only(to) ? Move::en_passant
                                                                      : Move::plain;
    play({kind, from, to, knight + static_cast<int>(choice_ & 3)});
  }

  /// Gives the piece that a stem's nibble stands for. The last four also say more of the position.
  int piece_of(int square, int nibble) {
    if (nibble < 12) [[likely]]
      return nibble;
    if (nibble == 12) {
      game_.en_passant = only(square ^ 8);
      return square >> 3 == 3 ? 0 : 1;
    }
    if (nibble == 15) {
      game_.mover = 1;
      return 2 * king + 1;
    }
    const int corner = 56 * (nibble - 13);
    game_.castling_rooks |= only(square == corner ? corner : corner + 7);
    return 2 * rook + nibble - 13;
  }

  bool start_chain(const AttackTables& tables) {
    bit_ = (bit_ + 7) / 8 * 8;
    if (bit_ + 8 * stem_bytes > end_) {
      blocks_.flush();
      return false;
    }
    const unsigned char* stem = bytes_ + bit_ / 8;
    const auto word = [&](int offset) { return static_cast<unsigned>(big_endian(stem + offset) >> 48); };
    game_ = {};
    BoardWords words{};
    const auto place = [&](int square, int nibble) {
      const int piece = piece_of(square, nibble);
      pieces_[square] = static_cast<std::uint8_t>(piece);
      words |= tables.filled[piece] & only(square);
    };
    check(for_each_nibble(big_endian(stem), stem + 8, place), unsound_board);
    std::memcpy(&game_.board, &words, sizeof words);
    check(game_.board.is_sound(), unsound_board);
    check(word(28) >> 14 != 3, unknown_result);
    const auto packed = static_cast<int>(word(24));
    const Move move{static_cast<Move::Kind>(packed >> 14), packed >> 8 & 63, packed >> 2 & 63,
                    knight + (packed & 3)};
    score_ = static_cast<std::int16_t>(unzig(word(26)));
    result_ = static_cast<std::int8_t>(unzig(word(28) >> 14));
    ply_ = word(28) & 0x3fff;
    left_ = word(32);
    give(game_.takes(move));
    play(move);
    bit_ += 8 * stem_bytes;
    return true;
  }

  const Source* source_;
  const unsigned char* bytes_;
  std::size_t bit_ = 0, end_;
  Game game_;
  Squares own_ = 0, enemy_ = 0;
  unsigned left_ = 0;  ///< The chain has so many more positions.
  std::int16_t score_ = 0;
  std::uint16_t ply_ = 0;
  std::int8_t result_ = 0;
  std::uint8_t pieces_[64]{};  ///< It is stale on empty squares.

  // The stages of one move leave these for each other.
  Window window_{};
  unsigned from_ = 0, to_ = 0, choice_ = 0, promotion_bits_ = 0;
  Squares targets_ = 0, special_ = 0;

  Blocks blocks_;
};

}  // namespace sparsesmith::feed::binpack

namespace sparsesmith::feed::avx512 {
/// Only x86-64 has it.
void decode_binpack(std::span<binpack::Chunk> chunks);
}  // namespace sparsesmith::feed::avx512
