#pragma once

#include "kernels/common/planning.hpp"
#include "kernels/sorts/source.h"

namespace sparsesmith {

/// The steps of radix_sort.cuh. They end with the pairs in `sorted_pairs`, and also overwrite `entry_keys`.
class RadixPlan {
 public:
  /// The keys are below `key_limit`, or else all ones, which sorts last.
  RadixPlan(const ProblemBase& problem, std::int64_t entries_per_row, std::int64_t key_limit);

  /// The entries that one block takes: from 256 to 4,096.
  static std::vector<int> tiles() { return powers_of_two(256, 4096); }
  int usual_tile() const;

  /// The region in which an earlier step must leave the pairs.
  Field<Scratch> input() const { return region_before(0); }
  void add_to(Plan& plan, int tile) const;

 private:
  Field<Scratch> region_before(int pass) const;

  ProblemBase problem_;
  std::int64_t entries_per_row_;
  int passes_, digit_bits_;
};

/// The threads of a kernel of block_sort.cuh, and the most entries that it sorts about as fast as the passes
/// of a RadixPlan do.
inline constexpr int block_sort_threads = 1024, block_sort_entries = 8192;

/// The region in which an earlier step must leave the pairs for block_sort.cuh.
inline constexpr Field<Scratch> block_sort_input = ARGS_FIELD(PairArgs, entry_keys);

void add_block_sort(Plan& plan, const DeviceInfo& device, Kernel kernel, std::int64_t blocks,
                    std::int64_t entries_per_row);

}  // namespace sparsesmith
