#pragma once

#include <array>
#include <atomic>

#include "core/device.hpp"

namespace sparsesmith {

/// Where one GPU's kernels report bad indices. Such a report comes after its launch has returned, so each
/// thread has a Fault of its own, which its next launch reads.
class FaultBoard {
 public:
  explicit FaultBoard(Device& device);

  /// The Fault that a launch by this thread reads and reports to. PyTorch runs backward passes on a thread
  /// that all callers share, so a backward pass takes the Fault of the last forward pass over its `indices`.
  Fault& for_launch(Direction direction, const void* indices);

  /// Throws if a launch by this thread has reported a bad index.
  void check_own();
  /// Also answers for the threads that have ended, or that have never called this function themselves.
  void check();

 private:
  struct ForwardPass {
    std::atomic<const void*> indices = nullptr;
    std::atomic<std::size_t> seat = 0;
  };

  Fault& at(std::size_t seat) const { return static_cast<Fault*>(faults_.get())[seat]; }

  Buffer faults_;
  std::array<ForwardPass, 1021> recent_;  ///< Hashed by the indices' address; the size is a prime.
};

}  // namespace sparsesmith
