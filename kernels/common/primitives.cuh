// Memory and warp primitives. Each has a portable form beside its PTX.
#pragma once

#include "core/elements.h"

#define SPARSESMITH_DEVICE __device__ __forceinline__

namespace sparsesmith {

constexpr unsigned whole_warp = 0xffffffffU;

template <class T>
SPARSESMITH_DEVICE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class T>
SPARSESMITH_DEVICE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

SPARSESMITH_DEVICE constexpr int groups_of(int count, int size) {
  return count / size + (count % size != 0);
}

SPARSESMITH_DEVICE constexpr int power_of_two_from(int value) {
  int power = 1;
  while (power < value) power *= 2;
  return power;
}

template <class T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Pack {
  T at[Count];
};

template <int V>
using Floats = Pack<float, V>;

template <int V>
SPARSESMITH_DEVICE void add(Floats<V>& sum, const Floats<V>& term) {
#pragma unroll
  for (int i = 0; i < V; ++i) sum.at[i] += term.at[i];
}

template <int V>
SPARSESMITH_DEVICE void add_scaled(Floats<V>& sum, const Floats<V>& term, float scale) {
#pragma unroll
  for (int i = 0; i < V; ++i) sum.at[i] += scale * term.at[i];
}

template <int V>
SPARSESMITH_DEVICE void scale(Floats<V>& v, float factor) {
#pragma unroll
  for (int i = 0; i < V; ++i) v.at[i] *= factor;
}

/// `sum` plus the signed low half of `word`, in one instruction. NVRTC before 12.3 has no __dp2a_lo.
SPARSESMITH_DEVICE int add_low_half(int sum, int word) {
#ifdef __CUDA_ARCH__
  asm("dp2a.lo.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(word), "r"(1));
  return sum;
#else
  return sum + static_cast<short>(word);
#endif
}

/// `sum += term` under a predicate, where the compiler would add and then select.
template <int V>
SPARSESMITH_DEVICE void add_unless(bool skip, Floats<V>& sum, const Floats<V>& term) {
#ifdef __CUDA_ARCH__
#pragma unroll
  for (int i = 0; i < V; ++i) {
    asm("{ .reg .pred p; setp.eq.u32 p, %2, 0; @p add.f32 %0, %0, %1; }"
        : "+f"(sum.at[i])
        : "f"(term.at[i]), "r"(unsigned{skip}));
  }
#else
  if (!skip) add(sum, term);
#endif
}

/// The product is not rounded.
SPARSESMITH_DEVICE float fused_multiply_add(float a, float b, float c) {
#ifdef __CUDA_ARCH__
  return fmaf(a, b, c);
#else
  return static_cast<float>(double{a} * b + c);
#endif
}

/// A factor of zero adds nothing, even if the value is infinite or NaN.
SPARSESMITH_DEVICE void add_product_unless_zero(float& sum, float value, float factor) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .pred p; setp.neu.f32 p, %2, 0f00000000; @p fma.rn.f32 %0, %1, %2, %0; }"
      : "+f"(sum)
      : "f"(value), "f"(factor));
#else
  if (factor != 0) sum += value * factor;
#endif
}

/// Gives `base` with byte `i` of `word` as its lowest.
SPARSESMITH_DEVICE unsigned with_byte(unsigned base, unsigned word, int i) {
#ifdef __CUDA_ARCH__
  return __byte_perm(word, base, 0x7650 + i);
#else
  return (base & ~0xffU) | (word >> 8 * i & 0xffU);
#endif
}

/// Gives byte `i` of `word` in bits 16 to 23, among zeros.
SPARSESMITH_DEVICE unsigned as_third_byte(unsigned word, int i) {
#ifdef __CUDA_ARCH__
  return __byte_perm(word, 0, 0x4044 + (i << 8));
#else
  return (word >> 8 * i & 0xffU) << 16;
#endif
}

/// Hides how a lane's base address was formed. The compiler then keeps it in registers, and an inner loop
/// reaches a row with one multiply-add instead of redoing the sum.
template <class T>
SPARSESMITH_DEVICE T kept_in_register(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 8) {
    asm("" : "+l"(value));
  } else {
    asm("" : "+r"(value));
  }
#endif
  return value;
}

/// Keeps what is worked out from `value` inside a loop that has no register to spare for the result.
SPARSESMITH_DEVICE int not_hoisted(int value) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(value));
#endif
  return value;
}

