#pragma once

#include <string>

#include "tuning/supervisor.hpp"

namespace sparsesmith::cli {

/// The table and the remarks that `tune` prints for one problem.
std::string summary_of(const TuningOutcome& outcome, const DeviceInfo& device);

}  // namespace sparsesmith::cli
