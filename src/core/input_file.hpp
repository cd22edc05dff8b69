#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace sparsesmith {

/// A regular file that any number of threads read, each at an offset of its own. It is read and not mapped,
/// so that a file that shrinks or fails gives an error and no SIGBUS.
class InputFile {
 public:
  struct Version {
    std::int64_t size = 0, modified_s = 0, modified_ns = 0;

    bool operator==(const Version&) const = default;
  };

  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  /// The file as it is now.
  Version version() const;
  /// Tells the system not to read ahead.
  void expect_random_reads() const;
  void read(void* to, std::int64_t offset, std::int64_t bytes) const;

  [[noreturn]] void refuse(std::int64_t offset, std::string_view cause) const;

 private:
  std::string path_;
  std::shared_ptr<const int> descriptor_;
};

}  // namespace sparsesmith
