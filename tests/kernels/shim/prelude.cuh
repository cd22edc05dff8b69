// CUDA's built-ins for a host compiler. Threads are fibres that switch only where they wait for each
// other, so plain read-modify-write serves as an atomic.
#pragma once

#include "interface.h"

#define __CUDACC__
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads, blocks)

namespace sparsesmith {
inline void* shared_memory() {
  return shim_shared_memory();
}
}  // namespace sparsesmith

template <class T>
T shim_shuffle(unsigned mask, T value, unsigned source, int site) {
  static_assert(sizeof(T) == sizeof(unsigned));
  if (mask != 0xffffffffU) __builtin_trap();
  return __builtin_bit_cast(T, shim_exchange(__builtin_bit_cast(unsigned, value), site)[source]);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32, int site = __builtin_LINE()) {
  return shim_shuffle(mask, value, threadIdx.x % 32 / width * width + source % width, site);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int site = __builtin_LINE()) {
  return shim_shuffle(mask, value, threadIdx.x % 32 ^ distance, site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int site = __builtin_LINE()) {
  const unsigned lane = threadIdx.x % 32;
  return shim_shuffle(mask, value, lane < distance ? lane : lane - distance, site);
}

inline unsigned __ballot_sync(unsigned, bool vote, int site = __builtin_LINE()) {
  const unsigned* votes = shim_exchange(vote, site);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}

inline bool __any_sync(unsigned mask, bool vote, int site = __builtin_LINE()) {
  return __ballot_sync(mask, vote, site) != 0;
}

inline void __syncthreads() {
  shim_barrier();
}

inline int __ffs(int bits) {
  return __builtin_ffs(bits);
}

inline int __popc(unsigned bits) {
  return __builtin_popcount(bits);
}

template <class T>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address = old + value;
  return old;
}

inline unsigned atomicCAS(unsigned* address, unsigned expected, unsigned value) {
  const unsigned old = *address;
  if (old == expected) *address = value;
  return old;
}

inline unsigned atomicOr(unsigned* address, unsigned bits) {
  const unsigned old = *address;
  *address = old | bits;
  return old;
}

template <class T>
T atomicMin(T* address, T value) {
  const T old = *address;
  *address = value < old ? value : old;
  return old;
}
