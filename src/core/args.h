// The start of every operation's argument struct, and the types of its fields. The host compiler and NVRTC
// both compile this file, so it includes nothing. It is part of every kernel's fingerprint.
#pragma once

#ifdef __CUDACC__
#define SPARSESMITH_SHARED __device__ __forceinline__
#else
#define SPARSESMITH_SHARED inline
#endif

namespace sparsesmith {

/// One of the caller's arrays or row-major matrices.
struct Tensor {
  void* data;
  unsigned pitch;  ///< The bytes from one row of a matrix to the next.

  /// The product of two 32-bit numbers into 64 bits is one instruction, and is right for tables of any size.
  SPARSESMITH_SHARED char* row(unsigned index) const {
    return static_cast<char*>(data) + static_cast<unsigned long long>(index) * pitch;
  }
};

/// A region of the workspace. It has memory only in a plan that reserves it.
struct Scratch {
  void* data;
};

template <class T, class Memory>
SPARSESMITH_SHARED T* elements(const Memory& memory) {
  return static_cast<T*>(memory.data);
}

/// A kernel reports a bad index here. The struct lives in host memory, so the host reads it without waiting,
/// and a GPU writes it whole, with one store.
struct alignas(16) Fault {
  long long value;
  unsigned limit;
  unsigned kind;
};

constexpr unsigned no_fault = 0;

/// A kind of fault is four letters, so that operations can choose theirs without knowing each other's.
template <char A, char B, char C, char D>
constexpr unsigned fault_kind = A << 24 | B << 16 | C << 8 | D;

/// An update met a gradient that is infinite or NaN. The fault's value is the row.
constexpr unsigned not_finite_fault = fault_kind<'n', 'f', 'i', 'n'>;

/// Each operation derives its own struct from this one. Its kernels take that struct by value.
struct Args {
  Tensor saved;  ///< The state that a forward pass leaves for its backward pass, or a plan's kept memory.
  Fault* fault;
  int rows;  ///< The batch times the operation's rows for each item.
  int accumulate;
};

/// The argument struct of the kernel whose constants are P.
template <class P>
using ArgsOf = typename P::Args;

}  // namespace sparsesmith
