#pragma once

#include "core/device.hpp"

namespace sparsesmith {

DeviceInfo describe_cpu();

/// Runs plans whose steps are host functions. A launch returns when its work is done.
class CpuDevice : public Device {
 public:
  explicit CpuDevice(DeviceInfo info = describe_cpu()) : info_(std::move(info)) {}

  const DeviceInfo& info() const override { return info_; }
  std::string compiler() override { return "built-in"; }
  Binary compile(const Kernel&) override { return {}; }
  std::unique_ptr<Executable> load(const Plan& plan, const Binaries& binaries) override;
  Fault* fault() override { return &fault_; }
  bool is_capturing(void*) override { return false; }
  std::unique_ptr<Stopwatch> stopwatch() override;

  Buffer allocate(std::int64_t bytes) override;
  void upload(void* to, const void* from, std::int64_t bytes) override;
  void download(void* to, const void* from, std::int64_t bytes, void* stream) override;
  void copy(void* to, const void* from, std::int64_t bytes) override { upload(to, from, bytes); }
  void fill(void* to, std::uint32_t word, std::int64_t words) override;
  Mismatches compare(const Comparison& comparison) override;
  void run(const LaunchGroup& launches) override;
  std::vector<double> time(std::span<const LaunchGroup> samples) override;

 private:
  DeviceInfo info_;
  Fault fault_{};
};

}  // namespace sparsesmith
