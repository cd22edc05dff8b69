// A stable radix sort of a range of pairs, by one block in one launch. It wins on a small batch, whose passes
// take less time than the host needs to launch them one by one. A range may have any length, but only one
// multiprocessor works on it.
#pragma once

#include "kernels/common/segments.cuh"
#include "kernels/sorts/radix_sort.cuh"

namespace sparsesmith {

/// The entries [begin, end), whose keys should be among the `keys` from `first_key` on.
struct KeyRange {
  unsigned begin, end, first_key, keys;
};

/// It takes the pairs from `entry_keys`, which it overwrites, and leaves them in `sorted_pairs`. A key from
/// outside the range becomes `no_row`, and sorts last.
template <class P>
class BlockSort {
 public:
  SPARSESMITH_DEVICE BlockSort(const PairArgs& args, KeyRange range) : args_(args), range_(range) {}

  SPARSESMITH_DEVICE void run() const {
    SortPair *from = elements<SortPair>(args_.entry_keys), *to = elements<SortPair>(args_.sorted_pairs);
    // The pairs go to and fro, so the number of passes is odd.
    const unsigned passes = range_.keys < 1U << bits ? 1 : range_.keys < 1U << 3 * bits ? 3 : 5;
#pragma unroll 1
    for (unsigned pass = 0; pass < passes; ++pass)
      scatter(pass % 2 == 0 ? from : to, pass % 2 == 0 ? to : from, pass * bits);
  }

 private:
  static constexpr unsigned bits = 8, digits = 1 << bits, warps = P::threads / 32, each = 8;
  static_assert(P::threads >= digits);

  /// Each warp takes one run of the range, and has a counter for each digit.
  SPARSESMITH_DEVICE void scatter(const SortPair* from, SortPair* to, unsigned shift) const {
    auto* counts = static_cast<unsigned*>(shared_memory());
    unsigned* of_warp = counts + threadIdx.x / 32 * digits;
    const unsigned length = (range_.end - range_.begin + P::threads - 1) / P::threads * 32;
    const unsigned begin = range_.begin + threadIdx.x / 32 * length,
                   end = smaller(begin + length, range_.end);
    const auto for_each_pair = [&](auto visit) {
#pragma unroll 1
      for (unsigned first = begin; first < end; first += 32 * each) {
        SortPair pairs[each];
#pragma unroll
        for (unsigned i = 0; i < each; ++i) pairs[i] = pair_at(from, first + 32 * i + threadIdx.x % 32, end);
#pragma unroll
        for (unsigned i = 0; i < each; ++i) {
          if (first + 32 * i < end) visit(pairs[i], first + 32 * i + threadIdx.x % 32 < end);
        }
      }
    };
    for (unsigned i = threadIdx.x; i < warps * digits; i += P::threads) counts[i] = 0;
    __syncthreads();
    for_each_pair([&](const SortPair& pair, bool is_entry) {
      if (is_entry) atomicAdd(of_warp + digit_of(pair, shift), 1U);
    });
    __syncthreads();
    turn_into_starts(counts);
    __syncthreads();
    for_each_pair([&](const SortPair& pair, bool is_entry) {
      const unsigned place = rank_in_warp<bits>(digit_of(pair, shift), of_warp);
      if (is_entry) write_words<8>(to + place, {{pair.key, pair.payload}});
    });
    __syncthreads();
  }

  SPARSESMITH_DEVICE void turn_into_starts(unsigned* counts) const {
    const bool owns_digit = threadIdx.x < digits;
    unsigned total = 0;
#pragma unroll
    for (unsigned warp = 0; warp < warps; ++warp)
      total += owns_digit ? counts[warp * digits + threadIdx.x] : 0;
    unsigned next = range_.begin + scan_block<P::threads>(total, counts + warps * digits).before;
    if (!owns_digit) return;
#pragma unroll
    for (unsigned warp = 0; warp < warps; ++warp) {
      const unsigned count = counts[warp * digits + threadIdx.x];
      counts[warp * digits + threadIdx.x] = next;
      next += count;
    }
  }

  /// Positions past the end come last in their warp, so they disturb no entry's rank.
  SPARSESMITH_DEVICE SortPair pair_at(const SortPair* pairs, unsigned position, unsigned end) const {
    Words<8> words{{no_row, 0}};
    if (position < end) words = read_words<8>(pairs + position);
    return {words.at[0] - range_.first_key < range_.keys ? words.at[0] : no_row, words.at[1]};
  }

  SPARSESMITH_DEVICE unsigned digit_of(const SortPair& pair, unsigned shift) const {
    const unsigned long long key = smaller(pair.key - range_.first_key, range_.keys);
    return static_cast<unsigned>(key >> shift) % digits;
  }

  const PairArgs& args_;
  KeyRange range_;
};

template <class P>
SPARSESMITH_DEVICE void sort_batch(const ArgsOf<P>& args) {
  BlockSort<P>(args, {0, static_cast<unsigned>(args.entries), 0, P::inputs}).run();
}

}  // namespace sparsesmith
