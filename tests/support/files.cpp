#include "tests/support/files.hpp"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "runtime/settings.hpp"

namespace sparsesmith {

namespace fs = std::filesystem;

std::string test_data_path(const std::string& relative) {
  const auto root = process_environment("SPARSESMITH_TEST_DATA");
  return root && fs::exists(fs::path(*root) / relative) ? (fs::path(*root) / relative).string() : "";
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = fs::temp_directory_path() / "sparsesmith-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  root_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::permissions(root_, fs::perms::owner_all, ignored);
  fs::remove_all(root_, ignored);
}

std::string TemporaryFolder::write(std::string_view name, std::string_view content) const {
  std::ofstream(path(name), std::ios::binary) << content;
  return path(name);
}

std::string read_file(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

}  // namespace sparsesmith
