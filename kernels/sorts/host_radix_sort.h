#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>

#include "kernels/sorts/source.h"

namespace sparsesmith {

/// Sorts pairs whose keys are below `key_limit`, and keeps the order of equal ones. `spare` has room for as
/// many.
inline void sort_on_host(std::span<SortPair> pairs, SortPair* spare, std::int64_t key_limit) {
  constexpr unsigned digit_bits = 9, digits = 1 << digit_bits;
  std::span<SortPair> from = pairs, to(spare, pairs.size());
  for (unsigned shift = 0; (key_limit - 1) >> shift > 0; shift += digit_bits) {
    std::array<unsigned, digits> starts{};
    for (const SortPair& pair : from) ++starts[(pair.key >> shift) % digits];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
    for (const SortPair& pair : from) to[starts[(pair.key >> shift) % digits]++] = pair;
    std::swap(from, to);
  }
  if (from.data() != pairs.data()) std::ranges::copy(from, pairs.begin());
}

}  // namespace sparsesmith
