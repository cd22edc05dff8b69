#include "workload/bytes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <functional>
#include <system_error>

#include "core/error.hpp"

namespace sparsesmith {

MappedFile::MappedFile(const std::string& path) {
  const auto cause = [] { return std::generic_category().message(errno); };
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail(Failure::invalid_argument, "cannot open the file: {}", cause());
  const std::unique_ptr<int, void (*)(const int*)> closer(&descriptor, [](const int* fd) { close(*fd); });
  struct stat status{};
  require(fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode), "it is not a regular file");
  require(status.st_size > 0, "the file is empty");
  size_ = static_cast<std::size_t>(status.st_size);
  void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) fail(Failure::invalid_argument, "cannot map its {} bytes: {}", size_, cause());
  mapping_ = {address, [size = size_](void* mapped) { munmap(mapped, size); }};
}

std::string_view bytes_at(std::string_view bytes, std::uint64_t offset, std::uint64_t count) {
  require(offset <= bytes.size() && count <= bytes.size() - offset,
          "it is truncated: {} bytes are needed at offset {}, but there are {} in all", count, offset,
          bytes.size());
  return bytes.substr(offset, count);
}

std::uint64_t little_endian_at(std::string_view bytes, std::uint64_t offset, int count) {
  std::uint64_t value = 0;
  bytes_at(bytes, offset, static_cast<std::uint64_t>(count))
      .copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

namespace {

void inflate_in_pieces(std::string_view compressed, Wrapping wrapping, std::size_t limit,
                       const std::function<void(std::string_view)>& take) {
  constexpr std::size_t piece = 1 << 16;
  z_stream stream{};
  const int window = MAX_WBITS + (wrapping == Wrapping::gzip ? 16 : 0);
  if (inflateInit2(&stream, window) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  std::string plain(std::min(piece, limit), '\0');
  for (int status = Z_OK; status != Z_STREAM_END && stream.total_out < limit;) {
    const std::size_t room = std::min<std::size_t>(piece, limit - stream.total_out);
    stream.next_in = reinterpret_cast<const Bytef*>(compressed.data()) + stream.total_in;
    stream.avail_in = static_cast<uInt>(std::min(piece, compressed.size() - stream.total_in));
    stream.next_out = reinterpret_cast<Bytef*>(plain.data());
    stream.avail_out = static_cast<uInt>(room);
    status = inflate(&stream, Z_NO_FLUSH);
    take({plain.data(), room - stream.avail_out});
    require(status != Z_BUF_ERROR, "it is truncated: the compressed data ends early");
    require(status == Z_OK || status == Z_STREAM_END, "the compressed data is damaged");
  }
}

}  // namespace

std::string inflate_up_to(std::string_view compressed, Wrapping wrapping, std::size_t limit) {
  // Padded indices compress about tenfold. A string that grew to that size would be copied at each doubling.
  constexpr std::size_t usual_ratio = 16;
  std::string plain;
  plain.reserve(std::min(limit, usual_ratio * compressed.size()));
  inflate_in_pieces(compressed, wrapping, limit, [&](std::string_view piece) { plain.append(piece); });
  return plain;
}

std::size_t inflated_size(std::string_view gzipped, std::size_t limit) {
  std::size_t size = 0;
  inflate_in_pieces(gzipped, Wrapping::gzip, limit, [&](std::string_view piece) { size += piece.size(); });
  return size;
}

std::string deflate_to_zlib(std::string_view plain) {
  uLongf size = compressBound(plain.size());
  std::string compressed(size, '\0');
  if (compress2(reinterpret_cast<Bytef*>(compressed.data()), &size,
                reinterpret_cast<const Bytef*>(plain.data()), plain.size(), Z_BEST_SPEED) != Z_OK) {
    throw std::bad_alloc();
  }
  compressed.resize(size);
  return compressed;
}

}  // namespace sparsesmith
