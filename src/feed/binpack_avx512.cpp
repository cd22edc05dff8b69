// Decodes eight binpack chunks at once, one in each 64-bit lane of AVX-512. Every step gives one position of
// each chunk. The lanes take only the common moves. A chain's start, a special move, and anything that may be
// damaged go to the chunk's own decoder, so both decoders give the same positions and the same errors.
#ifdef __x86_64__

#include <array>
#include <vector>

#include "feed/avx512.hpp"
#include "feed/binpack_chunk.hpp"

namespace sparsesmith::feed::avx512 {

using namespace binpack;

/// It is `Window` for all lanes. `end` is the address of the first bit that has not been used.
struct Windows {
  Wide bits, end;

  SPARSESMITH_WIDE static Windows at(Wide start) {
    const Wide bytes = load_from(start >> 3);
    return {left(with_bytes(bytes, 0x0001020304050607), start & in_all(7)), start};
  }

  SPARSESMITH_WIDE Wide choose(Wide options) {
    const Wide unused = leading_zeros(options - in_all(1)), choice = right(bits, unused);
    drop(in_all(64) - unused);
    return choice;
  }

  SPARSESMITH_WIDE LaneMask has_number() const { return meets(~bits, in_all(Window::group_flags)); }

  /// Each group's four bits go to a byte of their own, and two multiplications join the bytes.
  SPARSESMITH_WIDE Wide number() {
    const Wide width = in_all(5) + leading_zeros(~bits & in_all(Window::group_flags));
    const __m512i groups =
        _mm512_multishift_epi64_epi8(raw(in_all(0x2c31363b)), raw(bits & ~right(in_all(~0ULL), width)));
    drop(width);
    const __m512i bytes =
        _mm512_maddubs_epi16(raw(wide(groups) & in_all(0x0f0f0f0f)), raw(in_all(0x10011001)));
    return wide(_mm512_madd_epi16(bytes, raw(in_all(0x01000001))));
  }

  SPARSESMITH_WIDE void drop(Wide width) {
    bits = left(bits, width);
    end += width;
  }
};

/// A leaper's attacks from each file of rank 4, which are then shifted to its own rank.
SPARSESMITH_WIDE Wide from_each_file(int type, int colour) {
  Wide patterns{};
  for (int file = 0; file < 8; ++file) patterns[file] = attacks(type, colour, 24 + file, 0);
  return patterns;
}

struct Patterns {
  Wide knights, kings, pawns[2], diagonals[2][2]{};

  SPARSESMITH_WIDE Patterns()
      : knights(from_each_file(knight, 0)),
        kings(from_each_file(king, 0)),
        pawns{from_each_file(pawn, 0), from_each_file(pawn, 1)} {
    for (int square = 0; square < 64; ++square) {
      const int numbers[] = {((square >> 3) - square % 8) & 15, (square >> 3) + square % 8};
      for (int line = 0; line < 2; ++line)
        diagonals[line][numbers[line] / 8][numbers[line] % 8] |= only(square);
    }
  }
};

/// It is `seen_along` for all lanes. `below` and `above` are the occupied squares on each side of the slider.
SPARSESMITH_WIDE Wide seen(Wide line, Wide below, Wide above) {
  const Wide blockers = line & above,
             nearest = right(in_all(only(63)), leading_zeros((line & below) | in_all(1)));
  return line & (blockers ^ (blockers - nearest));
}

/// A position's last word has its score, ply, result, mover and `takes`.
constexpr int ply_bit = 16, result_bit = 32, mover_bit = 40, takes_bit = 48;
static_assert(8 * (offsetof(Position, takes) - sizeof(Board)) == takes_bit &&
              8 * (offsetof(Position, mover) - sizeof(Board)) == mover_bit &&
              8 * (offsetof(Position, result) - sizeof(Board)) == result_bit &&
              8 * (offsetof(Position, ply) - sizeof(Board)) == ply_bit);

class alignas(64) ChunkLanes {
 public:
  SPARSESMITH_WIDE ChunkLanes(std::span<Chunk> chunks, Position* unused_slots) : chunks_(chunks) {
    active_ = static_cast<LaneMask>((1U << chunks.size()) - 1);
    for (std::size_t lane = 0; lane < wide_lanes; ++lane) {
      slots_[lane] = unused_slots;
      state_.bit[lane] = address_of_bits(chunks.front());
      if (lane >= chunks.size()) continue;
      slots_[lane] = chunks[lane].blocks_.slots();
      take_over(lane);
    }
  }

