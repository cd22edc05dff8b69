// Between the emulator and the kernels that it compiles for the host.
#pragma once

struct ShimDim {
  unsigned x;
};

#pragma GCC visibility push(default)
extern "C" {
extern ShimDim threadIdx, blockIdx, gridDim;  // NOLINT(readability-identifier-naming): CUDA's names.
void* shim_shared_memory();
void shim_barrier();
/// Waits for the whole warp to call it from the same `site`, and gives the 32 values.
const unsigned* shim_exchange(unsigned value, int site);
}
#pragma GCC visibility pop