#ifdef __CUDA_ARCH__
SPARSESMITH_DEVICE void* shared_memory() {
  extern __shared__ __align__(16) unsigned char pool[];
  return pool;
}
#else
void* shared_memory();
#endif

/// A lane's place in shared memory, in one register. From a pointer, an inner loop would work out the block's
/// own base again at every turn.
class SharedPlace {
 public:
#ifdef __CUDA_ARCH__
  SPARSESMITH_DEVICE explicit SharedPlace(unsigned offset)
      : address_(
            kept_in_register(static_cast<unsigned>(__cvta_generic_to_shared(shared_memory())) + offset)) {}
  SPARSESMITH_DEVICE void* operator+(unsigned bytes) const {
    return __cvta_shared_to_generic(address_ + bytes);
  }
#else
  explicit SharedPlace(unsigned offset) : address_(offset) {}
  void* operator+(unsigned bytes) const { return static_cast<char*>(shared_memory()) + (address_ + bytes); }
#endif

  /// A read under a predicate, where the compiler would branch.
  template <int V>
  SPARSESMITH_DEVICE void read_unless(bool skip, unsigned bytes, Floats<V>& to) const {
#ifdef __CUDA_ARCH__
    if constexpr (V == 4) {
      asm volatile("{ .reg .pred p; setp.eq.u32 p, %5, 0; @p ld.shared.v4.f32 {%0, %1, %2, %3}, [%4]; }"
                   : "+f"(to.at[0]), "+f"(to.at[1]), "+f"(to.at[2]), "+f"(to.at[3])
                   : "r"(address_ + bytes), "r"(unsigned{skip}));
      return;
    }
#endif
    if (!skip) to = *static_cast<const Floats<V>*>(*this + bytes);
  }

 private:
  unsigned address_;
};

/// `Bytes` bytes, from 2 to 16, as they lie in memory.
template <int Bytes>
using Words = Pack<unsigned, (Bytes + 3) / 4>;

/// A plain read, for shared memory and for what this kernel also writes.
template <int Bytes>
SPARSESMITH_DEVICE Words<Bytes> read_words(const void* from) {
  if constexpr (Bytes == 2) return {{*static_cast<const unsigned short*>(from)}};
  return *static_cast<const Words<Bytes>*>(from);
}

template <int Bytes>
SPARSESMITH_DEVICE void write_words(void* to, const Words<Bytes>& words) {
  if constexpr (Bytes == 2) {
    *static_cast<unsigned short*>(to) = static_cast<unsigned short>(words.at[0]);
  } else {
    *static_cast<Words<Bytes>*>(to) = words;
  }
}

/// Reads memory that no thread of this kernel writes. Unless `Keep`, a miss leaves L1 as it was, and
/// is also among the first to leave L2.
/// The loads are volatile, or the compiler would take them for arithmetic and hoist them out of bounds
/// checks.
template <int Bytes, bool Keep = true>
SPARSESMITH_DEVICE Words<Bytes> load_words(const void* from) {
#ifdef __CUDA_ARCH__
  Words<Bytes> v;
#define SPARSESMITH_LOAD(op)                                                               \
  if constexpr (Bytes == 16) {                                                             \
    asm volatile(op ".v4.b32 {%0, %1, %2, %3}, [%4];"                                      \
                 : "=r"(v.at[0]), "=r"(v.at[1]), "=r"(v.at[2]), "=r"(v.at[3])              \
                 : "l"(from));                                                             \
  } else if constexpr (Bytes == 8) {                                                       \
    asm volatile(op ".v2.b32 {%0, %1}, [%2];" : "=r"(v.at[0]), "=r"(v.at[1]) : "l"(from)); \
  } else if constexpr (Bytes == 4) {                                                       \
    asm volatile(op ".b32 %0, [%1];" : "=r"(v.at[0]) : "l"(from));                         \
  } else {                                                                                 \
    asm volatile(op ".u16 %0, [%1];" : "=r"(v.at[0]) : "l"(from));                         \
  }
  if constexpr (Keep) {
    SPARSESMITH_LOAD("ld.global.nc")
  } else {
    SPARSESMITH_LOAD("ld.global.nc.L1::no_allocate")
  }
#undef SPARSESMITH_LOAD
  return v;
#else
  return read_words<Bytes>(from);
#endif
}

