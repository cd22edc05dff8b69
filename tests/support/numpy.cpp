#include "tests/support/numpy.hpp"

#include <zlib.h>

#include <algorithm>

#include "core/text.hpp"
#include "workload/bytes.hpp"

namespace sparsesmith {
namespace {

std::string little(std::uint64_t value, int size) {
  std::string bytes;
  for (int i = 0; i < size; ++i) bytes.push_back(static_cast<char>(value >> (8 * i)));
  return bytes;
}

std::string raw_deflate(const std::string& plain) {
  const std::string wrapped = deflate_to_zlib(plain);
  return wrapped.substr(2, wrapped.size() - 6);
}

std::string checksum(const std::string& plain) {
  return little(crc32_z(0, reinterpret_cast<const Bytef*>(plain.data()), plain.size()), 4);
}

}  // namespace

std::string npy_bytes(const std::vector<std::int64_t>& values, const std::string& shape,
                      const std::string& type, bool fortran_order, int version) {
  const std::string header = text("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}   \n", type,
                                  fortran_order ? "True" : "False", shape);
  std::string bytes = "\x93NUMPY" + little(static_cast<std::uint64_t>(version), 2) +
                      little(header.size(), version == 1 ? 2 : 4) + header;
  for (const std::int64_t value : values) {
    std::string item = little(static_cast<std::uint64_t>(value), type.back() - '0');
    if (type.front() == '>') std::ranges::reverse(item);
    bytes += item;
  }
  return bytes;
}

std::string npz_bytes(const std::vector<std::pair<std::string, std::string>>& members, bool compressed,
                      bool zip64) {
  std::string body, directory;
  for (const auto& [name, plain] : members) {
    const std::string packed = compressed ? raw_deflate(plain) : plain;
    const std::string extra =
        zip64 ? little(1, 2) + little(16, 2) + little(plain.size(), 8) + little(packed.size(), 8) : "";
    const std::string shared = little(45, 4) + little(compressed ? 8 : 0, 6) + checksum(plain) +
                               little(zip64 ? ~0U : packed.size(), 4) +
                               little(zip64 ? ~0U : plain.size(), 4) + little(name.size(), 2) +
                               little(extra.size(), 2);
    directory += text("PK\1\2{}{}{}{}{}{}", little(45, 2), shared, std::string(10, '\0'),
                      little(body.size(), 4), name, extra);
    body += text("PK\3\4{}{}{}{}", shared, name, extra, packed);
  }
  return body + directory + "PK\5\6" + little(0, 4) + little(members.size(), 2) + little(members.size(), 2) +
         little(directory.size(), 4) + little(body.size(), 4) + little(0, 2);
}

std::string gzip_bytes(const std::string& plain) {
  return "\x1f\x8b\x08" + little(0, 7) + raw_deflate(plain) + checksum(plain) + little(plain.size(), 4);
}

}  // namespace sparsesmith
