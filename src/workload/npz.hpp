#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace sparsesmith {

/// A view of a .npz file: a zip archive of .npy files. The bytes must outlive it.
class NpzArchive {
 public:
  explicit NpzArchive(std::string_view bytes);

  /// The arrays' names are in lower case, without ".npy".
  std::vector<std::string> names() const;
  bool has(const std::string& name) const { return members_.contains(name); }

  /// The bytes of a .npy file. Its header is checked before the rest is unpacked.
  std::string read(const std::string& name) const;

 private:
  struct Member {
    std::uint64_t flags, method, checksum, size, packed_size, offset;
  };

  std::string_view bytes_;
  std::map<std::string, Member> members_;
};

bool looks_like_npz(std::string_view bytes);

}  // namespace sparsesmith
