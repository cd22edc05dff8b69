#include "cli/output.hpp"

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <memory>
#include <system_error>

#include "core/error.hpp"

namespace sparsesmith::cli {
namespace {

namespace fs = std::filesystem;

void write_all(std::FILE* file, std::string_view content, const std::string& name) {
  if (file == nullptr || std::fwrite(content.data(), 1, content.size(), file) != content.size() ||
      std::fflush(file) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to " + name);
  }
}

void write_file(const std::string& path, std::string_view content, const std::string& name) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "wb"), std::fclose);
  write_all(file.get(), content, name);
  if (fsync(fileno(file.get())) != 0 && errno != EINVAL)
    throw std::system_error(errno, std::generic_category(), "cannot write to " + name);
}

bool is_database(const std::string& path) {
  std::string start(15, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == "SQLite format 3";
}

}  // namespace

void print(std::string_view result) {
  write_all(stdout, result, "standard output");
}

void replace_file(const std::string& path, const std::function<void(const std::string&)>& fill) {
  std::error_code ignored;
  require(!fs::is_directory(path, ignored), "{} is a folder; name a file", path);
  const fs::path target =
      fs::exists(path, ignored) ? fs::canonical(path) : fs::path(path);  // Through any link.
  const std::string temporary = text("{}.{}.part", target.string(), getpid());
  try {
    fill(temporary);
    if (fs::exists(target, ignored)) fs::permissions(temporary, fs::status(target).permissions(), ignored);
    fs::rename(temporary, target);
  } catch (...) {
    fs::remove(temporary, ignored);
    throw;
  }
}

void write_output(const std::string& path, std::string_view content) {
  if (path.empty() || path == "-") return print(content);
  std::error_code ignored;
  if (fs::is_other(path, ignored)) return write_file(path, content, path);  // A pipe or a device.
  require(!is_database(path), "{} is a database, and was left as it is; name another file", path);
  replace_file(path, [&](const std::string& temporary) { write_file(temporary, content, path); });
}

}  // namespace sparsesmith::cli
