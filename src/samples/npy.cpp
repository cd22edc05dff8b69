#include "samples/npy.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "core/error.hpp"
#include "workload/bytes.hpp"
#include "workload/sample.hpp"

namespace sparsesmith {
namespace {

/// The header is a Python dict literal. This gives its text without blanks and with one kind of quote.
std::string normalised(std::string_view literal) {
  std::string compact;
  for (const char c : literal) {
    if (c != ' ' && c != '\t' && c != '\n' && c != '\r') compact.push_back(c == '"' ? '\'' : c);
  }
  return compact;
}

/// What follows `'key':`.
std::string_view value_of(std::string_view dict, std::string_view key) {
  const std::string label = text("'{}':", key);
  const std::size_t found = dict.find(label);
  require(found != std::string_view::npos, "the .npy header has no '{}'", key);
  return dict.substr(found + label.size());
}

std::string_view enclosed(std::string_view value, char open, char close, std::string_view complaint) {
  const std::size_t end = value.find(close, 1);
  require(value.starts_with(open) && end != std::string_view::npos, "{}", complaint);
  return value.substr(1, end - 1);
}

void read_type(std::string_view type, NpyHeader& header) {
  const std::string shown = excerpt(type);
  header.big_endian = type.starts_with('>');
  if (type.find_first_of("<>|=") == 0) type.remove_prefix(1);
  require(!type.starts_with('O'),
          "the array holds pickled objects, which are never loaded; save plain integers");
  require(!type.starts_with('f'), "the array holds floats ('{}'); indices must be integers", shown);
  require(type.size() == 2 && (type[0] == 'i' || type[0] == 'u') &&
              std::string_view("1248").find(type[1]) != std::string_view::npos,
          "the array's dtype is '{}'; indices must be integers", shown);
  header.is_signed = type[0] == 'i';
  header.item_bytes = type[1] - '0';
}

template <class Word>
std::uint64_t word_at(const char* first) {
  Word word = 0;
  std::memcpy(&word, first, sizeof word);
  return word;
}

}  // namespace

bool looks_like_npy(std::string_view bytes) {
  return bytes.starts_with("\x93NUMPY");
}

NpyHeader::NpyHeader(std::string_view bytes) {
  require(looks_like_npy(bytes), "it is not in NumPy's .npy format");
  const std::uint64_t version = little_endian_at(bytes, 6, 1);
  require(version >= 1 && version <= 3, "it has .npy version {}; versions 1 to 3 can be read", version);
  const std::uint64_t start = version == 1 ? 10 : 12,
                      length = little_endian_at(bytes, 8, version == 1 ? 2 : 4);
  data_offset = start + length;
  require(data_offset <= longest_npy_header, "its header claims {} bytes; the limit is {}", length,
          longest_npy_header);
  const std::string dict = normalised(bytes_at(bytes, start, length));

  read_type(enclosed(value_of(dict, "descr"), '\'', '\'',
                     "the array has a structured dtype; indices must be integers"),
            *this);
  const std::string_view order = value_of(dict, "fortran_order");
  fortran_order = order.starts_with("True");
  require(fortran_order || order.starts_with("False"), "the .npy header's fortran_order is damaged");

  const std::string_view tuple =
      enclosed(value_of(dict, "shape"), '(', ')', "the .npy header's shape is damaged");
  double claimed = item_bytes;
  for (std::string size : split(tuple, ',')) {
    if (size.empty()) continue;
    if (size.ends_with('L')) size.pop_back();  // Python 2 wrote its long integers so.
    shape.push_back(parse_integer(size).value_or(-1));
    require(shape.back() >= 0, "the array's shape ({}) is damaged", excerpt(tuple));
    claimed *= static_cast<double>(shape.back());
  }
  require(claimed <= static_cast<double>(largest_array_bytes),
          "the array's shape ({}) claims {:.3g} bytes; the limit is {} MB, and a few batches are enough",
          excerpt(tuple), claimed, largest_array_bytes >> 20);
  data_bytes = static_cast<std::uint64_t>(claimed);
}

NpyArray::NpyArray(std::string_view bytes)
    : header_(bytes), data_(bytes_at(bytes, header_.data_offset, header_.data_bytes)) {}

std::int64_t NpyArray::at(std::int64_t position) const {
  if (!header_.fortran_order) return item(position);
  std::int64_t in_memory = 0;
  for (auto extent = shape().rbegin(); extent != shape().rend(); position /= *extent++)
    in_memory = in_memory * *extent + position % *extent;
  return item(in_memory);
}

std::int64_t NpyArray::cast_of_minus_one() const {
  if (header_.is_signed) return -1;
  return header_.item_bytes == 8 ? std::numeric_limits<std::int64_t>::max()
                                 : (std::int64_t{1} << (8 * header_.item_bytes)) - 1;
}

std::int64_t NpyArray::item(std::int64_t position) const {
  const int size = header_.item_bytes;
  const char* first = data_.data() + position * size;
  const int unused = 64 - 8 * size;
  std::uint64_t bits = size == 4   ? word_at<std::uint32_t>(first)
                       : size == 8 ? word_at<std::uint64_t>(first)
                       : size == 2 ? word_at<std::uint16_t>(first)
                                   : word_at<std::uint8_t>(first);
  if (header_.big_endian) bits = __builtin_bswap64(bits) >> unused;
  if (!header_.is_signed)
    return static_cast<std::int64_t>(std::min<std::uint64_t>(bits, std::numeric_limits<std::int64_t>::max()));
  return static_cast<std::int64_t>(bits << unused) >> unused;
}

}  // namespace sparsesmith
