#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "core/device.hpp"

namespace sparsesmith {

/// Counts one key's launches, and times some of them. It never waits for the device: a time is collected at
/// a later call, and until then no other launch is timed.
class Monitor {
 public:
  struct Reading {
    std::int64_t launches = 0, samples = 0;
    double rows = 0;     ///< The mean of the latest timed launches,
    double time_us = 0;  ///< The median time of those launches.
  };

  explicit Monitor(Device& device) : device_(device), stopwatch_(device.stopwatch()) {}

  /// Times one launch in `period`, or none if that is 0.
  void launch(const Executable& executable, const Args& args, void* stream, int period);
  Reading read();

 private:
  static constexpr std::size_t kept = 64;

  void collect();

  Device& device_;
  std::atomic<std::int64_t> launches_ = 0;

  std::mutex mutex_;  ///< Guards the rest.
  std::unique_ptr<Stopwatch> stopwatch_;
  int pending_rows_ = -1;
  std::size_t samples_ = 0;
  std::array<float, kept> times_us_{}, rows_{};
};

}  // namespace sparsesmith
