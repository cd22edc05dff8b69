// Which table rows a batch touches: a bit in scratch for packing, and a byte for a caller that asks.
#pragma once

#include "kernels/nnue/backward/squares.cuh"
#include "kernels/nnue/composed_transformer/args.h"
#include "kernels/nnue/indices/indices.cuh"

namespace sparsesmith {

SPARSESMITH_DEVICE unsigned* touched_bits(const ComposedTransformerArgs& args) {
  return elements<unsigned>(args.marks);
}

SPARSESMITH_DEVICE bool is_marked(const unsigned* bits, unsigned row) {
  return (bits[row / 32] >> row % 32 & 1) != 0;
}

/// With P::in_shared a block gathers its P::rows rows' marks in shared memory first: every block would
/// otherwise wait on the few lines of the hot rows.
template <class P>
SPARSESMITH_DEVICE void mark_rows(const ArgsOf<P>& args) {
  constexpr int words = P::in_shared ? groups_of(P::inputs, 32) : 0;
  unsigned* bits = P::in_shared ? static_cast<unsigned*>(shared_memory()) : touched_bits(args);
  for (int word = static_cast<int>(threadIdx.x); word < words; word += P::threads) bits[word] = 0;
  __syncthreads();
  for_each_entry<P, 4>(args, static_cast<int>(blockIdx.x) * P::rows, P::rows, [&](const Entry& entry) {
    if (P::in_shared || !is_marked(bits, entry.feature))
      atomicOr(bits + entry.feature / 32, 1U << entry.feature % 32);
  });
  __syncthreads();
  for (int word = static_cast<int>(threadIdx.x); word < words; word += P::threads) {
    if (bits[word] != 0) atomicOr(touched_bits(args) + word, bits[word]);
  }
}

template <class P>
SPARSESMITH_DEVICE void clear_marks(const ArgsOf<P>& args) {
  const unsigned word = blockIdx.x * P::threads + threadIdx.x;
  if (word < groups_of(P::inputs, 32)) touched_bits(args)[word] = 0;
  if (blockIdx.x == 0) TableSquares<P>::clear(args);
}

/// Writes the caller's flags from the marks. Storing a flag for each entry instead takes six times as long.
template <class P>
SPARSESMITH_DEVICE void write_flags(const ArgsOf<P>& args) {
  const unsigned row = blockIdx.x * P::threads + threadIdx.x;
  if (row < P::inputs) elements<char>(args.touched_rows)[row] = is_marked(touched_bits(args), row) ? 1 : 0;
}

/// A warp adds the squares of one row's gradient, if the row is marked.
template <class P>
SPARSESMITH_DEVICE void measure_rows(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector;
  const unsigned row = blockIdx.x * (P::threads / 32) + threadIdx.x / 32;
  if (row >= P::inputs || !is_marked(touched_bits(args), row)) return;
  TableSquares<P> squares;
#pragma unroll 9
  for (int column = static_cast<int>(threadIdx.x % 32) * V; column < P::width; column += 32 * V)
    squares.add(row, load_as<element::float32, V>(weight_gradient<P>(args, row, column)));
  squares.finish(args);
}

}  // namespace sparsesmith
