#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/plan.hpp"

namespace sparsesmith {

/// Flags that change the code of every GPU kernel.
inline constexpr const char* kernel_flags[] = {"--std=c++17", "--device-as-default-execution-space"};

/// The kernel headers, by the path that includes them.
struct Sources {
  std::map<std::string_view, std::string_view> files;

  /// `source` with its includes written out, each once: a file that compiles alone.
  std::string expand(std::string_view source) const;

  /// Changes with anything that could change the kernel's code, except the compiler.
  std::string fingerprint(const Kernel& kernel) const;
  /// A plan's fingerprint also covers how its kernels are launched.
  std::string fingerprint(const Plan& plan) const;
};

}  // namespace sparsesmith
