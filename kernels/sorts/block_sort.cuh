// A stable radix sort of a range of pairs, by one block in one launch. It wins on a small batch, whose passes
// take less time than the host needs to launch them one by one. A range may have any length, but only one
// multiprocessor works on it. With P::stages_pairs, a short range stays in shared memory between passes.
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
    from += range_.begin;
    to += range_.begin;
    if (P::stages_pairs && length_ <= P::threads * each) return sort_on_chip(from, to);
    // The pairs go to and fro, so the number of passes is odd.
    const unsigned passes = range_.keys < 1U << bits ? 1 : range_.keys < 1U << 3 * bits ? 3 : 5;
#pragma unroll 1
    for (unsigned pass = 0; pass < passes; ++pass) {
      scatter(pass % 2 == 0 ? to : from, pass * bits, [&](auto visit) {
#pragma unroll 1
        for (unsigned first = begin_; first < end_; first += 32 * each)
          for_each(pairs_at(pass % 2 == 0 ? from : to, first), first, visit);
      });
    }
  }

 private:
  static constexpr unsigned bits = 8, digits = 1 << bits, warps = P::threads / 32, each = 8;
  static_assert(P::threads >= digits);
  using Pairs = Pack<SortPair, each>;

  SPARSESMITH_DEVICE void sort_on_chip(const SortPair* from, SortPair* to) const {
    auto* staged = reinterpret_cast<SortPair*>(static_cast<unsigned*>(shared_memory()) + warps * digits + 32);
    Pairs held = pairs_at(from, begin_);
#pragma unroll 1
    for (unsigned shift = 0; shift < 32 && range_.keys >> shift != 0; shift += bits) {
      scatter(staged, shift, [&](auto visit) { for_each(held, begin_, visit); });
      held = pairs_at(staged, begin_);
    }
    for_each(held, begin_, [&](const SortPair& pair, unsigned position) {
      if (position < end_) write_words<8>(to + position, {{pair.key, pair.payload}});
    });
  }

  /// Each warp has a counter for each digit. `walk(visit)` visits the pairs of the warp's run.
  template <class Walk>
  SPARSESMITH_DEVICE void scatter(SortPair* to, unsigned shift, Walk walk) const {
    auto* counts = static_cast<unsigned*>(shared_memory());
    unsigned* of_warp = counts + threadIdx.x / 32 * digits;
    for (unsigned i = threadIdx.x; i < warps * digits; i += P::threads) counts[i] = 0;
    __syncthreads();
    walk([&](const SortPair& pair, unsigned position) {
      if (position < end_) atomicAdd(of_warp + digit_of(pair, shift), 1U);
    });
    __syncthreads();
    turn_into_starts(counts);
    __syncthreads();
    walk([&](const SortPair& pair, unsigned position) {
      const unsigned place = rank_in_warp<bits>(digit_of(pair, shift), of_warp);
      if (position < end_) write_words<8>(to + place, {{pair.key, pair.payload}});
    });
    __syncthreads();
  }

  template <class Visit>
  SPARSESMITH_DEVICE void for_each(const Pairs& pairs, unsigned first, Visit visit) const {
#pragma unroll
    for (unsigned i = 0; i < each; ++i) {
      if (first + 32 * i < end_) visit(pairs.at[i], first + 32 * i + threadIdx.x % 32);
    }
  }

  SPARSESMITH_DEVICE void turn_into_starts(unsigned* counts) const {
    const bool owns_digit = threadIdx.x < digits;
    unsigned total = 0;
#pragma unroll
    for (unsigned warp = 0; warp < warps; ++warp)
      total += owns_digit ? counts[warp * digits + threadIdx.x] : 0;
    unsigned next = scan_block<P::threads>(total, counts + warps * digits).before;
    if (!owns_digit) return;
#pragma unroll
    for (unsigned warp = 0; warp < warps; ++warp) {
      const unsigned count = counts[warp * digits + threadIdx.x];
      counts[warp * digits + threadIdx.x] = next;
      next += count;
    }
  }

  /// Positions past the end come last in their warp, so they disturb no entry's rank.
  SPARSESMITH_DEVICE Pairs pairs_at(const SortPair* from, unsigned first) const {
    Pairs pairs;
#pragma unroll
    for (unsigned i = 0; i < each; ++i) {
      const unsigned position = first + 32 * i + threadIdx.x % 32;
      Words<8> words{{no_row, 0}};
      if (position < end_) words = read_words<8>(from + position);
      pairs.at[i] = {words.at[0] - range_.first_key < range_.keys ? words.at[0] : no_row, words.at[1]};
    }
    return pairs;
  }

  SPARSESMITH_DEVICE unsigned digit_of(const SortPair& pair, unsigned shift) const {
    const unsigned long long key = smaller(pair.key - range_.first_key, range_.keys);
    return static_cast<unsigned>(key >> shift) % digits;
  }

  const PairArgs& args_;
  KeyRange range_;
  /// Each warp takes one run of the range, [begin_, end_), counted from the range's start.
  unsigned length_ = range_.end - range_.begin, run_ = (length_ + P::threads - 1) / P::threads * 32,
           begin_ = threadIdx.x / 32 * run_, end_ = smaller(begin_ + run_, length_);
};

template <class P>
SPARSESMITH_DEVICE void sort_batch(const ArgsOf<P>& args) {
  BlockSort<P>(args, {0, static_cast<unsigned>(args.entries), 0, P::inputs}).run();
}

}  // namespace sparsesmith
