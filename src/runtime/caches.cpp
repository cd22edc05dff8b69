#include "runtime/caches.hpp"

#include <filesystem>

#include "core/error.hpp"

namespace sparsesmith {

Store open_caches(const Settings& settings, Access access,
                  const std::function<void(const std::string&)>& complain) {
  Store store(settings.db_path, access);
  for (const std::string& path : settings.shared_db_paths) {
    try {
      store.add_layer(open_existing(path));
    } catch (const Error& error) {
      complain(text("a shared cache is left out: {}", error.what()));
    }
  }
  return store;
}

std::string absence_of(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return text("there is no file {}", path);
  return std::filesystem::file_size(path, ignored) == 0 ? text("the file {} is empty", path) : "";
}

Store open_existing(const std::string& path, int wait_ms) {
  const std::string absence = absence_of(path);
  require(absence.empty(), "{}", absence);
  try {
    return {path, Access::frozen, wait_ms};
  } catch (const Error& error) {
    fail(Failure::invalid_argument, "{}", error.what());
  }
}

}  // namespace sparsesmith
