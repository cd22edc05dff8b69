// A block takes one row, and its threads step along it.
#pragma once

#include "kernels/common/primitives.cuh"

namespace sparsesmith {

template <class P>
SPARSESMITH_DEVICE void row_decay(const ArgsOf<P>& args) {
  auto* state = reinterpret_cast<float*>(args.state.row(blockIdx.x));
  const auto* input = reinterpret_cast<const float*>(args.input.row(blockIdx.x));
  for (unsigned c = threadIdx.x; c < P::columns; c += P::threads)
    state[c] = args.rate * state[c] + (P::squared ? input[c] * input[c] : input[c]);
}

}  // namespace sparsesmith
