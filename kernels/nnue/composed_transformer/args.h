#pragma once

#include "kernels/nnue/double_transformer/args.h"
#include "kernels/update/deferred_rows/args.h"

namespace sparsesmith {

/// `weight` and `grad_weight` belong to the first table.
struct ComposedTransformerArgs : DoubleTransformerArgs {
  Tensor later_weights[max_tables - 1], later_grad_weights[max_tables - 1];
  Tensor virtual_weights[max_tables], grad_virtual_weights[max_tables];
  Tensor touched_rows;  ///< It has a byte for each table row. A row with a 0 has only zeros in its gradient.
  Tensor gradient_squares;  ///< It is null, or gets each table's sum of squares, or -1 from the CPU or a
                            ///< deterministic plan.

  Scratch marks;  ///< It has a bit for each table row.

  /// It has no tables unless forward must first catch their rows up. Only a problem with `touched_rows` can.
  DeferredArgs deferred;

  float weight_scale, psqt_scale, bias_scale;  ///< Values round to multiples of 1 over these.

  SPARSESMITH_SHARED const Tensor& weight_of(int table) const {
    return table == 0 ? weight : later_weights[table - 1];
  }
  SPARSESMITH_SHARED const Tensor& grad_weight_of(int table) const {
    return table == 0 ? grad_weight : later_grad_weights[table - 1];
  }
};

}  // namespace sparsesmith
