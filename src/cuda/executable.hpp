#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "core/device.hpp"
#include "cuda/blas.hpp"

namespace sparsesmith::cuda {

/// The modules that plans have loaded. Plans with the same binary share one, as those of many row lengths do.
class Modules {
 public:
  /// The context must be current.
  std::shared_ptr<CUmod_st> load(const std::shared_ptr<const Context>& context,
                                 const std::shared_ptr<const Binary>& binary);

 private:
  std::mutex mutex_;
  std::map<const Binary*, std::weak_ptr<CUmod_st>> loaded_;
};

/// `blas` may be null unless the plan has products.
std::unique_ptr<Executable> load_executable(Modules& modules, const std::shared_ptr<const Context>& context,
                                            const DeviceInfo& device, const Plan& plan,
                                            const Binaries& binaries, std::shared_ptr<const Blas> blas);

}  // namespace sparsesmith::cuda
