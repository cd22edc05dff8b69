// Joins, adds up and rounds the table rows that a batch touches, into a packed table for the gather kernels.
#pragma once

#include "kernels/nnue/composed_transformer/marks.cuh"
#include "kernels/nnue/tables/parts.cuh"
#include "kernels/nnue/tables/table.cuh"

namespace sparsesmith {

/// The two rows whose sum is a feature's row, before rounding.
template <class P>
class SourceRow {
 public:
  SPARSESMITH_DEVICE SourceRow(const ArgsOf<P>& args, unsigned feature)
      : real_(reinterpret_cast<const float*>(row_of_feature<P, false>(args, feature))) {
    for_each_part<P>([&](auto part) {
      if constexpr (decltype(part)::virtual_rows > 0) {
        if (feature - part.first >= part.rows) return;
        virtual_ = elements<float>(args.virtual_weights[part.number]) +
                   1LL * ((feature - part.first) % part.virtual_rows) * P::width;
      }
    });
  }

  template <int V>
  SPARSESMITH_DEVICE Floats<V> read(int column) const {
    return with_virtual(real<V>(column), column);
  }

  template <int V>
  SPARSESMITH_DEVICE Floats<V> real(int column) const {
    return load<V, false>(real_ + column);
  }

  template <int V>
  SPARSESMITH_DEVICE Floats<V> with_virtual(Floats<V> sum, int column) const {
    add(sum, load_if<element::float32, V>(virtual_ != nullptr, virtual_ + column));
    return sum;
  }

 private:
  const float* real_;
  const float* virtual_ = nullptr;
};

/// For each packed row: whether the table's type could not hold it.
template <class P>
SPARSESMITH_DEVICE bool* inexact_rows(const ArgsOf<P>& args) {
  return Table<P>::template packed_at<bool>(args, Table<P>::layout().flags_start());
}

template <class P>
SPARSESMITH_DEVICE float* packed_psqt(const ArgsOf<P>& args, unsigned feature) {
  return Table<P>::template packed_at<float>(args, Table<P>::layout().psqt_start()) + 1LL * feature * P::psqt;
}

/// Clears the marks, the list of jobs and any counters of the family's, and packs the bias.
template <class P>
SPARSESMITH_DEVICE void begin_packing(const ArgsOf<P>& args) {
  const unsigned i = blockIdx.x * P::threads + threadIdx.x;
  if (i == 0) Table<P>::any_inexact(args) = Table<P>::needs_floats(args) = 0;
  if (i < 2 && args.deferred.table_count > 0) elements<unsigned>(args.deferred.job_count)[i] = 0;
  for (unsigned row = i; P::has_counters && row < P::inputs; row += gridDim.x * P::threads)
    elements<unsigned>(args.counters)[row] = 0;
  if (i < groups_of(P::inputs, 32)) touched_bits(args)[i] = 0;
  if (P::has_bias && i < P::width) {
    Table<P>::template packed_at<float>(args, PackedLayout::bias_start)[i] =
        i < Table<P>::l1 ? rounded(elements<float>(args.bias)[i], args.bias_scale) : 0;
  }
}

/// Gives whether the table's type holds the rounded weights.
template <class P, int V>
SPARSESMITH_DEVICE bool pack_vector(const ArgsOf<P>& args, char* to, Floats<V> weights) {
  if constexpr (P::table_type == element::int16) {
    Words<2 * V> words{};
    bool exact = true;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const float steps = steps_of(weights.at[i], args.weight_scale);
      const bool fits = steps >= -32768 && steps <= 32767;  // False for NaN.
      words.at[i / 2] |= (static_cast<unsigned>(static_cast<int>(fits ? steps : 0)) & 0xffffU) << i % 2 * 16;
      exact = exact && fits;
    }
    write_words<2 * V>(to, words);
    return exact;
  } else {
#pragma unroll
    for (int i = 0; i < V; ++i) weights.at[i] = rounded(weights.at[i], args.weight_scale);
    *reinterpret_cast<Floats<V>*>(to) = weights;
    return true;
  }
}

/// Factors are bytes if each clamped sum is a whole number of the weights' steps, up to 255.
template <class P>
SPARSESMITH_DEVICE void check_for_bytes(const ArgsOf<P>& args) {
  const auto is_whole = [&](float value, float most) {
    const float steps = value * args.weight_scale;
    return steps >= -most && steps <= most && steps == steps_of(value, args.weight_scale);
  };
  for (unsigned i = blockIdx.x * P::threads + threadIdx.x; i < larger(args.rows / 2, Table<P>::l1);
       i += gridDim.x * P::threads) {
    bool suits = is_whole(args.max_activation, 255);
    if (i < Table<P>::l1) suits = suits && is_whole(Table<P>::template bias<1>(args, i).at[0], 0x1p22F);
    if (i < args.rows / 2) {
      const float us = elements<float>(args.us)[i], them = elements<float>(args.them)[i];
      suits = suits && ((us == 1 && them == 0) || (us == 0 && them == 1));
    }
    if (!suits) Table<P>::needs_floats(args) = 1;
  }
}

/// A warp packs one row, if it is marked.
template <class P>
SPARSESMITH_DEVICE void pack_rows(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector, l1 = Table<P>::l1, together = 4;
  const unsigned feature = blockIdx.x * (P::threads / 32) + threadIdx.x / 32;
  if constexpr (P::table_type == element::int16) check_for_bytes<P>(args);
  if (feature >= P::inputs || !is_marked(touched_bits(args), feature)) return;
  const SourceRow<P> source(args, feature);
  const int lane = static_cast<int>(threadIdx.x % 32);
  bool exact = true;
  for (int first = lane * V; first < l1; first += together * 32 * V) {
    Floats<V> weights[together];
#pragma unroll
    for (int i = 0; i < together; ++i)
      weights[i] = source.template read<V>(smaller(first + i * 32 * V, l1 - V));
#pragma unroll
    for (int i = 0; i < together; ++i) {
      if (const int column = first + i * 32 * V; column < l1)
        exact &= pack_vector<P>(args, Table<P>::column(args, column) + Table<P>::offset(args, feature),
                                weights[i]);
    }
  }
  for (int bucket = lane; bucket < P::psqt; bucket += 32)
    packed_psqt<P>(args, feature)[bucket] =
        rounded(source.template read<1>(l1 + bucket).at[0], args.psqt_scale);
  if constexpr (P::table_type == element::int16) {
    const bool inexact = __any_sync(whole_warp, !exact);
    if (lane == 0) inexact_rows<P>(args)[feature] = inexact;
    if (lane == 0 && inexact) Table<P>::any_inexact(args) = Table<P>::needs_floats(args) = 1;
  }
}

}  // namespace sparsesmith
