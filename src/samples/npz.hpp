#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace sparsesmith {

/// A view of a .npz file: a zip archive of .npy files. The bytes must outlive it. Several threads may read it
/// at once.
class NpzArchive {
 public:
  explicit NpzArchive(std::string_view bytes);

  /// The arrays' names are in lower case, without ".npy".
  std::vector<std::string> names() const;
  bool has(const std::string& name) const { return numbers_.contains(name); }

  /// The bytes of a .npy file. Its header is checked before the rest is unpacked.
  std::string read(const std::string& name) const;

 private:
  std::string_view bytes_;
  std::map<std::string, std::uint64_t> numbers_;  ///< Each array's number in the archive.
};

inline bool looks_like_npz(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
}

}  // namespace sparsesmith