/// `V` elements of a floating type.
template <int Type, int V>
SPARSESMITH_DEVICE Floats<V> widen(const Words<V * element::bytes(Type)>& words) {
  Floats<V> v;
#pragma unroll
  for (int i = 0; i < V; ++i) {
    if constexpr (Type == element::float32) {
      v.at[i] = element::from_bits(words.at[i]);
    } else {
      v.at[i] = element::widen(Type, static_cast<unsigned short>(words.at[i / 2] >> i % 2 * 16));
    }
  }
  return v;
}

template <int Type, int V, bool Keep = true>
SPARSESMITH_DEVICE Floats<V> load_as(const void* from) {
  if constexpr (V * element::bytes(Type) > 16) {
    const Floats<4> halves[] = {load_as<Type, 4, Keep>(from),
                                load_as<Type, 4, Keep>(static_cast<const float*>(from) + 4)};
    Floats<V> v;
#pragma unroll
    for (int i = 0; i < V; ++i) v.at[i] = halves[i / 4].at[i % 4];
    return v;
  } else {
    return widen<Type, V>(load_words<V * element::bytes(Type), Keep>(from));
  }
}

/// Gives zeros unless `wanted`. Only the load is conditional, so that several can be in flight.
template <int Type, int V, bool Keep = true>
SPARSESMITH_DEVICE Floats<V> load_if(bool wanted, const void* from) {
  Words<V * element::bytes(Type)> words{};
  if (wanted) words = load_words<V * element::bytes(Type), Keep>(from);
  return widen<Type, V>(words);
}

template <int V, bool Keep = true>
SPARSESMITH_DEVICE Floats<V> load(const float* from) {
  return load_as<element::float32, V, Keep>(from);
}

/// Starts to copy 16 bytes into shared memory, which the calling thread may read after `await_copies`. From
/// sm_80 on the copy takes no registers. It has no cache hint, with which CUDA 13.0 can emit an illegal
/// instruction.
SPARSESMITH_DEVICE void start_copy(void* shared, const void* from) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800 && !defined(SPARSESMITH_PORTABLE)
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
#else
  write_words<16>(shared, load_words<16, false>(from));
#endif
}

SPARSESMITH_DEVICE void await_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/// Reads one integer past L1, which is better spent on table rows.
template <class T>
SPARSESMITH_DEVICE T load_once(const T* from) {
#ifdef __CUDA_ARCH__
  T value;
  if constexpr (sizeof(T) == 8) {
    asm volatile("ld.global.nc.L1::no_allocate.b64 %0, [%1];" : "=l"(value) : "l"(from));
  } else {
    asm volatile("ld.global.nc.L1::no_allocate.b32 %0, [%1];" : "=r"(value) : "l"(from));
  }
  return value;
#else
  return *from;
#endif
}

/// Writes a result that this kernel will not read, so that it is the first to leave the caches.
template <int Type = element::float32, int V>
SPARSESMITH_DEVICE void store_streaming(void* to, const Floats<V>& v) {
  constexpr int bytes = V * element::bytes(Type);
  Words<bytes> words{};
#pragma unroll
  for (int i = 0; i < V; ++i) {
    if constexpr (Type == element::float32) {
      words.at[i] = element::bits_of(v.at[i]);
    } else {
      words.at[i / 2] |= unsigned{element::narrow(Type, v.at[i])} << i % 2 * 16;
    }
  }
#ifdef __CUDA_ARCH__
  if constexpr (bytes >= 16) {
#pragma unroll
    for (int i = 0; i < bytes / 4; i += 4)
      __stcs(static_cast<uint4*>(to) + i / 4,
             uint4{words.at[i], words.at[i + 1], words.at[i + 2], words.at[i + 3]});
  } else if constexpr (bytes == 8) {
    __stcs(static_cast<uint2*>(to), uint2{words.at[0], words.at[1]});
  } else if constexpr (bytes == 4) {
    __stcs(static_cast<unsigned*>(to), words.at[0]);
  } else {
    write_words<bytes>(to, words);
  }
#else
  write_words<bytes>(to, words);
#endif
}

/// An element of one of the caller's matrices, which have the type P::dtype.
template <class P>
SPARSESMITH_DEVICE char* element_at(const Tensor& matrix, unsigned row, int column) {
  return matrix.row(row) + column * element::bytes(P::dtype);
}

