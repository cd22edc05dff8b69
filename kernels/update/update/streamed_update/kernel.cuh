// The update as three kernels: sum the squared gradients, work out the scalars, and stream every tensor once.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/update/update/scalars.h"

namespace sparsesmith {

/// A warp's 32 vectors cover one run.
constexpr int run_elements = 128;

/// One piece of one tensor. A thread moves four neighbouring elements at a time.
struct Piece {
  const UpdatedTensor& tensor;
  long long start;
  int count;

  SPARSESMITH_DEVICE Piece(const UpdatedTensor& owner, int piece)
      : tensor(owner),
        start(static_cast<long long>(piece - owner.first_piece) * piece_elements),
        count(static_cast<int>(smaller<long long>(owner.count - start, piece_elements))) {}

  /// Whether it is full, and all the given tensors are aligned to vectors.
  template <class... Tensors>
  SPARSESMITH_DEVICE bool is_regular(const Tensors&... given) const {
    return count == piece_elements && (reinterpret_cast<unsigned long long>(given.data) | ...) % 16 == 0;
  }

  template <bool Regular>
  SPARSESMITH_DEVICE Floats<4> read(void* data, int offset) const {
    const float* from = static_cast<const float*>(data) + start + offset;
    if constexpr (Regular) return *reinterpret_cast<const Floats<4>*>(from);
    Floats<4> v;
#pragma unroll
    for (int i = 0; i < 4; ++i) v.at[i] = offset + i < count ? from[i] : 0;
    return v;
  }

  template <bool Regular, bool Streaming>
  SPARSESMITH_DEVICE void write(void* data, int offset, const Floats<4>& v) const {
    float* to = static_cast<float*>(data) + start + offset;
    if constexpr (Regular && Streaming) {
      store_streaming(to, v);
    } else if constexpr (Regular) {
      *reinterpret_cast<Floats<4>*>(to) = v;
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (offset + i < count) to[i] = v.at[i];
      }
    }
  }
};

/// The block sums one piece. It also notes which runs hold only zeros, as most of a table's gradient does.
template <class P>
SPARSESMITH_DEVICE void sum_piece(const ArgsOf<P>& args, int number) {
  constexpr int warps = P::threads / 32, vectors = piece_elements / 4 / P::threads;
  const int thread = static_cast<int>(threadIdx.x);
  const Piece piece(args.tensors[args.owner_of(number)], number);
  const bool is_known = !(args.known_squares_of(piece.tensor) < 0);
  if (is_known && !P::skips_zeros) return;
  Floats<4> g[vectors];
  if (P::reads_flags && piece.tensor.touched_rows.data != nullptr &&
      piece.is_regular(piece.tensor.gradient)) {
    const unsigned width = piece.tensor.row_elements, column = static_cast<unsigned>(piece.start % width);
    const char* flags = elements<const char>(piece.tensor.touched_rows) + piece.start / width;
    const float* gradient = elements<const float>(piece.tensor.gradient) + piece.start;
    bool is_touched[vectors];
#pragma unroll
    for (int j = 0; j < vectors; ++j) {
      const unsigned at = column + 4 * (j * P::threads + thread), row = at / width;
      is_touched[j] = (flags[row] | flags[row + (at - row * width + 3 >= width ? 1 : 0)]) != 0;
    }
#pragma unroll
    for (int j = 0; j < vectors; ++j) {
      g[j] =
          load_if<element::float32, 4>(is_touched[j] && !is_known, gradient + 4 * (j * P::threads + thread));
      // Only the runs are wanted of a gradient whose sum is known, and the flags give those.
      if (is_touched[j] && is_known) g[j].at[0] = 1;
    }
  } else if (piece.is_regular(piece.tensor.gradient)) {
#pragma unroll
    for (int j = 0; j < vectors; ++j)
      g[j] = piece.read<true>(piece.tensor.gradient.data, 4 * (j * P::threads + thread));
  } else {
#pragma unroll
    for (int j = 0; j < vectors; ++j)
      g[j] = piece.read<false>(piece.tensor.gradient.data, 4 * (j * P::threads + thread));
  }
  float squares = 0;
  unsigned runs = 0;
#pragma unroll
  for (int j = 0; j < vectors; ++j) {
    bool nonzero = false;
#pragma unroll
    for (const float value : g[j].at) {
      squares += value * value;
      nonzero |= value != 0;
    }
    if (P::skips_zeros && __any_sync(whole_warp, nonzero)) runs |= 1U << (j * warps + thread / 32);
  }
  squares = sum_across_lanes<1, 32>(squares);
  auto* warp_squares = static_cast<float*>(shared_memory());
  auto* warp_runs = static_cast<unsigned*>(shared_memory()) + warps;
  if (P::pieces > 1) __syncthreads();
  if (thread % 32 == 0) {
    warp_squares[thread / 32] = squares;
    warp_runs[thread / 32] = runs;
  }
  __syncthreads();
  if (thread != 0) return;
#pragma unroll
  for (int warp = 1; warp < warps; ++warp) {
    squares += warp_squares[warp];
    runs |= warp_runs[warp];
  }
  elements<float>(args.piece_squares)[number] = squares;
  if constexpr (P::skips_zeros) elements<unsigned>(args.nonzero_runs)[number] = runs;
}

