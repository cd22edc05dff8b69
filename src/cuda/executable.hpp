#pragma once

#include <memory>

#include "core/device.hpp"
#include "cuda/blas.hpp"

namespace sparsesmith::cuda {

/// `blas` may be null unless the plan has products.
std::unique_ptr<Executable> load_executable(std::shared_ptr<const Context> context, const DeviceInfo& device,
                                            const Plan& plan, const Binaries& binaries,
                                            std::shared_ptr<const Blas> blas);

}  // namespace sparsesmith::cuda
