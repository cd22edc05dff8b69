#include "cuda/nvtx.hpp"

#include <nvtx3/nvToolsExt.h>

namespace sparsesmith {

ProfilerRange::ProfilerRange(const char* name) {
  // NVTX would set itself up in the first call, where threads race on its function pointers.
  [[maybe_unused]] static const bool is_set_up = (nvtxInitialize(nullptr), true);
  nvtxRangePushA(name);
}

ProfilerRange::~ProfilerRange() {
  nvtxRangePop();
}

}  // namespace sparsesmith
