// The update of one slice of one table row by a group of P::lanes lanes, each with P::chunks vectors.
#pragma once

#include "kernels/embedding/embedding_collection/lists.cuh"
#include "kernels/embedding/embedding_collection/row_rules.h"

namespace sparsesmith {

struct alignas(8) TargetRow {
  unsigned feature, key;
};

/// One pass of a group over a slice of the columns.
template <class P>
struct Sweep {
  static constexpr int stride = P::lanes * P::vector, columns = P::chunks * stride;
  static constexpr bool has_one_slice = P::widest <= columns;
  static constexpr bool is_rowwise = static_cast<RowRule>(P::rule) == RowRule::rowwise_adagrad;

  unsigned first_column;
  /// A row-wise variance needs every slice's squares before any weight moves. Where there are several slices,
  /// a first round of sweeps only adds those up.
  bool only_measures;

  SPARSESMITH_DEVICE unsigned column(int chunk) const {
    return first_column + threadIdx.x % P::lanes * P::vector + chunk * stride;
  }

  /// The whole warp calls it. `work(sweep)` gives the widest row that the lane has met.
  template <class Work>
  static SPARSESMITH_DEVICE void for_each(Work work) {
    if constexpr (has_one_slice) {
      work(Sweep{0, false});
    } else {
#pragma unroll 1
      for (int round = is_rowwise ? 0 : 1; round < 2; ++round) {
        unsigned first = 0;
        while (__any_sync(whole_warp, work(Sweep{first, round == 0}) > first + columns)) first += columns;
      }
    }
  }
};

template <class P>
struct Sums {
  Floats<P::vector> at[P::chunks];
};

/// A row's weights and state are loaded well before its gradient is complete, so that their latency overlaps.
template <class P>
class RowUpdate {
 public:
  /// A width of 0 stands for no row.
  SPARSESMITH_DEVICE void load(const CollectionArgs& args, const Sweep<P>& sweep, const TargetRow& target,
                               unsigned width) {
    if (rule == RowRule::store || width == 0) return;
    const Feature& feature = feature_at(args, target.feature);
    const unsigned row = target.key - feature.first_row;
    if (Sweep<P>::is_rowwise && threadIdx.x % P::lanes == 0)
      row_variance_ = *variance_row(args, feature, row, rule);
#pragma unroll
    for (int c = 0; c < P::chunks; ++c) {
      const unsigned column = sweep.column(c);
      if (column >= width || sweep.only_measures) continue;
      weights_[c] =
          read_words<bytes>(weight_row(args, feature, row, P::dtype) + column * element::bytes(P::dtype));
      if constexpr (has_moments)
        moments_[c] = *reinterpret_cast<Floats<V>*>(moment_row(args, feature, row) + column);
      if constexpr (has_own_variances)
        variances_[c] = *reinterpret_cast<Floats<V>*>(variance_row(args, feature, row, rule) + column);
    }
  }

  /// The whole warp calls it, with what it gave to `load`.
  SPARSESMITH_DEVICE void apply(const CollectionArgs& args, const Sweep<P>& sweep, const StepScalars& scalars,
                                const TargetRow& target, unsigned width, const Sums<P>& gradient) {
    if constexpr (Sweep<P>::is_rowwise) measure(args, sweep, target, width, gradient);
    if (width == 0 || sweep.only_measures) return;
    const Feature& feature = feature_at(args, target.feature);
    const unsigned row = target.key - feature.first_row;
#pragma unroll
    for (int c = 0; c < P::chunks; ++c) {
      const unsigned column = sweep.column(c), offset = column * element::bytes(P::dtype);
      if (column >= width) continue;
      if constexpr (rule == RowRule::store) {
        store_streaming<P::dtype>(gradient_row(args, feature, row, P::dtype) + offset, gradient.at[c]);
        continue;
      }
      Floats<V> finite = gradient.at[c];
      if (zero_unless_finite(finite)) report(args, not_finite_fault, row, feature.rows);
      write_words<bytes>(weight_row(args, feature, row, P::dtype) + offset,
                         moved(scalars, target.key, column, c, finite));
      if constexpr (has_moments) store_streaming(moment_row(args, feature, row) + column, moments_[c]);
      if constexpr (has_own_variances)
        store_streaming(variance_row(args, feature, row, rule) + column, variances_[c]);
    }
  }

 private:
  static constexpr auto rule = static_cast<RowRule>(P::rule);
  static constexpr int V = P::vector, bytes = V * element::bytes(P::dtype);
  static constexpr bool has_moments = rule == RowRule::adam,
                        has_own_variances = has_moments || rule == RowRule::adagrad;

  /// Gives whether it has changed any element.
  static SPARSESMITH_DEVICE bool zero_unless_finite(Floats<V>& gradient) {
    // A finite total has only finite terms, and it costs one test.
    float total = 0;
#pragma unroll
    for (const float sum : gradient.at) total += sum;
    if (is_finite(total)) return false;
    bool has_changed = false;
#pragma unroll
    for (float& sum : gradient.at) {
      has_changed |= !is_finite(sum);
      sum = is_finite(sum) ? sum : 0;
    }
    return has_changed;
  }

  /// Only the group's first lane touches a row-wise variance in memory.
  SPARSESMITH_DEVICE void measure(const CollectionArgs& args, const Sweep<P>& sweep, const TargetRow& target,
                                  unsigned width, const Sums<P>& gradient) {
    if (!__any_sync(whole_warp, width != 0)) return;
    if (Sweep<P>::has_one_slice || sweep.only_measures) {
      float squares = 0;
#pragma unroll
      for (const Floats<V>& chunk : gradient.at) {
#pragma unroll
        for (const float term : chunk.at) squares += is_finite(term) ? term * term : 0;
      }
      squares = sum_across_lanes<1, P::lanes>(squares);
      if (width != 0 && threadIdx.x % P::lanes == 0) {
        const Feature& feature = feature_at(args, target.feature);
        row_variance_ += squares / static_cast<float>(width);
        *variance_row(args, feature, target.key - feature.first_row, rule) = row_variance_;
      }
    }
    row_variance_ = __shfl_sync(whole_warp, row_variance_, 0, P::lanes);
  }

  SPARSESMITH_DEVICE Words<bytes> moved(const StepScalars& scalars, unsigned key, unsigned column, int c,
                                        const Floats<V>& gradient) {
    const Floats<V> before = widen<P::dtype, V>(weights_[c]);
    Words<bytes> after{};
#pragma unroll
    for (int i = 0; i < V; ++i) {
      float moment = 0, variance = row_variance_;
      const float weight =
          moved_element<rule>(scalars, before.at[i], gradient.at[i], has_moments ? moments_[c].at[i] : moment,
                              has_own_variances ? variances_[c].at[i] : variance);
      if constexpr (P::dtype == element::float32) {
        after.at[i] = element::bits_of(weight);
      } else {
        after.at[i / 2] |= unsigned{narrow_at_random(P::dtype, weight, scalars.noise_at(key, column + i))}
                           << i % 2 * 16;
      }
    }
    return after;
  }

  Words<bytes> weights_[P::chunks]{};
  Floats<V> moments_[P::chunks]{}, variances_[P::chunks]{};
  float row_variance_ = 0;
};

}  // namespace sparsesmith
