#include "cuda/nvml.hpp"

#include <optional>

#include "core/shared_library.hpp"

namespace sparsesmith::cuda {
namespace {

std::optional<Nvml> load_nvml() {
  try {
    const SharedLibrary library("libnvidia-ml.so.1");
    Nvml nvml{};
    library.bind(nvml.init, "nvmlInit_v2");
    library.bind(nvml.find, "nvmlDeviceGetHandleByPciBusId_v2");
    library.bind(nvml.reasons, "nvmlDeviceGetCurrentClocksThrottleReasons");
    library.bind(nvml.clock, "nvmlDeviceGetClockInfo");
    library.bind(nvml.top_clock, "nvmlDeviceGetMaxClockInfo");
    library.bind(nvml.processes, "nvmlDeviceGetComputeRunningProcesses_v3");
    return nvml.init() == 0 ? std::optional(nvml) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::string describe_throttling(unsigned long long reasons, unsigned clock_mhz, unsigned top_mhz) {
  constexpr unsigned long long power_cap = 0x4, software_heat = 0x20, hardware_slowdown = 0x8 | 0x40 | 0x80;
  // Many cards sit at their power or heat limit under any real load, a trainer's too. Only a deep cut counts.
  const bool deep = clock_mhz < top_mhz / 10 * 7;
  const char* cause = (reasons & hardware_slowdown) != 0       ? "a hardware slowdown"
                      : deep && (reasons & software_heat) != 0 ? "heat"
                      : deep && (reasons & power_cap) != 0     ? "its power limit"
                                                               : nullptr;
  return cause == nullptr ? "" : text("the clock is held to {} of {} MHz by {}", clock_mhz, top_mhz, cause);
}

GpuCondition read_condition(const Nvml& nvml, const std::string& pci_bus_id) {
  constexpr int multiprocessor_clock = 1, insufficient_size = 7;
  void* gpu = nullptr;
  if (nvml.find(pci_bus_id.c_str(), &gpu) != 0) return {};
  GpuCondition condition;
  unsigned long long reasons = 0;
  unsigned clock = 0, top = 0, processes = 0;
  if (nvml.reasons(gpu, &reasons) == 0 && nvml.clock(gpu, multiprocessor_clock, &clock) == 0 &&
      nvml.top_clock(gpu, multiprocessor_clock, &top) == 0) {
    condition.throttling = describe_throttling(reasons, clock, top);
  }
  // Given no room for the list of processes, NVML says so and gives their number.
  if (nvml.processes(gpu, &processes, nullptr) == insufficient_size)
    condition.processes = static_cast<int>(processes);
  return condition;
}

GpuCondition read_condition(const std::string& pci_bus_id) {
  static const std::optional<Nvml> nvml = load_nvml();
  return nvml ? read_condition(*nvml, pci_bus_id) : GpuCondition{};
}

}  // namespace sparsesmith::cuda
