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

/// Copies a contiguous matrix into a row stride. An item is an element.
struct LayOutArgs : ItemArgs {
  const void* from;
  void* to;
  long long columns, stride;
  int type;       ///< Float32 elements are rounded to this type, unless `raw_bytes` is set.
  int raw_bytes;  ///< The size of elements that are copied as they are.
};

SPARSESMITH_SHARED void work_on(const LayOutArgs& a, long long item) {
  const long long place = item / a.columns * a.stride + item % a.columns;
  if (a.raw_bytes == 0) element::write(a.type, a.to, place, static_cast<const float*>(a.from)[item]);
  for (int i = 0; i < a.raw_bytes; ++i)
    static_cast<char*>(a.to)[place * a.raw_bytes + i] =
        static_cast<const char*>(a.from)[item * a.raw_bytes + i];
}

}  // namespace sparsesmith
