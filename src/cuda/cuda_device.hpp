#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.hpp"
#include "core/sources.hpp"
#include "jit/nvrtc.hpp"

namespace sparsesmith {

/// A GPU may be held to an older architecture, and to so many multiprocessors. Each is 0 for no limit.
struct Holding {
  int architecture = 0, processors = 0;
};

/// The visible GPUs, by ordinal; makes no context. Throws with the cause when there is none.
std::vector<DeviceInfo> list_cuda_devices(Holding holding = {});

/// `nvrtc_places`, limited to the versions that the installed driver accepts.
NvrtcSearch nvrtc_search_for_driver(std::vector<std::string> nvrtc_places);

/// NVRTC is looked for on first need, so stored cubins run without it. `sources` must outlive the device.
std::unique_ptr<Device> open_cuda_device(int ordinal, const Sources& sources,
                                         std::vector<std::string> nvrtc_places, Holding holding = {});

}  // namespace sparsesmith
