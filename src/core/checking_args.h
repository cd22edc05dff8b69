// The arguments of the kernels in kernels/common/checking.cuh, with which a GPU device checks and times
// others.
#pragma once

#include "core/comparison.h"

namespace sparsesmith {

struct CompareArgs : Args {
  const Comparison* comparison;
  Mismatches* mismatches;  ///< They start at {0, the largest value}.
};

struct ReadArgs : Args {
  void* memory;
  unsigned vectors;  ///< The footprint in 16-byte vectors, a power of two.
  unsigned step;     ///< The vectors from one read of a thread to its next.
};

struct HoldArgs : Args {
  unsigned long long microseconds;
  unsigned long long* lost_ns;  ///< Unless it is null, it gets the time that the thread was kept off the GPU.
};

}  // namespace sparsesmith
