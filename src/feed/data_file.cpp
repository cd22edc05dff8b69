#include "feed/data_file.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace sparsesmith::feed {
namespace {

constexpr std::int64_t chunk_header_bytes = 8, largest_piece_bytes = 100 << 20, head_bytes = 1 << 16;
constexpr std::string_view chunk_mark = "BINP";

std::string_view characters(std::span<const unsigned char> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::int64_t record_bytes(Format format) {
  return static_cast<std::int64_t>(format == Format::bin ? bin_record_bytes : board_record_bytes);
}

/// Gives how many of the first bytes are right for the format.
std::size_t sound_bytes(Format format, std::span<const unsigned char> head) {
  const Source source{format, head, [](std::span<Position>) {}};
  const auto record = static_cast<std::size_t>(record_bytes(format));
  try {
    decode({&source, 1}, Instructions::baseline);
  } catch (const Damage& damage) {
    // A bulletformat board can pass for the start of a game, so a game counts from its first move on.
    return format == Format::viriformat && damage.offset <= record && head.size() > record ? 0
                                                                                           : damage.offset;
  }
  return format == Format::viriformat ? size_of_whole_games(head) : head.size() / record * record;
}

bool is_compressed(std::string_view content) {
  return std::ranges::any_of(
      std::array{"\x1f\x8b", "\x28\xb5\x2f\xfd", "\xfd\x37zXZ", "BZh", "PK\3\4", "7z\xbc\xaf"},
      [&](const char* mark) { return content.starts_with(mark); });
}

}  // namespace

std::optional<Format> format_of(std::string_view content) {
  if (content.starts_with(chunk_mark)) return Format::binpack;
  content = content.substr(0, head_bytes);
  std::vector<unsigned char> padded(content.size() + decoding_slack);
  std::ranges::copy(content, padded.begin());
  const auto sound = [&](Format format) { return sound_bytes(format, {padded.data(), content.size()}); };
  const Format best =
      std::ranges::max(std::array{Format::bulletformat, Format::bin, Format::viriformat}, {}, sound);
  return sound(best) > 0 ? std::optional(best) : std::nullopt;
}

DataFile::DataFile(std::string path) : InputFile(std::move(path)), size_(version().size) {
  if (size_ == 0) refuse(0, "the file is empty");
  std::vector<unsigned char> buffer;
  const std::string_view head = characters(read({0, std::min(size_, head_bytes)}, buffer));
  identity_ = digest(text("{} {}", size_, head));
  const std::optional<Format> format = format_of(head);
  if (!format) {
    refuse(0, is_compressed(head)
                  ? "the file is compressed; unpack it first"
                  : "the file is not binpack, .bin, bulletformat or viriformat, or its start is damaged");
  }
  format_ = *format;
  if (const std::int64_t rest = size_ % record_bytes(format_);
      rest != 0 && (format_ == Format::bin || format_ == Format::bulletformat))
    refuse(size_ - rest, text("the file ends inside a {} record, so it was cut short", name_of(format_)));
}

std::span<const unsigned char> DataFile::read(Piece piece, std::vector<unsigned char>& buffer) const {
  const auto size = static_cast<std::size_t>(piece.size);
  buffer.resize(std::max(buffer.size(), size + decoding_slack));
  InputFile::read(buffer.data(), piece.offset, piece.size);
  return {buffer.data(), size};
}

Piece DataFile::piece_at(std::int64_t offset) const {
  if (format_ == Format::binpack) return chunk_at(offset);
  if (format_ == Format::viriformat) return games_at(offset);
  return {offset,
          std::min(size_ - offset, usual_piece_bytes / record_bytes(format_) * record_bytes(format_))};
}

Piece DataFile::chunk_at(std::int64_t offset) const {
  if (size_ - offset < chunk_header_bytes)
    refuse(offset, "the file ends inside a chunk's header, so it was cut short");
  std::vector<unsigned char> buffer;
  const auto header = read({offset, chunk_header_bytes}, buffer);
  if (!characters(header).starts_with(chunk_mark)) refuse(offset, "a chunk does not start with BINP");
  const Piece chunk{offset + chunk_header_bytes,
                    little_endian<std::uint32_t>(header.data() + chunk_mark.size())};
  if (chunk.size > largest_piece_bytes)
    refuse(offset, text("a chunk claims {} bytes, and the limit is 100 MiB", chunk.size));
  if (chunk.end() > size_) {
    refuse(offset, text("a chunk claims {} bytes, but only {} follow, so the file was cut short", chunk.size,
                        size_ - chunk.offset));
  }
  return chunk;
}

Piece DataFile::games_at(std::int64_t offset) const {
  std::vector<unsigned char> buffer;
  for (std::int64_t reach = usual_piece_bytes; reach <= largest_piece_bytes; reach *= 4) {
    const auto bytes = read({offset, std::min(reach, size_ - offset)}, buffer);
    if (const std::size_t size = size_of_whole_games(bytes)) return {offset, static_cast<std::int64_t>(size)};
    if (offset + reach >= size_) refuse(offset, "the file ends inside a game, so it was cut short");
  }
  refuse(offset, "a game has no end");
}

}  // namespace sparsesmith::feed
