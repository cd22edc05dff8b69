// What every kernel receives. Compiled by the host compiler and by NVRTC, so it includes nothing.
#pragma once

#ifdef __CUDACC__
#define SPARSESMITH_SHARED __device__ __forceinline__
#else
#define SPARSESMITH_SHARED inline
#endif

namespace sparsesmith {

constexpr int max_slots = 32;
constexpr int max_scratch_regions = 11;

/// The most separate tables that one problem may join.
constexpr int max_tables = 4;

/// The slot of the state that a forward pass leaves for its backward pass. Operations name the others.
constexpr int saved_slot = 0;

enum FaultKind : unsigned { no_fault = 0, feature_fault = 1, psqt_fault = 2, offset_fault = 3 };

/// Where a kernel reports a bad index. It lives in host memory, so the host reads it without waiting.
/// A GPU writes it whole, with one store.
struct alignas(16) Fault {
  long long value;
  unsigned limit;
  unsigned kind;
};

struct Args {
  void* data[max_slots];
  unsigned pitch[max_slots];  ///< Bytes from one row of a matrix to the next.
  void* scratch[max_scratch_regions];
  Fault* fault;
  int rows;  ///< Index rows: twice the positions where there are two views.
  int accumulate;
  int entries;        ///< Of an embedding: the indices in all its rows.
  int padding_index;  ///< Of an embedding: the table row that gets no gradient, or -1.
  float max_activation;
  float weight_scale, psqt_scale, bias_scale;  ///< Composed tables round to multiples of 1 over these.

  template <class T>
  SPARSESMITH_SHARED T* get(int slot) const {
    return static_cast<T*>(data[slot]);
  }

  /// A 32 by 32-bit product into 64 bits: one instruction, and right for tables of any size.
  SPARSESMITH_SHARED char* row(int slot, unsigned index) const {
    return get<char>(slot) + static_cast<unsigned long long>(index) * pitch[slot];
  }
};

}  // namespace sparsesmith
