// Decodes the 40-byte records of Stockfish's older .bin format.
#include "feed/decoders.hpp"
#include "feed/game.hpp"

namespace sparsesmith::feed {
namespace {

using namespace chess;

/// The board's stream starts with the mover and the kings, and then has the other squares from rank 8 down.
/// Gives false if the pieces cannot be a board's.
bool unpack_board(const unsigned char* record, Game& game) {
  int bit = 0;
  const auto peek = [&] { return little_endian<std::uint16_t>(record + bit / 8) >> bit % 8; };
  game.mover = record[0] & 1;
  for (const int colour : {0, 1}) {
    bit = 1 + 6 * colour;
    game.board.put(peek() & 63, king, colour);
  }
  const Squares kings = game.board.occupied();
  bit = 13;
  for (int order = 0, pieces = 2; order < 64; ++order) {
    const int square = order ^ 56, code = peek();
    if ((kings >> square & 1) != 0) continue;
    ++bit;
    if ((code & 1) == 0) continue;
    if ((code >> 1 & 7) > queen || ++pieces > most_pieces) return false;
    game.board.put(square, code >> 1 & 7, code >> 4 & 1);
    bit += 4;
  }
  return game.board.is_sound();
}

}  // namespace

void decode_bin(const Source& source) {
  Blocks blocks(source);
  for (std::size_t offset = 0; offset + bin_record_bytes <= source.bytes.size(); offset += bin_record_bytes) {
    const unsigned char* record = source.bytes.data() + offset;
    Game game;
    if (!unpack_board(record, game)) throw Damage{&source, offset, unsound_board};
    const auto result = little_endian<std::int8_t>(record + 38);
    if (result < -1 || result > 1) throw Damage{&source, offset, unknown_result};
    const int move = little_endian<std::uint16_t>(record + 34);
    blocks.add({game.board, little_endian<std::int16_t>(record + 32),
                little_endian<std::uint16_t>(record + 36), result, static_cast<std::uint8_t>(game.mover),
                game.takes({Move::plain, move >> 6 & 63, move & 63})});
  }
  blocks.flush();
}

}  // namespace sparsesmith::feed