/// A block takes P::pieces pieces, far apart, since starting a block takes longer than skipping a known one.
template <class P>
SPARSESMITH_DEVICE void sum_squares(const ArgsOf<P>& args) {
#pragma unroll 1
  for (int turn = 0; turn < P::pieces; ++turn) {
    if (const int number = static_cast<int>(turn * gridDim.x + blockIdx.x); number < args.rows)
      sum_piece<P>(args, number);
  }
}

/// Leaves in shared memory each warp's part of each tensor's sum, in a fixed order of additions.
template <class P>
SPARSESMITH_DEVICE void add_up_pieces(const ArgsOf<P>& args, float* parts) {
  constexpr int warps = P::threads / 32;
  const float* squares = elements<const float>(args.piece_squares);
  for (int t = 0; t < args.tensor_count; ++t) {
    // Each tensor starts at another warp, so that the loads of small tensors overlap.
    const int turn = static_cast<int>((threadIdx.x + 32 * t) % P::threads), end = args.end_piece(t);
    const float known = args.known_squares_of(args.tensors[t]);
    float sum = known < 0 || turn > 0 ? 0 : known;
#pragma unroll 8
    for (int piece = known < 0 ? args.tensors[t].first_piece + turn : end; piece < end; piece += P::threads)
      sum += squares[piece];
    sum = sum_across_lanes<1, 32>(sum);
    if (turn % 32 == 0) parts[t * (warps + 1) + turn / 32] = sum;
  }
  __syncthreads();
}

/// There is one block. A lane of its first warp does the scalar work of one tensor.
template <class P>
SPARSESMITH_DEVICE void settle_scalars(const ArgsOf<P>& args) {
  constexpr int warps = P::threads / 32;
  auto* parts = static_cast<float*>(shared_memory());
  if constexpr (P::measures) add_up_pieces<P>(args, parts);
  const int index = static_cast<int>(threadIdx.x);
  if (index >= 32) return;
  const bool has_tensor = index < args.tensor_count;
  UpdateTotals totals{};
  if (P::measures ? index == 0 && args.adds_to_totals != 0 : P::clip || P::stable_decay)
    totals = *elements<const UpdateTotals>(args.totals);
  if constexpr (P::measures) {
    UpdateTotals own{};
    if (has_tensor) {
      float squares = 0;
      for (int warp = 0; warp < warps; ++warp) squares += parts[index * (warps + 1) + warp];
      own = measured(args, index, squares, P::stable_decay);
    }
    own = combined(totals, own);
    totals = combined(
        {}, {0, sum_across_lanes<1, 32>(own.gradient_squares), sum_across_lanes<1, 32>(own.kept_variance),
             sum_across_lanes<1, 32>(own.added_variance), sum_across_lanes<1, 32>(own.elements)});
    if (index == 0) *elements<UpdateTotals>(args.totals) = totals;
  }
  if (P::applies && has_tensor) {
    elements<rule::Coefficients>(args.coefficients)[index] = advanced(
        args, args.tensors[index], totals, {P::rule, P::clip != 0, P::stable_decay != 0, P::lookahead != 0});
  }
}

