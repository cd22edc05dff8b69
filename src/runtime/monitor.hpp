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
    std::int64_t replays = 0;  ///< An allowance for those of a graph, which cannot be counted.
    bool was_asked = false;    ///< Whether the user has asked for timings.
    double rows = 0;           ///< The mean of the latest timed launches,
    double time_us = 0;        ///< The median time of those launches.
  };

  explicit Monitor(Device& device) : device_(device), stopwatch_(device.stopwatch()) {}

  /// Times one launch in `period`, or none if that is 0. A miss is timed now and then in any case.
  void launch(const Executable& executable, const Args& args, void* stream, int period, bool is_miss);
  std::int64_t launches() const { return launches_.load(std::memory_order_relaxed); }
  Reading read();

 private:
  static constexpr std::size_t kept = 64;

  void collect();

  Device& device_;
  std::atomic<std::int64_t> launches_ = 0, captures_ = 0;

  std::mutex mutex_;  ///< Guards the rest.
  std::unique_ptr<Stopwatch> stopwatch_;
  bool was_asked_ = false;
  int pending_rows_ = -1;
  std::size_t samples_ = 0;
  std::array<float, kept> times_us_{}, rows_{};
};

}  // namespace sparsesmith
