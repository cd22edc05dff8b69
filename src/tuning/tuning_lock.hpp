#pragma once

#include <string>
#include <string_view>

namespace sparsesmith {

/// Lets one process at a time tune one problem, so that ranks which start together tune it once.
///
/// It locks one byte of a file beside the cache (never the cache itself: closing any descriptor of that
/// drops SQLite's locks). The kernel releases it when its holder dies. Where the file cannot be made or
/// locked, everyone gets the lock, and the worst outcome is work done twice.
class TuningLock {
 public:
  TuningLock(const std::string& db_path, std::string_view subject);
  ~TuningLock();
  TuningLock(const TuningLock&) = delete;
  TuningLock& operator=(const TuningLock&) = delete;

  bool try_lock() const;

 private:
  int descriptor_;
  long offset_;
};

}  // namespace sparsesmith
