#include "runtime/caches.hpp"

#include <filesystem>

#include "core/error.hpp"
#include "db/permissions.hpp"

namespace sparsesmith {

Store open_first_cache(const Settings& settings, Access access, int wait_ms, Reading reading) {
  if (settings.db_path == settings.default_db_path) keep_private(settings.db_path, access == Access::write);
  Store store(settings.db_path, access, wait_ms, reading);
  if (settings.shares_samples) store.share_samples();
  return store;
}

Store open_caches(const Settings& settings, Access access,
                  const std::function<void(const std::string&)>& complain) {
  Store store = open_first_cache(settings, access);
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

Store open_existing(const std::string& path, int wait_ms, Reading reading) {
  const std::string absence = absence_of(path);
  require(absence.empty(), "{}", absence);
  try {
    return {path, Access::frozen, wait_ms, reading};
  } catch (const Error& error) {
    fail(Failure::invalid_argument, "{}", error.what());
  }
}

}  // namespace sparsesmith