  bool is_active() const { return active_ != 0; }

  // The four stages below give each chunk's next position.

  SPARSESMITH_WIDE void choose_piece() {
    const auto& [plane_0, plane_1, plane_2, black] = state_.words;
    occupied_ = plane_0 | plane_1 | plane_2;
    is_black_ = meets(state_.labels, in_all(only(mover_bit)));
    own_ = where(is_black_, black, occupied_ ^ black);
    window_ = Windows::at(state_.bit);
    const Wide pieces = counts(own_), choice = window_.choose(pieces);
    is_rare_ = has_en_passant_ | at_least(choice, pieces);
    from_ = nth(own_, choice);
  }

  SPARSESMITH_WIDE void find_targets(const Patterns& patterns) {
    const auto& [plane_0, plane_1, plane_2, black] = state_.words;
    const Wide self = left(in_all(1), from_), enemy = occupied_ ^ own_;
    const Wide pawns = plane_0 & ~(plane_1 | plane_2), kings = plane_1 & plane_2, enemy_pawns = enemy & pawns;
    const LaneMask is_pawn = meets(self, pawns), is_king = meets(self, kings);
    const Wide ahead = for_mover(8, 56), push = rotated(self & pawns, ahead) & ~occupied_;
    const Wide double_step = rotated(push & for_mover(0xffULL << 16, 0xffULL << 40), ahead) & ~occupied_;
    const Wide reach = attacked(patterns, self, is_pawn, is_king);
    targets_ = where(is_pawn, (reach & enemy) | push | double_step, reach & ~own_);
    rights_ = where(is_king, state_.castling_rooks & for_mover(0xff, 0xffULL << 56));
    // A double step needs care only beside an enemy pawn.
    special_ = kings | (double_step & (enemy_pawns << 1 | enemy_pawns >> 1));
    is_rare_ |= is_pawn & meets(targets_, in_all(back_ranks));
  }

  SPARSESMITH_WIDE void choose_target() {
    const Wide steps = counts(targets_), choice = window_.choose(steps + counts(rights_));
    is_rare_ |= at_least(choice, steps);
    to_ = nth(targets_, choice);
  }

  /// The position is number `slot` of its block.
  SPARSESMITH_WIDE void finish_move(std::size_t slot, const PdepBits& bits) {
    const Wide self = left(in_all(1), from_), landing = left(in_all(1), to_), touched = self | landing;
    const LaneMask has_score = window_.has_number();
    const Wide zigzag = window_.number(), change = zigzag >> 1 ^ -(zigzag & in_all(1));
    // A score is the change less the last one, which was for the other side.
    const Wide labels =
        wide(_mm512_mask_sub_epi16(raw(state_.labels), 0x11111111, raw(change), raw(state_.labels)));
    give(slot, where(meets(landing, occupied_), labels | in_all(only(takes_bit)), labels));

    const LaneMask is_whole = has_score & meets(state_.left, state_.left) & at_least(state_.end, window_.end);
    const unsigned rare = (~is_whole | is_rare_ | meets(landing, special_)) & active_;
    for (unsigned rest = rare; rest != 0; rest &= rest - 1)
      hand_back(static_cast<std::size_t>(lowest(rest)), slot);

    // The ply goes up by one, the result changes its sign, and the mover becomes one less itself.
    const __m512i later = _mm512_add_epi16(raw(labels), raw(in_all(only(ply_bit))));
    state_.labels = wide(_mm512_mask_sub_epi8(later, 0x30 * file_a, raw(in_all(only(mover_bit))), later));
#pragma GCC unroll 4
    for (Wide& word : state_.words) word = (word & ~touched) | rotated(word & self, to_ - from_);
    const Wide kings_homes = touched & in_all(0x1000000000000010);
    state_.castling_rooks &= ~(touched | kings_homes >> 4 | kings_homes << 3);
    state_.left -= in_all(1);
    state_.bit = where(active_, window_.end, state_.bit);

    for (unsigned rest = rare; rest != 0; rest &= rest - 1)
      step_alone(static_cast<std::size_t>(lowest(rest)), bits);
    if (slot + 1 == block_positions) flush(active_ & ~rare);
  }

