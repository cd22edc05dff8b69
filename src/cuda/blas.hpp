#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/product.hpp"
#include "cuda/driver.hpp"

namespace sparsesmith::cuda {

/// cuBLAS's Lt interface, loaded at run time. Its calls take their stream and workspace, so threads can share
/// it.
class Blas {
 public:
  /// Takes the one that the process has loaded, or looks beside NVRTC. Throws, saying what to install, if
  /// there is none.
  Blas(std::shared_ptr<const Context> context, const std::vector<std::string>& nvrtc_places);
  ~Blas();
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;

  /// The context must be current.
  void multiply(const Product& product, const Args& args, std::int64_t rows, CUstream stream) const;

 private:
  struct Functions;

  std::shared_ptr<const Context> context_;
  std::unique_ptr<Functions> functions_;
  void* handle_ = nullptr;
};

}  // namespace sparsesmith::cuda
