#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/gemm.hpp"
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

  /// One product of a plan, with the descriptors that its launches reuse. Safe from any number of threads.
  class Multiplier {
   public:
    /// Throws if cuBLAS has no kernel for the product, so that another plan is chosen before any launch. The
    /// context must be current for this and for `run`.
    Multiplier(std::shared_ptr<const Blas> blas, const Gemm& gemm);
    ~Multiplier();
    Multiplier(Multiplier&&) noexcept;

    void run(const Args& args, std::int64_t rows, CUstream stream) const;

   private:
    struct State;

    std::unique_ptr<State> state_;
  };

 private:
  struct Functions;

  std::shared_ptr<const Context> context_;
  std::unique_ptr<Functions> functions_;
  void* handle_ = nullptr;
};

}  // namespace sparsesmith::cuda
