#pragma once

#include <memory>

#include "core/device.hpp"
#include "cuda/driver.hpp"

namespace sparsesmith::cuda {

std::unique_ptr<Executable> load_executable(std::shared_ptr<const Context> context, const DeviceInfo& device,
                                            const Plan& plan, const Binaries& binaries);

}  // namespace sparsesmith::cuda
