#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <string_view>

/// Declares `path` as a file under SPARSESMITH_TEST_DATA, or skips the test, saying so.
#define REQUIRE_TEST_DATA(path, relative)                           \
  const std::string path = ::sparsesmith::test_data_path(relative); \
  if ((path).empty()) GTEST_SKIP() << "needs " << (relative) << " under SPARSESMITH_TEST_DATA"

namespace sparsesmith {

/// Empty if the file is not there.
std::string test_data_path(const std::string& relative);

inline std::string source_path(const std::string& relative) {
  return SPARSESMITH_SOURCE_DIR "/" + relative;
}

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string path(std::string_view name = "") const { return root_ / name; }
  /// Gives the new file's path.
  std::string write(std::string_view name, std::string_view content) const;

 private:
  std::filesystem::path root_;
};

std::string read_file(const std::string& path);

}  // namespace sparsesmith
