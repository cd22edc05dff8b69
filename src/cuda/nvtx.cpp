#include "cuda/nvtx.hpp"

#include <nvtx3/nvToolsExt.h>

namespace sparsesmith {

ProfilerRange::ProfilerRange(const char* name) {
  nvtxRangePushA(name);
}

ProfilerRange::~ProfilerRange() {
  nvtxRangePop();
}

}  // namespace sparsesmith
