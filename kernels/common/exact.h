// What float64 references do on the host and on a device alike. No family uses this file.
#pragma once

#include "core/items.h"

namespace sparsesmith {

SPARSESMITH_SHARED double size_of(double value) {
  return value < 0 ? -value : value;
}

SPARSESMITH_SHARED double root_of(double value) {
#ifdef __CUDA_ARCH__
  return sqrt(value);
#else
  return __builtin_sqrt(value);
#endif
}

/// A float64 result, and the sum of the magnitudes of its terms.
struct Exact {
  double value = 0;
  double magnitude = 0;
};

/// An activation clips to [0, top], unless `top` is 0, and may then square.
struct ExactActivation {
  double top;
  bool squares;

  SPARSESMITH_SHARED Exact of(Exact sum) const {
    if (top == 0) return sum;
    const double clipped = sum.value < 0 ? 0 : sum.value > top ? top : sum.value;
    return squares ? Exact{clipped * clipped, clipped * clipped} : Exact{clipped, clipped};
  }

  SPARSESMITH_SHARED double slope(double sum) const {
    return top == 0 ? 1 : sum <= 0 || sum >= top ? 0 : squares ? 2 * sum : 1;
  }
};

/// The arrays of an Expectation. Without them, nothing is expected.
struct Expected {
  float *value, *tolerance;
  double relative;
  int type;

  /// Allows `relative` times the magnitude, and one rounding to a 16-bit type.
  SPARSESMITH_SHARED void set(long long index, Exact exact) const {
    if (value == nullptr) return;
    const double size = size_of(exact.value);
    double limit = relative * exact.magnitude;
    if (type != element::float32 && exact.magnitude > 0)
      limit += type == element::float16 ? 0x1p-10 * (size < 0x1p-14 ? 0x1p-14 : size) : 0x1p-7 * size;
    value[index] = static_cast<float>(exact.value);
    tolerance[index] = static_cast<float>(limit);
  }
};

/// Seeded values in [-bound, bound] that `type` holds: multiples of `grid`, unless that is 0.
struct NoiseArgs : ItemArgs {
  float* data;
  unsigned long long key;
  double bound, grid;
  int type;
};

/// An element's value is SplitMix64's output at its position, so that any thread can make any element.
SPARSESMITH_SHARED void work_on(const NoiseArgs& a, long long item) {
  unsigned long long z = a.key + static_cast<unsigned long long>(item) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  const double unit = static_cast<double>(static_cast<int>(z >> 40)) * 0x1p-24;
  double value = (2 * unit - 1) * a.bound;
  if (a.grid > 0) {
    const int steps = static_cast<int>(a.bound / a.grid);
    value = (static_cast<int>(unit * (2 * steps + 1)) - steps) * a.grid;
  }
  const auto single = static_cast<float>(value);
  a.data[item] =
      a.type == element::float32 ? single : element::widen(a.type, element::narrow(a.type, single));
}

}  // namespace sparsesmith
