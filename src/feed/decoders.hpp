// The decoders of the data formats. docs/chess-data.md says what each format holds and what is checked.
#pragma once

#include <bit>
#include <cstddef>
#include <cstring>
#include <functional>
#include <span>
#include <stdexcept>

#include "feed/instructions.hpp"
#include "feed/position.hpp"

namespace sparsesmith::feed {

static_assert(std::endian::native == std::endian::little, "the decoders copy whole little-endian words");

enum class Format { binpack, bin, bulletformat, viriformat };

const char* name_of(Format format);

inline constexpr std::size_t bin_record_bytes = 40, board_record_bytes = 32;
/// A decoder may load so many bytes past the end of its input.
inline constexpr std::size_t decoding_slack = 16;
inline constexpr std::size_t block_positions = 128;

/// Whole records, whole games or the content of one chunk, and what takes their positions a block at a time.
struct Source {
  Format format;
  std::span<const unsigned char> bytes;
  std::function<void(std::span<Position>)> take;
};

/// A decoder throws this at the first record that cannot be right.
struct Damage : std::runtime_error {
  Damage(const Source* damaged, std::size_t at, const char* cause)
      : runtime_error(cause), source(damaged), offset(at) {}

  const Source* source;
  std::size_t offset;
};

inline constexpr const char* impossible_move = "a move cannot be played on its board";
inline constexpr const char* unknown_result = "a result is not a win, a draw or a loss";

/// The chunks among the sources are decoded in turns, so that their chains of dependent instructions overlap.
void decode(std::span<const Source> sources, Instructions instructions);

/// More sources than this in one call would gain nothing.
constexpr std::size_t sources_at_once(Instructions instructions) {
  return instructions == Instructions::avx512 ? 16 : 4;
}

void decode_chunks(std::span<const Source* const> chunks, Instructions instructions);
void decode_bin(const Source& source);
void decode_bulletformat(const Source& source);
void decode_viriformat(const Source& source);

/// Gives the size of the whole viriformat games with which `bytes` starts.
std::size_t size_of_whole_games(std::span<const unsigned char> bytes);

template <class T>
T little_endian(const unsigned char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// Calls `visit(square, nibble)` for each occupied square. Gives false if there are more squares than
/// nibbles.
template <class Visit>
bool for_each_nibble(chess::Squares occupied, const unsigned char* nibbles, Visit visit) {
  for (int i = 0; occupied != 0 && i < chess::most_pieces; occupied &= occupied - 1, ++i)
    visit(chess::lowest(occupied), nibbles[i / 2] >> i % 2 * 4 & 15);
  return occupied == 0;
}

/// Gathers a source's positions into blocks.
class Blocks {
 public:
  explicit Blocks(const Source& source) : source_(&source) {}

  void add(const Position& position) {
    block_[count_++] = position;
    if (count_ == block_positions) flush();
  }

  /// A caller may instead fill the slots itself, and then say how many it has filled.
  Position* slots() { return block_; }
  void set_count(std::size_t count) { count_ = count; }

  [[gnu::noinline]] void flush() {
    source_->take({block_, count_});
    count_ = 0;
  }

 private:
  const Source* source_;
  std::size_t count_ = 0;
  Position block_[block_positions];
};

}  // namespace sparsesmith::feed
