#include "runtime/platform.hpp"

#include <array>

#include "core/error.hpp"
#include "core/registry.hpp"
#include "cpu/cpu_device.hpp"
#include "cuda/cuda_device.hpp"

namespace sparsesmith {

std::string device_label(int ordinal) {
  return ordinal == cpu_ordinal ? "cpu" : text("cuda:{}", ordinal);
}

DeviceInfo Platform::describe(int ordinal) const {
  if (ordinal == cpu_ordinal) return open_device(ordinal)->info();
  const std::vector<DeviceInfo> gpus = list_gpus();
  if (ordinal >= std::ssize(gpus))
    fail(Failure::unavailable, "there is no cuda:{}; the driver sees {} GPU(s)", ordinal, gpus.size());
  return gpus[static_cast<std::size_t>(ordinal)];
}

const Sources& Platform::sources_for(const DeviceInfo& device) const {
  if (device.is_held()) return portable_sources();
  return device.kind == DeviceKind::cuda && sources == &portable_sources() ? kernel_sources() : *sources;
}

Platform real_platform(const Settings& settings) {
  constexpr std::array architectures{0, 75, 86, 89};
  const Holding holding{architectures.at(static_cast<std::size_t>(settings.limits)), settings.processors};
  const Sources* sources = holding.architecture != 0 ? &portable_sources() : &kernel_sources();
  const auto open_device = [=, places = settings.nvrtc_places](int ordinal) -> std::unique_ptr<Device> {
    if (ordinal == cpu_ordinal) return std::make_unique<CpuDevice>();
    return open_cuda_device(ordinal, *sources, places, holding);
  };
  return {open_device, [=] { return list_cuda_devices(holding); }, all_families(), sources};
}

}  // namespace sparsesmith
