#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace sparsesmith {

/// Seconds since some fixed moment.
using Clock = std::function<double()>;

inline double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// While this object lives, a thread measures how long the process spends stopped, as by Ctrl-Z or a
/// scheduler's suspend. A process may have one at a time.
class SuspensionWatcher {
 public:
  SuspensionWatcher();
  ~SuspensionWatcher();
  SuspensionWatcher(const SuspensionWatcher&) = delete;
  SuspensionWatcher& operator=(const SuspensionWatcher&) = delete;

 private:
  std::jthread thread_;
};

/// The time that this process has spent stopped while it had a SuspensionWatcher.
double suspended_seconds();

/// A steady clock that leaves that time out.
inline double awake_seconds() {
  const double suspended = suspended_seconds();
  return steady_seconds() - suspended;
}

}  // namespace sparsesmith
