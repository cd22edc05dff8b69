#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

namespace sparsesmith {

enum class LogLevel { error, warn, info, debug };

/// Safe to call from any number of threads. Copies share their memory of what has been said.
class Log {
 public:
  using Sink = std::function<void(const std::string& line)>;

  /// By default, lines go to standard error.
  explicit Log(LogLevel level, Sink sink = nullptr) : level_(level), sink_(std::move(sink)) {}

  void operator()(LogLevel level, std::string_view message) const;
  /// The first message on a topic is a warning, and later ones are only for debugging.
  void warn_once(const std::string& topic, std::string_view message) const;

 private:
  struct Shared {
    std::mutex mutex;
    std::set<std::string> topics;
  };

  LogLevel level_;
  Sink sink_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace sparsesmith
