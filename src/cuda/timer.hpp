#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/device.hpp"
#include "cuda/driver.hpp"

namespace sparsesmith::cuda {

/// Times samples with events. The context must be current for every call, the destructor's too.
class Timer {
 public:
  /// `hold` runs the kernel `hold_stream`.
  Timer(std::unique_ptr<Executable> hold, CUstream stream) : hold_(std::move(hold)), stream_(stream) {}
  ~Timer();
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  std::vector<double> time(std::span<const LaunchGroup> samples);

 private:
  /// False if the GPU reached a sample before the host had queued all of it.
  bool run_behind_hold(std::span<const LaunchGroup> samples, int hold_us);

  std::unique_ptr<Executable> hold_;
  CUstream stream_;
  std::vector<CUevent> events_;
};

std::unique_ptr<Stopwatch> make_stopwatch(std::shared_ptr<const Context> context);

}  // namespace sparsesmith::cuda