 private:
  /// `bit` and `end` are addresses of bits, so eight times those of bytes.
  struct State {
    Wide words[4], castling_rooks, labels, left, bit, end;
  };

  static Squares address_of_bits(const Chunk& chunk) {
    return 8 * reinterpret_cast<std::uintptr_t>(chunk.bytes_);
  }

  SPARSESMITH_WIDE Wide for_mover(Squares if_white, Squares if_black) const {
    return where(is_black_, in_all(if_black), in_all(if_white));
  }

  /// Gives the squares that each piece attacks, with its own among them if it is a slider.
  SPARSESMITH_WIDE Wide attacked(const Patterns& patterns, Wide self, LaneMask is_pawn,
                                 LaneMask is_king) const {
    const auto& [plane_0, plane_1, plane_2, black] = state_.words;
    const Wide below = occupied_ & (self - in_all(1)), above = occupied_ ^ below ^ self;
    const Wide rank = from_ >> 3, file = from_ & in_all(7), rank_start = from_ ^ file;
    const auto& [rising, falling] = patterns.diagonals;
    const Wide diagonal = seen(look_up(rising[0], rising[1], rank - file), below, above) |
                          seen(look_up(falling[0], falling[1], rank + file), below, above);
    const Wide straight =
        seen(left(in_all(0xff), rank_start), below, above) | seen(left(in_all(file_a), file), below, above);
    Wide leaps = where(meets(self, plane_1 & ~(plane_0 | plane_2)), look_up(patterns.knights, file));
    leaps = where(is_king, look_up(patterns.kings, file), leaps);
    leaps =
        where(is_pawn,
              look_up(patterns.pawns[0], patterns.pawns[1], where(is_black_, file | in_all(8), file)), leaps);
    return where(meets(self, plane_0 & (plane_1 | plane_2)), diagonal) |
           where(meets(self, plane_2 & ~plane_1), straight) | left(leaps, rank_start - in_all(24)) |
           right(leaps, in_all(24) - rank_start);
  }

  /// Transposes the lanes' words into positions.
  SPARSESMITH_WIDE void give(std::size_t slot, Wide labels) {
    const auto& [a, b, c, d] = state_.words;
    const Wide pairs[2][2] = {
        {wide(_mm512_unpacklo_epi64(raw(a), raw(b))), wide(_mm512_unpacklo_epi64(raw(c), raw(d)))},
        {wide(_mm512_unpackhi_epi64(raw(a), raw(b))), wide(_mm512_unpackhi_epi64(raw(c), raw(d)))}};
#pragma GCC unroll 8
    for (std::size_t lane = 0; lane < wide_lanes; ++lane) {
      const Wide board =
          look_up(pairs[lane % 2][0], pairs[lane % 2][1], Wide{0, 1, 8, 9, 0, 0, 0, 0} + lane / 2 * 2);
      Position* position = slots_[lane] + slot;
      const Squares last_word = labels[lane];
      std::memcpy(&position->board, &board, sizeof(Board));
      std::memcpy(reinterpret_cast<char*>(position) + sizeof(Board), &last_word, sizeof last_word);
    }
  }

  SPARSESMITH_WIDE void take_over(std::size_t lane) {
    const Chunk& chunk = chunks_[lane];
    const Game& game = chunk.game_;
    for (int plane = 0; plane < 3; ++plane) state_.words[plane][lane] = game.board.planes[plane];
    state_.words[3][lane] = game.board.black;
    state_.castling_rooks[lane] = game.castling_rooks;
    state_.labels[lane] = static_cast<std::uint16_t>(chunk.score_) | Squares{chunk.ply_} << ply_bit |
                          Squares{static_cast<std::uint8_t>(chunk.result_)} << result_bit |
                          static_cast<Squares>(game.mover) << mover_bit;
    state_.left[lane] = chunk.left_;
    state_.bit[lane] = address_of_bits(chunk) + chunk.bit_;
    state_.end[lane] = address_of_bits(chunk) + chunk.end_;
    has_en_passant_ =
        static_cast<LaneMask>((has_en_passant_ & ~(1U << lane)) | unsigned{game.en_passant != 0} << lane);
  }

