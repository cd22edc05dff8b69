#include "cpu/cpu_device.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/parallel.hpp"
#include "core/step_executable.hpp"

namespace sparsesmith {
namespace {

/// Arm's cpuinfo has no model name, only a part number.
std::string processor_name() {
  utsname system{};
  uname(&system);
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    const std::size_t colon = line.find(": ");
    if (colon == std::string::npos) continue;
    if (line.starts_with("model name")) return line.substr(colon + 2);
    if (line.starts_with("CPU part"))
      return text("{} part {}", std::string_view(system.machine), line.substr(colon + 2));
  }
  return system.machine;
}

class CpuExecutable final : public StepExecutable {
 public:
  explicit CpuExecutable(const Plan& plan) : StepExecutable(plan) {
    for (const Step& step : plan.steps) kernels_.push_back({step.host, step.kernel.threads});
  }

  Resources resources() const override { return {}; }

 private:
  struct HostKernel {
    std::function<void(const Args&, std::int64_t block)> run;
    int threads;
  };

  void run_kernel(std::size_t step, std::int64_t blocks, const Args& args, void*) const override {
    const HostKernel& kernel = kernels_[step];
    parallel_for(blocks, kernel.threads, [&](std::int64_t block) { kernel.run(args, block); });
  }

  std::vector<HostKernel> kernels_;
};

class CpuStopwatch final : public Stopwatch {
 public:
  void start(void*) override { seconds_ = steady_seconds(); }
  void stop(void*) override { seconds_ = steady_seconds() - seconds_; }
  std::optional<double> read() override { return seconds_ * 1e6; }

 private:
  double seconds_ = 0;
};

}  // namespace

DeviceInfo describe_cpu() {
  DeviceInfo info;
  info.name = processor_name();
  info.processors = usable_cores();
  info.memory_bytes = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return info;
}

std::unique_ptr<Executable> CpuDevice::load(const Plan& plan, const Binaries&) {
  return std::make_unique<CpuExecutable>(plan);
}

std::unique_ptr<Stopwatch> CpuDevice::stopwatch() {
  return std::make_unique<CpuStopwatch>();
}

Buffer CpuDevice::allocate(std::int64_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, 128, static_cast<std::size_t>(std::max<std::int64_t>(bytes, 1))) != 0) {
    fail(Failure::out_of_memory, "the host has no {} MB to spare", bytes >> 20);
  }
  return {memory, &std::free};
}

void CpuDevice::upload(void* to, const void* from, std::int64_t bytes) {
  std::memcpy(to, from, static_cast<std::size_t>(bytes));
}

void CpuDevice::download(void* to, const void* from, std::int64_t bytes, void*) {
  upload(to, from, bytes);
}

void CpuDevice::fill(void* to, std::uint32_t word, std::int64_t words) {
  std::fill_n(static_cast<std::uint32_t*>(to), words, word);
}

Mismatches CpuDevice::compare(const Comparison& comparison) {
  constexpr std::int64_t piece = 1 << 18;
  Mismatches all{0, ~0ULL};
  std::mutex mutex;
  parallel_for(ceil_div(comparison.count, piece), info_.processors, [&](std::int64_t task) {
    Mismatches found{0, ~0ULL};
    for (std::int64_t i = task * piece; i < std::min<std::int64_t>(comparison.count, (task + 1) * piece);
         ++i) {
      if (!element_is_right(comparison, i) && found.count++ == 0)
        found.first = static_cast<unsigned long long>(i);
    }
    const std::scoped_lock lock(mutex);
    all = {all.count + found.count, std::min(all.first, found.first)};
  });
  return all;
}

void CpuDevice::run(const LaunchGroup& launches) {
  for (const Launch& launch : launches) launch.executable->launch(*launch.args, nullptr);
}

std::vector<double> CpuDevice::time(std::span<const LaunchGroup> samples) {
  std::vector<double> times;
  for (const LaunchGroup& sample : samples) {
    // A sample is taken again if the process was suspended during it.
    constexpr int attempts = 3;
    double& time_us = times.emplace_back();
    for (int attempt = 0; attempt < attempts; ++attempt) {
      const double suspended = suspended_seconds(), start = steady_seconds();
      run(sample);
      time_us = (steady_seconds() - start) * 1e6;
      if (suspended_seconds() == suspended) break;
    }
  }
  return times;
}

}  // namespace sparsesmith
