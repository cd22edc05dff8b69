#include "runtime/log.hpp"

#include <cstdio>

#include "core/text.hpp"

namespace sparsesmith {

void Log::operator()(LogLevel level, std::string_view message) const {
  if (level > level_) return;
  const std::string line = text("sparsesmith: {}\n", message);
  const std::scoped_lock lock(shared_->mutex);
  if (sink_) {
    sink_(line);
  } else {
    std::fputs(line.c_str(), stderr);
  }
}

void Log::warn_once(const std::string& topic, std::string_view message) const {
  std::unique_lock lock(shared_->mutex);
  const bool is_first = shared_->topics.insert(topic).second;
  lock.unlock();
  (*this)(is_first ? LogLevel::warn : LogLevel::debug, message);
}

}  // namespace sparsesmith
