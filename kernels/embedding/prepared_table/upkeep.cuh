// What a served table needs besides its lookups.
#pragma once

#include "kernels/embedding/forward/source.cuh"

namespace sparsesmith {

/// Copies the caller's table into its layout, an element a thread. It runs once, so it is kept plain.
template <class P>
SPARSESMITH_DEVICE void lay_out_table(const ArgsOf<P>& args) {
  constexpr int bytes = element::bytes(P::dtype);
  for (unsigned long long i = 1ULL * blockIdx.x * P::threads + threadIdx.x; i < 1ULL * P::inputs * P::width;
       i += 1ULL * gridDim.x * P::threads) {
    const auto row = static_cast<unsigned>(i / P::width);
    const auto column = static_cast<int>(i % P::width);
    write_words<bytes>(Source<P>::address(args, Source<P>::place_of(args, row), column),
                       load_words<bytes>(element_at<P>(args.weight, row, column)));
  }
}

/// Counts a tiered table's lookups and hits, with two atomics a block, and notes the rows for its next
/// ranking.
template <class P>
SPARSESMITH_DEVICE void note_lookups(const ArgsOf<P>& args) {
  static_assert(P::threads * P::each < 1 << 16);
  const unsigned first = blockIdx.x * (P::threads * P::each) + threadIdx.x;
  const auto rows = trained_rows<P, P::each>(args, first, P::threads);
  unsigned both = 0;
#pragma unroll
  for (unsigned i = 0; i < P::each; ++i) {
    const unsigned entry = first + i * P::threads;
    if (entry < args.recent.pitch / 4) elements<unsigned>(args.recent)[entry] = rows.at[i];
    if (rows.at[i] != no_row) both += Source<P>::place_of(args, rows.at[i]) < cold_place ? 0x10001 : 1;
  }
  both = scan_block<P::threads>(both, static_cast<unsigned*>(shared_memory())).total;
  if (threadIdx.x < 2)
    atomicAdd(elements<unsigned long long>(args.tallies) + threadIdx.x,
              (both >> 16 * threadIdx.x) & 0xffffULL);
}

}  // namespace sparsesmith
