// The parts of a backward pass that families share. Each is a kernel alone, or a piece of another.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/common/slots.h"

namespace sparsesmith {

/// Zeroes piece `piece`, of P::clear_floats floats, of the weight gradient. Piece 0 has the bias gradient
/// too.
template <class P>
SPARSESMITH_DEVICE void clear_piece(const Args& args, unsigned piece) {
  if (args.accumulate) return;
  constexpr int V = P::widest_vector;
  constexpr long long floats = static_cast<long long>(P::inputs) * P::width;
  const long long first = static_cast<long long>(piece) * P::clear_floats;
  const int count = static_cast<int>(smaller<long long>(P::clear_floats, floats - first));
  const bool contiguous = args.pitch[slot::grad_weight] == P::width * sizeof(float);
  for (int i = static_cast<int>(threadIdx.x) * V; i < count; i += P::threads * V) {
    const long long at = first + i;
    float* to = contiguous
                    ? args.get<float>(slot::grad_weight) + at
                    : args.row(slot::grad_weight, static_cast<unsigned>(at / P::width)) + at % P::width;
    *reinterpret_cast<Floats<V>*>(to) = {};
  }
  if (P::has_bias && piece == 0) {
    for (int i = static_cast<int>(threadIdx.x); i < P::width; i += P::threads)
      args.get<float>(slot::grad_bias)[i] = 0;
  }
}

template <class P>
SPARSESMITH_DEVICE void clear_gradients(const Args& args) {
  clear_piece<P>(args, blockIdx.x);
}

/// The whole warp calls it. Lanes that are a multiple of `Lanes` apart hold the same columns.
template <class P, int Lanes, int V>
SPARSESMITH_DEVICE void add_to_bias(const Args& args, int column, Floats<V> sum) {
#pragma unroll
  for (int i = 0; i < V; ++i) sum.at[i] = sum_across_lanes<Lanes, 32>(sum.at[i]);
  if (threadIdx.x % 32 < Lanes && column < P::width)
    atomic_add(args.get<float>(slot::grad_bias) + column, sum);
}

/// Each warp adds P::rows rows of 32 vectors to the bias gradient.
template <class P, class Gradient>
SPARSESMITH_DEVICE void sum_bias(const Args& args) {
  constexpr int V = P::widest_vector, slices = groups_of(P::width, 32 * V);
  const int column = static_cast<int>(blockIdx.x % slices * 32 + threadIdx.x % 32) * V;
  const int first = static_cast<int>(blockIdx.x / slices * (P::threads / 32) + threadIdx.x / 32) * P::rows;
  const int last = smaller(first + P::rows, args.rows);
  if (column >= P::width || first >= last) return;
  Floats<V> sum{};
#pragma unroll 4
  for (int row = first; row < last; ++row) add(sum, Gradient::template read<V>(args, row, column));
  atomic_add(args.get<float>(slot::grad_bias) + column, sum);
}

template <int Count>
struct RowsInFlight {
  static constexpr int count = Count;
};

/// The base of a gradient whose `read` has no branches and whose inputs cannot be bad.
template <class Gradient, int InFlight>
struct SimpleGradient {
  static SPARSESMITH_DEVICE void check(const Args&, int) {}

  /// Calls `use(rows_in_flight, read_row)`. `read_row(row)` has no branches, so its loads can overlap.
  template <int V, class Use>
  static SPARSESMITH_DEVICE void down_column(const Args& args, int column, Use use) {
    use(RowsInFlight<InFlight>{}, [&](int row) { return Gradient::template read<V>(args, row, column); });
  }
};

/// For a kernel that reads only the rows with entries: the block reports bad inputs in all of these rows.
template <class P, class Gradient>
SPARSESMITH_DEVICE void check_rows(const Args& args, int first, int count) {
  for (int row = first + static_cast<int>(threadIdx.x); row < smaller(first + count, args.rows);
       row += P::threads) {
    Gradient::check(args, row);
  }
}

/// The gradient of the sums, as `store_gradient` left it.
template <class P>
struct StoredGradient : SimpleGradient<StoredGradient<P>, 8> {
  static SPARSESMITH_DEVICE float* address(const Args& args, int row, int column) {
    return static_cast<float*>(args.scratch[slot::stored_gradient_region]) +
           static_cast<long long>(row) * P::width + column;
  }

  template <int V>
  static SPARSESMITH_DEVICE Floats<V> read(const Args& args, int row, int column) {
    return load<V>(address(args, row, column));
  }
};

/// The block calls `visit(row, column)` for each vector in `Columns` columns of its P::rows rows.
template <class P, int Columns, class Visit>
SPARSESMITH_DEVICE void for_each_vector(const Args& args, Visit visit) {
  constexpr int per_row = Columns / P::widest_vector;
  const int first = static_cast<int>(blockIdx.x) * P::rows;
  const int count = smaller(P::rows, args.rows - first) * per_row;
  for (int i = static_cast<int>(threadIdx.x); i < count; i += P::threads) {
    visit(first + i / per_row, i % per_row * P::widest_vector);
  }
}

template <class P, class Gradient>
SPARSESMITH_DEVICE void store_gradient(const Args& args) {
  constexpr int V = P::widest_vector;
  for_each_vector<P, P::width>(args, [&](int row, int column) {
    *reinterpret_cast<Floats<V>*>(StoredGradient<P>::address(args, row, column)) =
        Gradient::template read<V>(args, row, column);
  });
}

}  // namespace sparsesmith
