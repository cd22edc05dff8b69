#pragma once

#include <string>

namespace sparsesmith::cuda {

/// NVML's header comes with neither the driver nor the wheels that we build from. Each function gives 0 on
/// success.
struct Nvml {
  int (*init)();
  int (*find)(const char*, void**);
  int (*reasons)(void*, unsigned long long*);
  int (*clock)(void*, int, unsigned*);
  int (*top_clock)(void*, int, unsigned*);
  int (*processes)(void*, unsigned*, void*);
};

struct GpuCondition {
  std::string throttling;  ///< Why the clock is held down; empty if it is not.
  int processes = 0;       ///< The processes with a compute context, ours among them; 0 if unknown.
};

/// Asks NVML, which is loaded on first use. Where it is missing or refuses, nothing is reported.
GpuCondition read_condition(const std::string& pci_bus_id);
GpuCondition read_condition(const Nvml& nvml, const std::string& pci_bus_id);

/// Describes any throttling, from NVML's reason bits and the multiprocessors' present and highest clocks.
std::string describe_throttling(unsigned long long reasons, unsigned clock_mhz, unsigned top_mhz);

}  // namespace sparsesmith::cuda