/// Updates the vectors of `piece` that start at `first`, and then at every P::threads vectors.
template <class P, bool Regular>
SPARSESMITH_DEVICE void update_vectors(const Piece& piece, const rule::Coefficients& c, int first,
                                       unsigned nonzero_runs) {
  const UpdatedTensor& tensor = piece.tensor;
  const bool swaps = P::rule == rule::ranger && c.swaps_moments != 0;
  void* moment = swaps ? tensor.other_moment.data : tensor.moment.data;
  void* other_moment = swaps ? tensor.moment.data : tensor.other_moment.data;
  const bool has_moment = P::rule != rule::sgd || moment != nullptr, merges = P::lookahead && c.merges != 0;
  struct Vectors {
    Floats<4> weight, gradient, moment, other_moment, variance, slow_weight;
  } loaded[P::in_flight] = {};
#pragma unroll
  for (int j = 0; j < P::in_flight; ++j) {
    const int at = first + 4 * j * P::threads;
    Vectors& v = loaded[j];
    v.weight = piece.read<Regular>(tensor.weight.data, at);
    if (has_moment) v.moment = piece.read<Regular>(moment, at);
    if (P::rule != rule::sgd) v.variance = piece.read<Regular>(tensor.variance.data, at);
    if (P::rule == rule::ranger) v.other_moment = piece.read<Regular>(other_moment, at);
    if (merges) v.slow_weight = piece.read<Regular>(tensor.slow_weight.data, at);
    if (nonzero_runs >> at / run_elements & 1) v.gradient = piece.read<Regular>(tensor.gradient.data, at);
  }
#pragma unroll
  for (int j = 0; j < P::in_flight; ++j) {
    const int at = first + 4 * j * P::threads;
    Vectors& v = loaded[j];
    const auto write = [&](void* data, const Floats<4>& values) {
      piece.write<Regular, P::streams != 0>(data, at, values);
    };
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float gradient = rule::clipped(c, v.gradient.at[i]);
      if (!P::has_flags || tensor.touched_rows.data == nullptr || v.gradient.at[i] != 0)
        v.gradient.at[i] *= c.clip;
      const float weight = rule::moved<P::rule>(c, v.weight.at[i], gradient, v.moment.at[i],
                                                v.other_moment.at[i], v.variance.at[i]);
      v.slow_weight.at[i] = merges ? rule::merged(c, weight, v.slow_weight.at[i]) : weight;
      v.weight.at[i] = rule::clamped(c, v.slow_weight.at[i]);
    }
    write(tensor.weight.data, v.weight);
    if (has_moment) write(moment, v.moment);
    if (P::rule != rule::sgd) write(tensor.variance.data, v.variance);
    if (merges) write(tensor.slow_weight.data, v.slow_weight);
    // Clipping leaves a run of zeros as it is, unless the norm was a NaN.
    if (P::clip && c.clip != 1 && ((nonzero_runs >> at / run_elements & 1) || !(c.clip < 1)))
      write(tensor.gradient.data, v.gradient);
  }
}

/// Going backwards, the first blocks find the gradients that sum_squares read last still in L2.
template <class P>
SPARSESMITH_DEVICE void apply_update(const ArgsOf<P>& args) {
  constexpr int span = 4 * P::threads * P::in_flight, parts = piece_elements / span;
  const unsigned block =
      P::backwards ? static_cast<unsigned>(args.rows) * parts - 1 - blockIdx.x : blockIdx.x;
  const int number = static_cast<int>(block / parts), owner = args.owner_of(number);
  const int first = static_cast<int>(block % parts * span + 4 * threadIdx.x);
  const UpdatedTensor& t = args.tensors[owner];
  const Piece piece(t, number);
  const unsigned runs = P::skips_zeros ? elements<const unsigned>(args.nonzero_runs)[number] : ~0U;
  const rule::Coefficients c = elements<const rule::Coefficients>(args.coefficients)[owner];
  if (piece.is_regular(t.weight, t.gradient, t.moment, t.other_moment, t.variance, t.slow_weight)) {
    update_vectors<P, true>(piece, c, first, runs);
  } else {
    update_vectors<P, false>(piece, c, first, runs);
  }
}

}  // namespace sparsesmith
