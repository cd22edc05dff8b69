// The parts of a backward pass that families share. Each is a kernel alone, or a piece of another.
#pragma once

#include "kernels/nnue/tables/parts.cuh"

namespace sparsesmith {

/// The block zeroes the bias gradient. Only a float32 one needs that, since no other type is added
/// atomically.
template <class P>
SPARSESMITH_DEVICE void clear_bias(const ArgsOf<P>& args) {
  if (!P::has_bias || P::dtype != element::float32 || args.accumulate) return;
  for (int i = static_cast<int>(threadIdx.x); i < P::width; i += P::threads)
    elements<float>(args.grad_bias)[i] = 0;
}

/// A warp zeroes one row of float32.
template <class P>
SPARSESMITH_DEVICE void clear_row(void* start) {
  constexpr int V = P::widest_vector;
#pragma unroll 4
  for (int i = static_cast<int>(threadIdx.x % 32); i < P::width / V; i += 32)
    store_streaming(static_cast<Floats<V>*>(start) + i, Floats<V>{});
}

/// Zeroes piece `piece`, of P::clear_floats floats, of the weight gradient. Piece 0 has the bias gradient
/// too.
template <class P>
SPARSESMITH_DEVICE void clear_piece(const ArgsOf<P>& args, unsigned piece) {
  if (args.accumulate) return;
  constexpr int V = P::widest_vector;
  constexpr long long floats = static_cast<long long>(P::inputs) * P::width;
  const long long first = static_cast<long long>(piece) * P::clear_floats;
  const int count = static_cast<int>(smaller<long long>(P::clear_floats, floats - first));
  if (piece == 0) clear_bias<P>(args);
  if constexpr (P::clears_touched) {
    // A row belongs to the piece in which it starts.
    const auto rows_before = [](long long end) {
      return static_cast<unsigned>((end + P::width - 1) / P::width);
    };
    for (unsigned row = rows_before(first) + threadIdx.x / 32; row < rows_before(first + count);
         row += P::threads / 32) {
      if (elements<const char>(args.touched_rows)[row] != 0) clear_row<P>(weight_gradient<P>(args, row, 0));
    }
    return;
  }
  if (P::tables == 1 && args.grad_weight.pitch == P::width * sizeof(float)) {
    // Contiguous rows take whole vectors, whatever their width.
    float* start = elements<float>(args.grad_weight) + first;
    const int head =
        smaller(count, static_cast<int>((0 - reinterpret_cast<unsigned long long>(start)) % 16 / 4));
    const int vectors = (count - head) / 4, thread = static_cast<int>(threadIdx.x);
    for (int i = thread; i < vectors; i += P::threads)
      store_streaming(reinterpret_cast<Floats<4>*>(start + head) + i, Floats<4>{});

    if (thread < count - 4 * vectors) start[thread < head ? thread : 4 * vectors + thread] = 0;
    return;
  }
  const auto first_row = static_cast<unsigned>(first / P::width);
  const auto first_column = static_cast<unsigned>(first % P::width);
  for (int i = static_cast<int>(threadIdx.x) * V; i < count; i += P::threads * V) {
    const unsigned at = first_column + i;
    store_streaming(weight_gradient<P>(args, first_row + at / P::width, at % P::width), Floats<V>{});
  }
}

/// Stores a gradient with no atomics, so the calling thread must have the whole sum.
template <class P, int V>
SPARSESMITH_DEVICE void write_gradient(const ArgsOf<P>& args, char* to, Floats<V> sum) {
  if (args.accumulate) add(sum, widen<P::dtype, V>(read_words<V * element::bytes(P::dtype)>(to)));
  store_streaming<P::dtype>(to, sum);
}

template <class P>
SPARSESMITH_DEVICE void clear_gradients(const ArgsOf<P>& args) {
  clear_piece<P>(args, blockIdx.x);
}

/// The whole warp calls it. Lanes that are a multiple of `Lanes` apart hold the same columns.
template <class P, int Lanes, int V>
SPARSESMITH_DEVICE void add_to_bias(float* bias, int column, Floats<V> sum) {
#pragma unroll
  for (int i = 0; i < V; ++i) sum.at[i] = sum_across_lanes<Lanes, 32>(sum.at[i]);
  if (threadIdx.x % 32 < Lanes && column < P::width) atomic_add(bias + column, sum);
}

/// A block sums P::lanes vectors down the whole batch, and so needs no atomics.
template <class P, class Prologue>
SPARSESMITH_DEVICE void sum_bias_in_order(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector;
  const int column = static_cast<int>(blockIdx.x * P::lanes + threadIdx.x % P::lanes) * V;
  Floats<V> sum{};
  if (column < P::width) {
    Prologue::template down_column<V>(args, column, [&](auto in_flight, auto read_row) {
      constexpr int together = decltype(in_flight)::value;
#pragma unroll together
      for (int row = static_cast<int>(threadIdx.x / P::lanes); row < args.rows; row += P::threads / P::lanes)
        add(sum, read_row(row));
    });
  }
  sum = sum_down_block<P, P::lanes>(sum, shared_memory());
  if (threadIdx.x < P::lanes && column < P::width)
    write_gradient<P>(args, element_at<P>(args.grad_bias, 0, column), sum);
}

/// Each warp adds P::rows rows of 32 vectors to the bias gradient.
template <class P, class Prologue>
SPARSESMITH_DEVICE void sum_bias_piece(const ArgsOf<P>& args, unsigned piece) {
  constexpr int V = P::widest_vector, slices = groups_of(P::width, 32 * V);
  const int column = static_cast<int>(piece % slices * 32 + threadIdx.x % 32) * V;
  const int first = static_cast<int>(piece / slices * (P::threads / 32) + threadIdx.x / 32) * P::rows;
  const int last = smaller(first + P::rows, args.rows);
  if (column >= P::width || first >= last) return;
  Floats<V> sum{};
#pragma unroll 4
  for (int row = first; row < last; ++row) add(sum, Prologue::template read<V>(args, row, column));
  atomic_add(elements<float>(args.grad_bias) + column, sum);
}

template <class P, class Prologue>
SPARSESMITH_DEVICE void sum_bias(const ArgsOf<P>& args) {
  sum_bias_piece<P, Prologue>(args, blockIdx.x);
}

/// A gradient may give each row a tag, which a sort stores above the row's number, so that reading the row
/// later takes one trip to memory. One `irregular_row` in a batch makes the whole batch be read without tags.
enum RowTag : unsigned { plain_row = 0, swapped_row = 1U << 30, irregular_row = 1U << 31 };

/// The base of a gradient whose `read` has no branches and whose inputs cannot be bad.
template <class Prologue, int InFlight>
struct SimplePrologue {
  static SPARSESMITH_DEVICE void check(const LayerArgs&, int) {}
  static SPARSESMITH_DEVICE unsigned tag(const LayerArgs&, int) { return plain_row; }

