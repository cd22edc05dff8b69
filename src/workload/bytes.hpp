// Reading users' files without trusting the sizes that they claim.
#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace sparsesmith {

static_assert(std::endian::native == std::endian::little, "the readers copy whole little-endian words");

/// A regular file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  std::string_view bytes() const { return {static_cast<const char*>(mapping_.get()), size_}; }

 private:
  std::shared_ptr<void> mapping_;
  std::size_t size_ = 0;
};

/// `count` bytes from `offset`. Throws "truncated" if they are not all there.
std::string_view bytes_at(std::string_view bytes, std::uint64_t offset, std::uint64_t count);
std::uint64_t little_endian_at(std::string_view bytes, std::uint64_t offset, int count);

enum class Wrapping { zlib, gzip };

/// Stops after `limit` bytes of output. Memory follows the input and the real output, not `limit`. Throws on
/// damaged input.
std::string inflate_up_to(std::string_view compressed, Wrapping wrapping, std::size_t limit);

/// The size of a gzip stream's content, or some size of at least `limit`. It keeps none of the content.
std::size_t inflated_size(std::string_view gzipped, std::size_t limit);

std::string deflate_to_zlib(std::string_view plain);

}  // namespace sparsesmith
