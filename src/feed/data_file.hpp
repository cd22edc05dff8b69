#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/input_file.hpp"
#include "feed/decoders.hpp"

namespace sparsesmith::feed {

/// The formats that have no chunks are cut into pieces of about the size of binpack's.
inline constexpr std::int64_t usual_piece_bytes = 1 << 20;

/// Tells a file's format from its first bytes. Names are no guide: engines call bulletformat .bin, and
/// viriformat .binpack.
std::optional<Format> format_of(std::string_view content);

/// A range of a file that can be decoded on its own.
struct Piece {
  std::int64_t offset = 0, size = 0;

  std::int64_t end() const { return offset + size; }
};

/// A file of positions, whose format is told by its content. Every failure names the file and an offset.
class DataFile : public InputFile {
 public:
  explicit DataFile(std::string path);

  Format format() const { return format_; }
  std::int64_t size() const { return size_; }
  /// A digest of its size and its first bytes, which does not change when it is moved.
  const std::string& identity() const { return identity_; }

  /// Gives the first piece from `offset` on, which is 0 or another piece's end.
  Piece piece_at(std::int64_t offset) const;
  /// Gives the piece's bytes, which it reads into `buffer` with a decoder's slack after them.
  std::span<const unsigned char> read(Piece piece, std::vector<unsigned char>& buffer) const;

 private:
  Piece chunk_at(std::int64_t offset) const;
  Piece games_at(std::int64_t offset) const;

  std::string identity_;
  std::int64_t size_ = 0;
  Format format_ = Format::binpack;
};

}  // namespace sparsesmith::feed
