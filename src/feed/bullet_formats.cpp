// Decodes bulletformat's boards and viriformat's games, which start with the same 24 bytes of pieces.
#include <algorithm>

#include "feed/decoders.hpp"
#include "feed/game.hpp"

namespace sparsesmith::feed {
namespace {

using namespace chess;

constexpr std::size_t move_bytes = 4;

/// In viriformat, type 6 is a rook that may castle.
Board unpack_pieces(const Source& source, std::size_t offset) {
  const unsigned char* record = source.bytes.data() + offset;
  const int highest_type = source.format == Format::viriformat ? king + 1 : king;
  Board board{};
  bool is_known = true;
  const auto place = [&](int square, int nibble) {
    const int type = nibble & 7;
    is_known &= type <= highest_type;
    board.put(square, type > king ? rook : type, nibble >> 3);
  };
  if (!for_each_nibble(little_endian<Squares>(record), record + 8, place) || !is_known || !board.is_sound())
    throw Damage{&source, offset, unsound_board};
  return board;
}

/// Gives the offset after the game.
std::size_t decode_game(const Source& source, std::size_t offset, Blocks& blocks) {
  const unsigned char* header = source.bytes.data() + offset;
  Game game{unpack_pieces(source, offset), header[24] >> 7};
  if (header[30] > 2) throw Damage{&source, offset, unknown_result};
  if ((header[24] & 127) > 64) throw Damage{&source, offset, "an en passant square is off the board"};
  int ply = 2 * std::max(little_endian<std::uint16_t>(header + 26) - 1, 0) + game.mover;
  for (offset += board_record_bytes;; offset += move_bytes, ++ply) {
    const unsigned char* entry = source.bytes.data() + offset;
    if (offset + move_bytes > source.bytes.size()) throw Damage{&source, offset, "a game has no end"};
    if (little_endian<std::uint32_t>(entry) == 0) return offset + move_bytes;
    constexpr Move::Kind kinds[] = {Move::plain, Move::en_passant, Move::castling, Move::promotion};
    const int packed = little_endian<std::uint16_t>(entry), sign = 1 - 2 * game.mover;
    const Move move{kinds[packed >> 14], packed & 63, packed >> 6 & 63, knight + (packed >> 12 & 3)};
    const int score = std::min(sign * little_endian<std::int16_t>(entry + 2), INT16_MAX);
    blocks.add({game.board, static_cast<std::int16_t>(score),
                static_cast<std::uint16_t>(std::min(ply, UINT16_MAX)),
                static_cast<std::int8_t>(sign * (header[30] - 1)), static_cast<std::uint8_t>(game.mover),
                game.takes(move)});
    if (!game.play(move)) throw Damage{&source, offset, impossible_move};
  }
}

}  // namespace

void decode_bulletformat(const Source& source) {
  Blocks blocks(source);
  for (std::size_t offset = 0; offset + board_record_bytes <= source.bytes.size();
       offset += board_record_bytes) {
    const unsigned char* record = source.bytes.data() + offset;
    const Board board = unpack_pieces(source, offset);
    const Squares kings = board.of_type(king);
    if (record[26] > 2) throw Damage{&source, offset, unknown_result};
    if (record[27] != lowest(kings & ~board.black) || (record[28] ^ 56) != lowest(kings & board.black))
      throw Damage{&source, offset, "a record's king squares are not its board's"};
    blocks.add({board, little_endian<std::int16_t>(record + 24), 0, static_cast<std::int8_t>(record[26] - 1),
                0, false});
  }
  blocks.flush();
}

void decode_viriformat(const Source& source) {
  Blocks blocks(source);
  for (std::size_t offset = 0; offset + board_record_bytes <= source.bytes.size();)
    offset = decode_game(source, offset, blocks);
  blocks.flush();
}

std::size_t size_of_whole_games(std::span<const unsigned char> bytes) {
  std::size_t whole = 0;
  for (std::size_t offset = board_record_bytes; offset + move_bytes <= bytes.size(); offset += move_bytes) {
    if (little_endian<std::uint32_t>(bytes.data() + offset) != 0) continue;
    whole = offset + move_bytes;
    offset += board_record_bytes;
  }
  return whole;
}

}  // namespace sparsesmith::feed
