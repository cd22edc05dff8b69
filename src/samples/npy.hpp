#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace sparsesmith {

inline constexpr std::uint64_t longest_npy_header = 1 << 16;

/// The header of an array of integers in NumPy's format, versions 1 to 3.
struct NpyHeader {
  /// `bytes` need hold no more than the header. Throws on anything but integers within the size limit.
  explicit NpyHeader(std::string_view bytes);

  std::vector<std::int64_t> shape;
  int item_bytes = 0;
  bool is_signed = false, big_endian = false, fortran_order = false;
  std::uint64_t data_offset = 0, data_bytes = 0;
};

/// A view of such an array; the bytes must outlive it.
class NpyArray {
 public:
  explicit NpyArray(std::string_view bytes);

  const std::vector<std::int64_t>& shape() const { return header_.shape; }
  /// An element by its position in memory. Unsigned values past the range of int64 saturate.
  std::int64_t item(std::int64_t position) const;
  /// An element by its position in C order.
  std::int64_t at(std::int64_t position) const;
  std::int64_t size() const { return std::ssize(data_) / header_.item_bytes; }
  /// What -1 becomes when it is cast to the array's type, as `item` gives it.
  std::int64_t cast_of_minus_one() const;

 private:
  NpyHeader header_;
  std::string_view data_;
};

bool looks_like_npy(std::string_view bytes);

}  // namespace sparsesmith
