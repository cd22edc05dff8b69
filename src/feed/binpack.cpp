// Decodes binpack's chains. A common move takes no branch that depends on the data, so the processor can run
// ahead into the next chunk's move.
#include <vector>

#include "feed/decoders.hpp"
#include "feed/game.hpp"

namespace sparsesmith::feed {
namespace {

using namespace chess;

constexpr std::size_t stem_bytes = 34;

std::uint64_t big_endian(const unsigned char* bytes) {
  return __builtin_bswap64(little_endian<std::uint64_t>(bytes));
}

int unzig(unsigned number) {
  return static_cast<int>(number >> 1) ^ -static_cast<int>(number & 1);
}

/// The next 57 bits or more of a chain, from the top down.
struct Window {
  std::uint64_t bits;
  int used = 0;

  void drop(int width) {
    bits <<= width;
    used += width;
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

  /// Decodes one position, or gives false at the chunk's end.
  template <class Bits>
  bool advance(const Bits& bits) {
    if (left_ == 0) [[unlikely]]
      return start_chain();
    const Board& board = game_.board;
    const int mover = game_.mover;
    const Squares occupied = board.occupied(), own = board.of_colour(mover), enemy = occupied ^ own;
    Window window{big_endian(bytes_ + bit_ / 8) << bit_ % 8};

    const auto pieces = static_cast<unsigned>(count(own)), piece = window.choose(pieces);
    check(piece < pieces, "a move names a piece that its side does not have");
    const int from = bits.nth(own, piece), type = board.type_at(from);

    const Squares if_pawn = -static_cast<Squares>(type == pawn), file = file_a << (from & 7);
    const Squares closed_to_pawn = (file & occupied) | ~(file | enemy | game_.en_passant);
    const Squares reach = bits.tables.reach[2 * type + mover][from];
    const Squares targets =
        reach & ~(bits.hidden_from(from, occupied & reach) | (closed_to_pawn & if_pawn) | (own & ~if_pawn));
    const Squares rights = game_.castling_rooks & 0xffULL << 56 * mover & -static_cast<Squares>(type == king);
    const int promotion_bits = (reach & if_pawn & back_ranks) != 0 ? 2 : 0;
    const auto steps = static_cast<unsigned>(count(targets)) << promotion_bits,
               moves = steps + static_cast<unsigned>(count(rights));
    check(moves > 0, "a move names a piece that cannot move");
    const unsigned choice = window.choose(moves);
    check(choice < moves, "a move names a target that its piece does not have");
    const bool castles = choice >= steps;
    const int to = castles ? bits.nth(rights, choice - steps) : bits.nth(targets, choice >> promotion_bits);

    check(window.has_number(), "a score has more than 16 bits");
    score_ = static_cast<std::int16_t>(unzig(window.number()) - score_);
    check(bit_ + static_cast<std::size_t>(window.used) <= end_, "a chain runs past the end of its chunk");
    bit_ += static_cast<std::size_t>(window.used);
    --left_;
    give((enemy >> to & 1) != 0);

    // A double step needs care only beside an enemy pawn.
    const Squares landing = only(to), beside = landing << 1 | landing >> 1;
    const Squares if_double = -static_cast<Squares>((from ^ to) == 16);
    const Squares special = if_pawn & ((landing & (back_ranks | game_.en_passant)) |
                                       (if_double & beside & enemy & board.of_type(pawn)));
    if ((special | (landing & (own | (board.planes[1] & board.planes[2])))) != 0) [[unlikely]] {
      const Move::Kind kind = castles                                       ? Move::castling
                              : promotion_bits != 0                         ? Move::promotion
                              : (landing & game_.en_passant & if_pawn) != 0 ? Move::en_passant
                                                                            : Move::plain;
      play({kind, from, to, knight + static_cast<int>(choice & 3)});
    } else {
      game_.board.clear(only(from) | landing);
      game_.board.put(to, type, mover);
      game_.end_turn(only(from) | landing);
    }
    return true;
  }

 private:
  void check(bool condition, const char* cause) const {
    if (!condition) [[unlikely]]
      throw Damage{source_, bit_ / 8, cause};
  }

  void give(bool takes) {
    blocks_.add({game_.board, score_, ply_++, result_, static_cast<std::uint8_t>(game_.mover), takes});
    result_ = static_cast<std::int8_t>(-result_);
  }

  /// A chain's last move is never played, so it may be absent or illegal.
  void play(const Move& move) { check(left_ == 0 || game_.play(move), impossible_move); }

  void place(int square, int nibble) {
    if (nibble == 12) {
      game_.board.put(square, pawn, square >> 3 == 3 ? 0 : 1);
      game_.en_passant = only(square ^ 8);
    } else if (nibble == 13 || nibble == 14) {
      const int corner = 56 * (nibble - 13);
      game_.board.put(square, rook, nibble - 13);
      game_.castling_rooks |= only(square == corner ? corner : corner + 7);
    } else {
      game_.board.put(square, nibble == 15 ? king : nibble / 2, nibble % 2);
      if (nibble == 15) game_.mover = 1;
    }
  }

  [[gnu::noinline]] bool start_chain() {
    bit_ = (bit_ + 7) / 8 * 8;
    if (bit_ + 8 * stem_bytes > end_) {
      blocks_.flush();
      return false;
    }
    const unsigned char* stem = bytes_ + bit_ / 8;
    const auto word = [&](int offset) { return static_cast<unsigned>(big_endian(stem + offset) >> 48); };
    game_ = {};
    check(
        for_each_nibble(big_endian(stem), stem + 8, [&](int square, int nibble) { place(square, nibble); }) &&
            game_.board.is_sound(),
        unsound_board);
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
  unsigned left_ = 0;  ///< The chain has so many more positions.
  std::int16_t score_ = 0;
  std::uint16_t ply_ = 0;
  std::int8_t result_ = 0;
  Blocks blocks_;
};

}  // namespace

void decode_chunks(std::span<const Source* const> sources, Instructions instructions) {
  std::vector<Chunk> chunks;
  chunks.reserve(sources.size());
  for (const Source* source : sources) chunks.emplace_back(*source);
  with_instructions(instructions, [&](const auto& bits) {
    for (Chunk *const first = chunks.data(), *end = first + chunks.size(); end != first;) {
      for (Chunk* chunk = first; chunk < end; ++chunk) {
        if (!chunk->advance(bits)) [[unlikely]]
          *chunk = *--end;
      }
    }
  });
}

}  // namespace sparsesmith::feed
