// The table as the gather kernels read it: the caller's own, or a packed copy.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/nnue/layer/args.h"
#include "kernels/nnue/tables/packed_table.h"

namespace sparsesmith {

/// The reciprocal of a power of two is its exponent negated.
SPARSESMITH_DEVICE float reciprocal_of_power(float power) {
  return element::from_bits((254U << 23) - element::bits_of(power));
}

template <class P>
struct Table {
  static constexpr int type = P::table_type, element_bytes = element::bytes(type);
  static constexpr bool packed = P::plane_columns > 0;
  static constexpr int l1 = P::width - P::psqt;

  static SPARSESMITH_DEVICE constexpr PackedLayout layout() {
    return {P::inputs, l1, P::psqt, type, P::plane_columns, P::packed_stripe};
  }

  template <class T>
  static SPARSESMITH_DEVICE T* packed_at(const ArgsOf<P>& args, long long offset) {
    return reinterpret_cast<T*>(elements<char>(args.staged) + offset);
  }

  /// A packed table starts with two words, which are 0 unless a row is inexact, and unless the factors of
  /// this batch might not be bytes.
  static SPARSESMITH_DEVICE unsigned& any_inexact(const ArgsOf<P>& args) {
    return *packed_at<unsigned>(args, 0);
  }
  static SPARSESMITH_DEVICE unsigned& needs_floats(const ArgsOf<P>& args) {
    return *packed_at<unsigned>(args, 4);
  }

  /// The address of a column of row 0. In a packed table it must not be a PSQT column.
  static SPARSESMITH_DEVICE char* column(const ArgsOf<P>& args, int column) {
    if constexpr (packed) return packed_at<char>(args, layout().column_start(column));
    return elements<char>(args.weight) + column * element_bytes;
  }

  static SPARSESMITH_DEVICE unsigned long long offset(const ArgsOf<P>& args, unsigned feature) {
    return static_cast<unsigned long long>(feature) * (packed ? layout().pitch() : args.weight.pitch);
  }

  static SPARSESMITH_DEVICE float psqt(const ArgsOf<P>& args, unsigned feature, int bucket) {
    if constexpr (packed)
      return load<1>(packed_at<float>(args, layout().psqt_start()) + 1LL * feature * P::psqt + bucket).at[0];
    return load_as<P::dtype, 1>(column(args, l1 + bucket) + offset(args, feature)).at[0];
  }

  template <int V>
  static SPARSESMITH_DEVICE Floats<V> bias(const ArgsOf<P>& args, int column) {
    if constexpr (!P::has_bias) return {};
    if constexpr (packed) return load<V>(packed_at<float>(args, PackedLayout::bias_start) + column);
    return load_as<P::dtype, V>(element_at<P>(args.bias, 0, column));
  }
};

/// A sum of `V` columns of table rows, in float32, or exactly where the table holds integers.
template <class P, int V, int Type = P::table_type>
struct RowSum {
  static constexpr int bytes = V * element::bytes(Type);
  Floats<V> sum{};

  /// `value` is used where P::has_values.
  SPARSESMITH_DEVICE void add(const Words<bytes>& row, float value) {
    if constexpr (P::has_values) {
      add_scaled(sum, widen<Type, V>(row), value);
    } else {
      sparsesmith::add(sum, widen<Type, V>(row));
    }
  }

  SPARSESMITH_DEVICE Floats<V> total(const ArgsOf<P>&) const { return sum; }
};

template <class P, int V>
struct RowSum<P, V, element::int16> {
  static constexpr int bytes = 2 * V;
  int steps[V] = {};

  /// The two halves of a word take one instruction each, on different pipes.
  SPARSESMITH_DEVICE void add(const Words<bytes>& row, float) {
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const int word = static_cast<int>(row.at[i / 2]);
      steps[i] = i % 2 == 0 ? add_low_half(steps[i], word) : steps[i] + (word >> 16);
    }
  }

  SPARSESMITH_DEVICE Floats<V> total(const ArgsOf<P>& args) const {
    const float step = reciprocal_of_power(args.weight_scale);
    Floats<V> sum;
#pragma unroll
    for (int i = 0; i < V; ++i) sum.at[i] = static_cast<float>(steps[i]) * step;
    return sum;
  }
};

}  // namespace sparsesmith
