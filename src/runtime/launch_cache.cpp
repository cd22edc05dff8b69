#include "runtime/launch_cache.hpp"

#include "core/error.hpp"

namespace sparsesmith {
namespace {

constexpr int wait_ms = 2000;
constexpr double pause_s = 60;

}  // namespace

LaunchCache::LaunchCache(const Settings& settings, Log log, Clock clock)
    : path_(settings.db_path),
      mode_(settings.mode),
      log_(std::move(log)),
      clock_(std::move(clock)),
      read_again_at_(clock_()),
      write_again_at_(read_again_at_) {}

bool LaunchCache::attempt(Access access, double& retry_at, const std::function<void(Store&)>& work) {
  if (clock_() < std::max(retry_at, read_again_at_)) return false;
  try {
    Store store(path_, access, wait_ms);
    work(store);
    return true;
  } catch (const Error& error) {
    retry_at = clock_() + pause_s;
    log_(warned_ ? LogLevel::debug : LogLevel::warn, text("{}. Launches go on without it", error.what()));
    warned_ = true;
    return false;
  }
}

bool LaunchCache::read(const std::function<void(const Store&)>& work) {
  return mode_ != Mode::off &&
         attempt(mode_ == Mode::frozen ? Access::frozen : Access::read, read_again_at_, work);
}

bool LaunchCache::write(const std::function<void(Store&)>& work) {
  return (mode_ == Mode::cached || mode_ == Mode::tune) && attempt(Access::write, write_again_at_, work);
}

}  // namespace sparsesmith
