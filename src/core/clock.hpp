#pragma once

#include <chrono>
#include <functional>

namespace sparsesmith {

/// Seconds since some fixed moment.
using Clock = std::function<double()>;

inline double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace sparsesmith
