// The kernels that an untuned launch would compile, for cards that need not be present.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "runtime/platform.hpp"
#include "workload/workload.hpp"

namespace sparsesmith::cli {

/// A default depends on the card's limits, so each architecture is represented by a common card, oldest
/// first.
const std::vector<DeviceInfo>& common_cards();

/// Gives each distinct source, with the first problem and config that use it.
std::vector<std::pair<std::string, std::string>> default_kernels(const Platform& platform,
                                                                 const DeviceInfo& device,
                                                                 const std::vector<Workload>& workloads);

}  // namespace sparsesmith::cli
