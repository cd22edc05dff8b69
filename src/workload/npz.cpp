#include "workload/npz.hpp"

#include <zlib.h>

#include <algorithm>

#include "core/error.hpp"
#include "workload/bytes.hpp"
#include "workload/npy.hpp"

namespace sparsesmith {
namespace {

constexpr std::uint64_t in_zip64_field = 0xffffffff;
constexpr std::uint64_t most_members = 4096;

struct Directory {
  std::uint64_t count, offset;
};

Directory find_directory(std::string_view bytes) {
  constexpr std::size_t record_and_comment = 22 + 65535, locator_size = 20;
  const std::size_t from = bytes.size() - std::min(bytes.size(), record_and_comment);
  const std::size_t found = bytes.substr(from).rfind("PK\5\6");
  require(found != std::string_view::npos, "it is truncated: the .npz has no directory at its end");
  const std::size_t end = from + found;
  if (end >= locator_size && bytes.substr(end - locator_size).starts_with("PK\6\7")) {
    const std::string_view record = bytes_at(bytes, little_endian_at(bytes, end - locator_size + 8, 8), 56);
    return {little_endian_at(record, 32, 8), little_endian_at(record, 48, 8)};
  }
  return {little_endian_at(bytes, end + 10, 2), little_endian_at(bytes, end + 16, 4)};
}

void widen_from_zip64(std::string_view extras, std::initializer_list<std::uint64_t*> fields) {
  while (extras.size() >= 4) {
    const std::string_view body = bytes_at(extras, 4, little_endian_at(extras, 2, 2));
    if (little_endian_at(extras, 0, 2) == 1) {
      std::uint64_t at = 0;
      for (std::uint64_t* field : fields) {
        if (*field != in_zip64_field) continue;
        *field = little_endian_at(body, at, 8);
        at += 8;
      }
    }
    extras.remove_prefix(4 + body.size());
  }
}

std::string array_name(std::string_view file_name) {
  std::string name(file_name);
  for (char& c : name) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return name.ends_with(".npy") ? name.substr(0, name.size() - 4) : name;
}

}  // namespace

bool looks_like_npz(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
}

NpzArchive::NpzArchive(std::string_view bytes) : bytes_(bytes) {
  auto [count, at] = find_directory(bytes);
  require(count <= most_members, "the .npz claims {} arrays; the limit is {}", count, most_members);
  for (; count > 0; --count) {
    const std::string_view entry = bytes_at(bytes, at, 46);
    require(entry.starts_with("PK\1\2"), "the .npz's directory is damaged");
    const auto field = [&](std::uint64_t offset, int size) { return little_endian_at(entry, offset, size); };
    Member member{field(8, 2), field(10, 2), field(16, 4), field(24, 4), field(20, 4), field(42, 4)};
    const std::string_view name = bytes_at(bytes, at + entry.size(), field(28, 2));
    const std::string_view extras = bytes_at(bytes, at + entry.size() + name.size(), field(30, 2));
    widen_from_zip64(extras, {&member.size, &member.packed_size, &member.offset});
    members_[array_name(name)] = member;
    at += entry.size() + name.size() + extras.size() + field(32, 2);
  }
}

std::vector<std::string> NpzArchive::names() const {
  std::vector<std::string> names;
  names.reserve(members_.size());
  for (const auto& [name, member] : members_) names.push_back(name);
  return names;
}

std::string NpzArchive::read(const std::string& name) const {
  const Member& member = members_.at(name);
  require((member.flags & 1) == 0, "it is encrypted");
  require(member.method == 0 || member.method == Z_DEFLATED,
          "it uses zip method {}; save it with numpy.savez or numpy.savez_compressed", member.method);
  const std::string_view local = bytes_at(bytes_, member.offset, 30);
  require(local.starts_with("PK\3\4"), "its zip header is damaged");
  const std::uint64_t start =
      member.offset + local.size() + little_endian_at(local, 26, 2) + little_endian_at(local, 28, 2);
  const std::string_view packed = bytes_at(bytes_, start, member.packed_size);
  const auto unpack = [&](std::size_t limit) {
    return member.method == 0 ? std::string(packed.substr(0, limit))
                              : inflate_up_to(packed, Wrapping::raw, limit);
  };

  const NpyHeader header(unpack(longest_npy_header));
  const std::uint64_t size = header.data_offset + header.data_bytes;
  require(member.size == size, "it is truncated or damaged: its shape needs {} bytes, but it has {}", size,
          member.size);
  std::string plain = unpack(size);
  require(crc32_z(0, reinterpret_cast<const Bytef*>(plain.data()), plain.size()) == member.checksum,
          "it is damaged: its checksum does not match");
  return plain;
}

}  // namespace sparsesmith