  /// The first column of the slice that takes this turn in a grid.
  template <int Columns>
  static SPARSESMITH_DEVICE int first_column(unsigned slice) {
    return static_cast<int>(slice) * Columns;
  }

  /// The whole warp calls it, for columns before `end_column`. Calls `use(is_quick, read)`, and
  /// `read(tagged_row, column, wanted)` has as few branches as the warp's columns allow. It gives zeros
  /// unless `wanted`.
  template <int V, class Use>
  static SPARSESMITH_DEVICE void across_rows(const LayerArgs& args, bool /*regular*/, int /*end_column*/,
                                             Use use) {
    use(Constant<true>{}, [&](unsigned row, int column, bool wanted) {
      return Prologue::template read<V>(args, static_cast<int>(row), column, wanted);
    });
  }

  /// Calls `use(rows_in_flight, read_row)`. `read_row(row)` has no branches, so its loads can overlap.
  template <int V, class Use>
  static SPARSESMITH_DEVICE void down_column(const LayerArgs& args, int column, Use use) {
    use(Constant<InFlight>{}, [&](int row) { return Prologue::template read<V>(args, row, column); });
  }

  /// As `down_column`, but `read_rows(first)` gives `joint_rows` neighbouring rows, which share their loads.
  static constexpr int joint_rows = 1;
  template <int V, class Use>
  static SPARSESMITH_DEVICE void down_column_jointly(const LayerArgs& args, int column, Use use) {
    use(Constant<InFlight>{},
        [&](int row) { return Pack<Floats<V>, 1>{{Prologue::template read<V, false>(args, row, column)}}; });
  }
};

/// The gradient of the sums, as `store_gradient` left it.
template <class P>
struct StoredPrologue : SimplePrologue<StoredPrologue<P>, 8> {
  static SPARSESMITH_DEVICE float* address(const LayerArgs& args, int row, int column) {
    return elements<float>(args.staged) + static_cast<long long>(row) * P::width + column;
  }

  template <int V, bool Keep = true>
  static SPARSESMITH_DEVICE Floats<V> read(const LayerArgs& args, int row, int column, bool wanted = true) {
    return load_if<element::float32, V, Keep>(wanted, address(args, row, column));
  }
};

/// The block calls `visit(row, column)` for each vector in `Columns` columns of its P::rows rows.
template <class P, int Columns, class Visit>
SPARSESMITH_DEVICE void for_each_vector(const ArgsOf<P>& args, Visit visit) {
  constexpr int per_row = Columns / P::widest_vector;
  const int first = static_cast<int>(blockIdx.x) * P::rows;
  const int count = smaller(P::rows, args.rows - first) * per_row;
  for (int i = static_cast<int>(threadIdx.x); i < count; i += P::threads) {
    visit(first + i / per_row, i % per_row * P::widest_vector);
  }
}

template <class P, class Prologue>
SPARSESMITH_DEVICE void store_gradient(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector;
  for_each_vector<P, P::width>(args, [&](int row, int column) {
    *reinterpret_cast<Floats<V>*>(StoredPrologue<P>::address(args, row, column)) =
        Prologue::template read<V>(args, row, column);
  });
}

}  // namespace sparsesmith
