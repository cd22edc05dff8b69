#pragma once

#include "kernels/common/exact_table_args.h"

namespace sparsesmith {

/// What a transformer makes of a pair of columns, one from each half, in float64.
struct ExactPair {
  bool joined;
  ExactActivation activation;
  double steps, offset, scale;

  /// `sums` and `gradients` are indexed by the view, and then by the half. The output has `half` columns for
  /// each side, or twice that if it is joined. `expect(column, exact)` gets them, and `grad_l0` is the
  /// position's row.
  template <class Expect>
  SPARSESMITH_SHARED void work_out(const double (&sums)[2][2], double us, double them, long long pair,
                                   long long half, const float* grad_l0, Exact (&gradients)[2][2],
                                   Expect expect) const {
    for (int side = 0; side < 2; ++side) {
      const double shares[2] = {side == 0 ? us : them, side == 0 ? them : us};
      double mixed[2];
      for (int part = 0; part < 2; ++part)
        mixed[part] = shares[0] * sums[0][part] + shares[1] * sums[1][part];
      for (int part = 0; part < 2; ++part) {
        const long long column = (joined ? 2 * side + part : side) * half + pair;
        Exact out = activation.of({mixed[part], size_of(mixed[part])});
        double slope = activation.slope(mixed[part]);
        if (!joined) {
          const double partner = activation.of({mixed[1 - part]}).value, product = out.value * partner;
          out.value = out.magnitude =
              scale * (steps == 0 ? product : static_cast<int>(product * steps + offset) / steps);
          slope *= partner * scale;
        }
        expect(column, out);
        for (int view = 0; view < 2; ++view) {
          const double term = shares[view] * grad_l0[column] * slope;
          gradients[view][part].value += term;
          gradients[view][part].magnitude += size_of(term);
        }
      }
    }
  }
};

/// A position has `half` + 1 items: one for each pair of columns, and one for PSQT.
struct ExactTransformerArgs : ExactTableArgs {
  const float *us, *them, *grad_l0, *grad_psqt[2];
  const long long* buckets;
  Expected l0, psqt[2];
  long long half;
  ExactPair pair;
};

}  // namespace sparsesmith
