#include "runtime/launch_cache.hpp"

#include "core/error.hpp"
#include "runtime/caches.hpp"

namespace sparsesmith {
namespace {

constexpr int wait_ms = 2000;
constexpr double pause_s = 60;

}  // namespace

LaunchCache::LaunchCache(const Settings& settings, const Log& log, Clock clock)
    : settings_(settings), log_(log), clock_(std::move(clock)), write_again_at_(clock_()) {
  files_.emplace_back(settings.db_path, write_again_at_);
  for (const std::string& path : settings.shared_db_paths) files_.emplace_back(path, write_again_at_);
}

bool LaunchCache::attempt(File& file, std::atomic<double>& retry_at, const std::function<void()>& work) {
  if (clock_() < std::max<double>(retry_at, file.read_again_at)) return false;
  try {
    work();
    return true;
  } catch (const Error& error) {
    retry_at = clock_() + pause_s;
    log_(file.warned.exchange(true) ? LogLevel::debug : LogLevel::warn,
         text("{}. Launches go on without it", error.what()));
    return false;
  }
}

void LaunchCache::read(const std::function<void(const Store&)>& work) {
  if (settings_.mode == Mode::off) return;
  const Access access = settings_.mode == Mode::frozen ? Access::frozen : Access::read;
  for (File& file : files_) {
    attempt(file, file.read_again_at, [&] {
      work(&file == &files_.front() ? open_first_cache(settings_, access, wait_ms, Reading::for_launches)
                                    : open_existing(file.path, wait_ms, Reading::for_launches));
    });
  }
}

bool LaunchCache::write(const std::function<void(Store&)>& work) {
  return !settings_.leaves_cache_alone() && attempt(files_.front(), write_again_at_, [&] {
    Store store = open_first_cache(settings_, Access::write, wait_ms);
    work(store);
  });
}

}  // namespace sparsesmith