  SPARSESMITH_WIDE void hand_back(std::size_t lane, std::size_t slot) {
    Chunk& chunk = chunks_[lane];
    Game& game = chunk.game_;
    const Squares labels = state_.labels[lane];
    game.board = {{state_.words[0][lane], state_.words[1][lane], state_.words[2][lane]},
                  state_.words[3][lane]};
    game.castling_rooks = state_.castling_rooks[lane];
    game.mover = static_cast<int>(labels >> mover_bit);
    chunk.own_ = game.board.of_colour(game.mover);
    chunk.enemy_ = game.board.occupied() ^ chunk.own_;
    chunk.score_ = static_cast<std::int16_t>(labels);
    chunk.ply_ = static_cast<std::uint16_t>(labels >> ply_bit);
    chunk.result_ = static_cast<std::int8_t>(labels >> result_bit);
    chunk.left_ = static_cast<unsigned>(state_.left[lane]);
    chunk.bit_ = state_.bit[lane] - address_of_bits(chunk);
    chunk.blocks_.set_count(slot);
  }

  SPARSESMITH_WIDE [[gnu::noinline, gnu::flatten]] void step_alone(std::size_t lane, const PdepBits& bits) {
    Chunk& chunk = chunks_[lane];
    if (chunk.left_ > 0) {
      chunk.choose_piece(bits);
      // The lanes do not keep the chunk's list of pieces up to date.
      chunk.pieces_[chunk.from_] =
          static_cast<std::uint8_t>(chunk.game_.board.piece_at(static_cast<int>(chunk.from_)));
      chunk.find_targets(bits.tables);
      chunk.choose_target(bits);
      chunk.finish_move(bits.tables);
    } else if (!chunk.start_chain(bits.tables)) {
      active_ &= static_cast<LaneMask>(~(1U << lane));
    }
    take_over(lane);
  }

  void flush(unsigned lanes) {
    for (unsigned rest = lanes; rest != 0; rest &= rest - 1) {
      Blocks& blocks = chunks_[static_cast<std::size_t>(lowest(rest))].blocks_;
      blocks.set_count(block_positions);
      blocks.flush();
    }
  }

  State state_{};
  std::span<Chunk> chunks_;
  LaneMask active_, has_en_passant_ = 0;
  std::array<Position*, wide_lanes> slots_{};

  // The stages of one move leave these for each other.
  Windows window_{};
  Wide occupied_{}, own_{}, from_{}, to_{}, targets_{}, rights_{}, special_{};
  LaneMask is_black_ = 0, is_rare_ = 0;
};

/// Each stage runs for all the groups of lanes before the next, as it does for chunks without AVX-512.
SPARSESMITH_WIDE [[gnu::flatten]] void decode_in_lanes(std::span<Chunk> chunks) {
  const Patterns patterns;
  const PdepBits bits;
  Position unused_slots[block_positions];
  std::vector<ChunkLanes> groups;
  for (std::size_t first = 0; first < chunks.size(); first += wide_lanes)
    groups.push_back(
        ChunkLanes(chunks.subspan(first, std::min(wide_lanes, chunks.size() - first)), unused_slots));
  for (std::size_t slot = 0; !groups.empty(); slot = (slot + 1) % block_positions) {
    for (ChunkLanes& lanes : groups) lanes.choose_piece();
    for (ChunkLanes& lanes : groups) lanes.find_targets(patterns);
    for (ChunkLanes& lanes : groups) lanes.choose_target();
    for (ChunkLanes& lanes : groups) lanes.finish_move(slot, bits);
    if (slot == 0) std::erase_if(groups, [](const ChunkLanes& lanes) { return !lanes.is_active(); });
  }
}

void decode_binpack(std::span<Chunk> chunks) {
  decode_in_lanes(chunks);
}

}  // namespace sparsesmith::feed::avx512

#endif
