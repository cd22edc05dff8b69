#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "core/text.hpp"

namespace sparsesmith {

enum class Failure {
  invalid_argument,
  workspace_too_small,
  bad_index,
  not_finite,
  unavailable,  ///< No driver, GPU or compiler.
  compile,
  device,       ///< The driver refused a call; the context still works.
  device_lost,  ///< A kernel faulted; this process can never use the GPU again.
  out_of_memory,
  store,
  tuning,
  busy,  ///< The GPU admits one process, and another has it.
};

class Error : public std::runtime_error {
 public:
  Error(Failure kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  Failure kind() const { return kind_; }

 private:
  Failure kind_;
};

template <class... T>
[[noreturn]] void fail(Failure kind, fmt::format_string<T...> pattern, T&&... arguments) {
  throw Error(kind, text(pattern, std::forward<T>(arguments)...));
}

/// Rejects a caller's argument. Formats nothing when the condition holds, so launches may use it.
template <class... T>
void require(bool condition, fmt::format_string<T...> pattern, T&&... arguments) {
  if (!condition) [[unlikely]] {
    fail(Failure::invalid_argument, pattern, std::forward<T>(arguments)...);
  }
}

/// Runs `read`, and puts `subject` before the message of any complaint.
template <class Read>
auto naming(const std::string& subject, Read read) {
  try {
    return read();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", subject, error.what());
  }
}

}  // namespace sparsesmith