/// The add is one instruction from sm_90 on, and one for each float on older GPUs.
template <int V>
SPARSESMITH_DEVICE void atomic_add(void* to, const Floats<V>& v) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900 && !defined(SPARSESMITH_PORTABLE) && \
    (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1)
  if constexpr (V == 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(v.at[0]), "f"(v.at[1]),
                 "f"(v.at[2]), "f"(v.at[3]));
  } else if constexpr (V == 2) {
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(to), "f"(v.at[0]), "f"(v.at[1]));
  } else {
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"(to), "f"(v.at[0]));
  }
#else
#pragma unroll
  for (int i = 0; i < V; ++i) atomicAdd(static_cast<float*>(to) + i, v.at[i]);
#endif
}

/// Reports a bad index. The store has no fence, because one anywhere in a kernel makes the compiler wait for
/// the result of every atomic add.
SPARSESMITH_DEVICE void report(const Args& args, unsigned kind, long long value, unsigned limit) {
#ifdef __CUDA_ARCH__
  const unsigned long long second_half = static_cast<unsigned long long>(kind) << 32 | limit;
  asm volatile("st.volatile.global.v2.b64 [%0], {%1, %2};" ::"l"(args.fault), "l"(value), "l"(second_half));
#else
  *args.fault = {value, limit, kind};
#endif
}

/// Sums over the lanes whose numbers differ only in the bits from `Low` up to, not including, `High`.
template <int Low, int High, class T>
SPARSESMITH_DEVICE T sum_across_lanes(T value) {
#pragma unroll
  for (int distance = Low; distance < High; distance *= 2)
    value += __shfl_xor_sync(whole_warp, value, distance);
  return value;
}

template <int Low>
SPARSESMITH_DEVICE unsigned largest_across_lanes(unsigned value) {
#pragma unroll
  for (int distance = Low; distance < 32; distance *= 2)
    value = larger(value, __shfl_xor_sync(whole_warp, value, distance));
  return value;
}

/// The whole block calls it, with room for a vector a thread in `shared`. Threads that are a multiple of
/// `Lanes` apart hold the same columns. The first `Lanes` threads get the sums, made in a fixed order.
template <class P, int Lanes, int V>
SPARSESMITH_DEVICE Floats<V> sum_down_block(Floats<V> sum, void* shared) {
  auto* sums = static_cast<Floats<V>*>(shared);
  sums[threadIdx.x] = sum;
  for (int distance = power_of_two_from(P::threads) / 2; distance >= Lanes; distance /= 2) {
    __syncthreads();
    if (static_cast<int>(threadIdx.x) < smaller(distance, P::threads - distance)) {
      add(sum, sums[threadIdx.x + distance]);
      sums[threadIdx.x] = sum;
    }
  }
  return sum;
}

/// Passes a number to a generic lambda as a constant.
template <int Value>
struct Constant {
  static constexpr int value = Value;
};

struct Scan {
  unsigned before;  ///< The sum over the lower threads.
  unsigned total;
};

/// Every thread of the block calls it. `warp_totals` is 32 words of shared memory for this call alone.
template <int Threads>
SPARSESMITH_DEVICE Scan scan_block(unsigned value, unsigned* warp_totals) {
  const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  unsigned through = value;
#pragma unroll
  for (unsigned distance = 1; distance < 32; distance *= 2) {
    const unsigned lower = __shfl_up_sync(whole_warp, through, distance);
    if (lane >= distance) through += lower;
  }
  if (lane == 31) warp_totals[warp] = through;
  __syncthreads();
  const unsigned warp_total = lane < Threads / 32 ? warp_totals[lane] : 0;
  return {through - value + sum_across_lanes<1, 32>(lane < warp ? warp_total : 0),
          sum_across_lanes<1, 32>(warp_total)};
}

/// A block's place in a flat grid of `slices` column slices by `parts` parts of the batch.
struct Place {
  unsigned slice;
  unsigned part;
};

template <bool SliceMajor>
SPARSESMITH_DEVICE Place place_of_block(unsigned slices, unsigned parts, unsigned block = blockIdx.x) {
  if constexpr (SliceMajor) return {block / parts, block % parts};
  return {block % slices, block / slices};
}

}  // namespace sparsesmith
