#pragma once

#include <dlfcn.h>

#include <string>

#include "core/error.hpp"

namespace sparsesmith {

/// A library loaded at run time. It is never unloaded: NVIDIA's libraries keep threads and exit handlers.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& path)
      : path_(path), handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail(Failure::unavailable, "{}", static_cast<const char*>(dlerror()));
  }

  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function == nullptr) fail(Failure::unavailable, "{} has no function {}", path_, name);
  }

 private:
  std::string path_;
  void* handle_;
};

/// The file that holds `address`, or an empty string.
inline std::string file_of_address(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

}  // namespace sparsesmith
