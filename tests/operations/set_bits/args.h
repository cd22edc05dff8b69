#pragma once

#include "core/args.h"

namespace sparsesmith {

constexpr int mask_bytes = 6;

struct SetBitsArgs : Args {
  Tensor masks;
  Tensor positions;  ///< A row lists its mask's set bits in rising order, and is padded with -1.
  Tensor counts;     ///< A byte for each row.
};

template <class Integer>
SPARSESMITH_SHARED void list_set_bits(const SetBitsArgs& args, unsigned row) {
  const auto* mask = elements<unsigned char>(args.masks) + 1ULL * row * mask_bytes;
  auto* positions = reinterpret_cast<Integer*>(args.positions.row(row));
  int count = 0;
  for (int bit = 0; bit < 8 * mask_bytes; ++bit) {
    if ((mask[bit / 8] >> bit % 8 & 1) != 0) positions[count++] = static_cast<Integer>(bit);
  }
  *args.counts.row(row) = static_cast<char>(count);
  while (count < 8 * mask_bytes) positions[count++] = -1;
}

SPARSESMITH_SHARED void list_set_bits(const SetBitsArgs& args, unsigned row, long long bytes) {
  if (bytes == 2) return list_set_bits<short>(args, row);
  bytes == 4 ? list_set_bits<int>(args, row) : list_set_bits<long long>(args, row);
}

}  // namespace sparsesmith
