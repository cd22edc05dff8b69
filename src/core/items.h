// Plain kernels make an example's inputs and reference. Each is an argument struct and a function
// `work_on(args, item)`. The host compiler and NVRTC both compile this file.
#pragma once

#include "core/elements.h"

namespace sparsesmith {

struct ItemArgs : Args {
  long long items;
};

#ifdef __CUDACC__
template <class P>
__device__ void for_each_item(const ArgsOf<P>& args) {
  const long long item = 1LL * blockIdx.x * P::threads + threadIdx.x;
  if (item < args.items) work_on(args, item);
}
#endif

/// Copies a contiguous float32 matrix into a type and a row stride. An item is an element.
struct LayOutArgs : ItemArgs {
  const float* from;
  void* to;
  long long columns, stride;
  int type;
};

SPARSESMITH_SHARED void work_on(const LayOutArgs& a, long long item) {
  element::write(a.type, a.to, item / a.columns * a.stride + item % a.columns, a.from[item]);
}

}  // namespace sparsesmith
