// A stable radix sort of pairs by key, from the lowest digit up. Its time and memory follow the entries,
// whatever the size of the tables, and equal keys keep their order, so sums over them repeat their bits.
//
// A pass is three kernels: each block counts the digits of one tile, the counts are scanned across the tiles,
// and each block moves its tile to where the scan says.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/sorts/source.h"

namespace sparsesmith {

template <class P>
struct RadixPass {
  static constexpr int digits = 1 << P::digit_bits;

  const ArgsOf<P>& args;

  SPARSESMITH_DEVICE unsigned entries() const { return static_cast<unsigned>(args.entries); }
  SPARSESMITH_DEVICE unsigned tiles() const { return groups_of(args.entries, P::tile); }
  SPARSESMITH_DEVICE unsigned* totals() const { return elements<unsigned>(args.digit_counts); }
  /// For each digit: first the tile's count, and after the scan that of all earlier tiles.
  SPARSESMITH_DEVICE unsigned* counts(unsigned tile) const { return totals() + (tile + 1ULL) * digits; }

  /// A position past the end has the last key, so it disturbs no other entry's rank.
  SPARSESMITH_DEVICE SortPair pair_at(unsigned position) const {
    Words<8> words{{~0U, 0}};
    if (position < entries()) words = load_words<8>(elements<SortPair>(args.*P::from) + position);
    return {words.at[0], words.at[1]};
  }

  static SPARSESMITH_DEVICE unsigned digit_of(const SortPair& pair) {
    return (pair.key >> P::shift) % digits;
  }
};

template <class P>
SPARSESMITH_DEVICE void count_digits(const ArgsOf<P>& args) {
  constexpr int digits = RadixPass<P>::digits, each = P::tile / P::threads;
  const RadixPass<P> pass{args};
  if (blockIdx.x >= pass.tiles()) return;
  auto* counts = static_cast<unsigned*>(shared_memory());
  const unsigned first = blockIdx.x * P::tile + threadIdx.x;
  SortPair pairs[each];
#pragma unroll
  for (unsigned i = 0; i < each; ++i) pairs[i] = pass.pair_at(first + i * P::threads);
  for (unsigned digit = threadIdx.x; digit < digits; digit += P::threads) counts[digit] = 0;
  __syncthreads();
#pragma unroll
  for (unsigned i = 0; i < each; ++i) {
    if (first + i * P::threads < pass.entries()) atomicAdd(counts + pass.digit_of(pairs[i]), 1U);
  }
  __syncthreads();
  for (unsigned digit = threadIdx.x; digit < digits; digit += P::threads)
    pass.counts(blockIdx.x)[digit] = counts[digit];
}

/// A block takes P::scanned digits, whose counts share a sector. Each thread takes one of them in a run of
/// tiles.
template <class P>
SPARSESMITH_DEVICE void scan_digits(const ArgsOf<P>& args) {
  constexpr unsigned runs = P::threads / P::scanned;
  const RadixPass<P> pass{args};
  auto* run_totals = static_cast<unsigned*>(shared_memory());
  const unsigned column = threadIdx.x % P::scanned, digit = blockIdx.x * P::scanned + column;
  const unsigned run = threadIdx.x / P::scanned, length = (pass.tiles() + runs - 1) / runs;
  const unsigned begin = smaller(run * length, pass.tiles()), end = smaller(begin + length, pass.tiles());
  unsigned total = 0, before = 0;
#pragma unroll 8
  for (unsigned tile = begin; tile < end; ++tile) total += pass.counts(tile)[digit];
  run_totals[threadIdx.x] = total;
  __syncthreads();
#pragma unroll 16
  for (unsigned other = 0; other < run; ++other) before += run_totals[other * P::scanned + column];
  if (run + 1 == runs) pass.totals()[digit] = before + total;
  for (unsigned tile = begin; tile < end; ++tile) {
    const unsigned count = pass.counts(tile)[digit];
    pass.counts(tile)[digit] = before;
    before += count;
  }
}

/// Counts the warp's digits in `counts`, and gives the number of the warp's earlier entries that have this
/// lane's digit.
template <int Bits>
SPARSESMITH_DEVICE unsigned rank_in_warp(unsigned digit, unsigned* counts) {
  unsigned peers = whole_warp;
#pragma unroll
  for (int bit = 0; bit < Bits; ++bit) {
    const bool is_set = (digit >> bit & 1) != 0;
    const unsigned votes = __ballot_sync(whole_warp, is_set);
    peers &= is_set ? votes : ~votes;
  }
  const auto below = static_cast<unsigned>(__popc(peers & ((1U << threadIdx.x % 32) - 1)));
  const unsigned earlier = below == 0 ? atomicAdd(counts + digit, static_cast<unsigned>(__popc(peers))) : 0;
  return below + __shfl_sync(whole_warp, earlier, __ffs(static_cast<int>(peers)) - 1);
}

/// Each warp takes one run of the tile, and has a counter for each digit.
template <class P>
SPARSESMITH_DEVICE void scatter_digits(const ArgsOf<P>& args) {
  constexpr unsigned digits = RadixPass<P>::digits, each = P::tile / P::threads, warps = P::threads / 32;
  constexpr unsigned owned = digits / P::threads;
  const RadixPass<P> pass{args};
  if (blockIdx.x >= pass.tiles()) return;
  auto* counts = static_cast<unsigned*>(shared_memory());
  unsigned* of_warp = counts + threadIdx.x / 32 * digits;
  const unsigned first = blockIdx.x * P::tile + threadIdx.x / 32 * (32 * each) + threadIdx.x % 32;
  SortPair pairs[each];
#pragma unroll
  for (unsigned i = 0; i < each; ++i) pairs[i] = pass.pair_at(first + 32 * i);
  const auto totals = load_words<4 * owned>(pass.totals() + owned * threadIdx.x);
  const auto in_earlier_tiles = load_words<4 * owned>(pass.counts(blockIdx.x) + owned * threadIdx.x);
  for (unsigned i = threadIdx.x; i < warps * digits / 4; i += P::threads) write_words<16>(counts + 4 * i, {});
  unsigned total = 0;
#pragma unroll
  for (const unsigned count : totals.at) total += count;
  // The scan's barrier also orders the zeros before the counting.
  unsigned start = scan_block<P::threads>(total, counts + warps * digits).before;

  unsigned ranks[each];
#pragma unroll
  for (unsigned i = 0; i < each; ++i)
    ranks[i] = rank_in_warp<P::digit_bits>(pass.digit_of(pairs[i]), of_warp);
  __syncthreads();
#pragma unroll
  for (unsigned i = 0; i < owned; ++i) {
    unsigned next = start + in_earlier_tiles.at[i];
    start += totals.at[i];
#pragma unroll
    for (unsigned warp = 0; warp < warps; ++warp) {
      unsigned& counter = counts[warp * digits + owned * threadIdx.x + i];
      const unsigned count = counter;
      counter = next;
      next += count;
    }
  }
  __syncthreads();
#pragma unroll
  for (unsigned i = 0; i < each; ++i) {
    if (first + 32 * i < pass.entries())
      elements<SortPair>(args.*P::to)[of_warp[pass.digit_of(pairs[i])] + ranks[i]] = pairs[i];
  }
}

}  // namespace sparsesmith
