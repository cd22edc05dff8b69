#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "core/family.hpp"
#include "core/sources.hpp"
#include "runtime/settings.hpp"

namespace sparsesmith {

/// The ordinal of the CPU. GPUs count from 0, as in CUDA.
inline constexpr int cpu_ordinal = -1;

/// "cpu" or "cuda:N".
std::string device_label(int ordinal);

/// The devices, kernels and clock that the runtime works with. Tests put their own in.
struct Platform {
  std::function<std::unique_ptr<Device>(int ordinal)> open_device;
  /// The GPUs by ordinal. Throws with the cause when there is none.
  std::function<std::vector<DeviceInfo>()> list_gpus;
  std::vector<const Family*> families;
  const Sources* sources = nullptr;
  Clock clock = awake_seconds;

  DeviceInfo describe(int ordinal) const;
  /// Gives the sources for a stored run's device, which may have been held where this process's is not.
  const Sources& sources_for(const DeviceInfo& device) const;
  Catalog catalog(const Problem& problem, const DeviceInfo& device) const {
    return {{problem, device}, families};
  }
};

Platform real_platform(const Settings& settings);

}  // namespace sparsesmith
