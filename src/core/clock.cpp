#include "core/clock.hpp"

#include <atomic>
#include <condition_variable>
#include <mutex>

namespace sparsesmith {
namespace {

constexpr std::chrono::milliseconds reading_period{100};
/// A process gets no signal when its cgroup is frozen, so a stop is recognised as a gap between readings.
constexpr double shortest_suspension_s = 0.5;

std::atomic<bool> is_watched = false;
std::mutex readings_mutex;
double last_reading = 0, suspended_s = 0;

}  // namespace

SuspensionWatcher::SuspensionWatcher() {
  last_reading = steady_seconds();
  is_watched = true;
  thread_ = std::jthread([](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    for (std::condition_variable_any sleeper; !stop.stop_requested(); suspended_seconds())
      sleeper.wait_for(lock, stop, reading_period, [] { return false; });
  });
}

SuspensionWatcher::~SuspensionWatcher() {
  is_watched = false;
}

double suspended_seconds() {
  if (!is_watched) return 0;
  const std::scoped_lock lock(readings_mutex);
  const double now = steady_seconds();
  if (now - last_reading > shortest_suspension_s) suspended_s += now - last_reading;
  last_reading = now;
  return suspended_s;
}

}  // namespace sparsesmith
