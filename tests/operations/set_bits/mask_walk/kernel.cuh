// A thread takes one mask.
#pragma once

#include "kernels/common/primitives.cuh"
#include "tests/operations/set_bits/args.h"

namespace sparsesmith {

template <class P>
SPARSESMITH_DEVICE void mask_walk(const ArgsOf<P>& args) {
  const unsigned row = blockIdx.x * P::threads + threadIdx.x;
  if (row < static_cast<unsigned>(args.rows)) list_set_bits(args, row, P::position_bytes);
}

}  // namespace sparsesmith
