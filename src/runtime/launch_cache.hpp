#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <string>

#include "core/clock.hpp"
#include "db/store.hpp"
#include "runtime/log.hpp"
#include "runtime/settings.hpp"

namespace sparsesmith {

/// The store as a trainer uses it: nothing that is wrong with the file may stop a launch. A failure costs
/// one short wait and one warning, and the file is then left alone for a while. Safe to call from any number
/// of threads, each of which opens a connection of its own.
class LaunchCache {
 public:
  LaunchCache(const Settings& settings, const Log& log, Clock clock);

  /// Calls `work` for the first file and then for each shared one, as far as they can be read. It may read
  /// only runs, winners and cubins.
  void read(const std::function<void(const Store&)>& work);
  /// Gives whether `work` ran to its end on the first file. The mode may forbid it.
  bool write(const std::function<void(Store&)>& work);

  /// Whether the user has been told that launches go on without the first file.
  bool has_complained() const { return files_.front().warned; }

 private:
  struct File {
    File(std::string at, double now) : path(std::move(at)), read_again_at(now) {}

    std::string path;
    std::atomic<double> read_again_at;
    std::atomic<bool> warned = false;
  };

  bool attempt(File& file, std::atomic<double>& retry_at, const std::function<void()>& work);

  std::deque<File> files_;
  const Settings& settings_;
  const Log& log_;
  Clock clock_;
  std::atomic<double> write_again_at_;
};

}  // namespace sparsesmith
