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

Store open_existing(const std::string& path, int wait_ms) {
  std::error_code ignored;
  require(std::filesystem::exists(path, ignored), "there is no file {}", path);
  try {
    return {path, Access::frozen, wait_ms};
  } catch (const Error& error) {
    fail(Failure::invalid_argument, "{}", error.what());
  }
}

}  // namespace sparsesmith
