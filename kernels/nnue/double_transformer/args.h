#pragma once

#include "kernels/nnue/layer/args.h"

namespace sparsesmith {

/// A PSQT index was not one of the PSQT columns.
constexpr unsigned psqt_fault = fault_kind<'p', 's', 'q', 't'>;

/// A bucket was not one of the head's.
constexpr unsigned head_fault = fault_kind<'h', 'e', 'a', 'd'>;

/// `out` is l0, or the head's result. Apart from the head's parameters, each tensor here has one element for
/// each position.
struct DoubleTransformerArgs : LayerArgs {
  Tensor us, them, psqt_indices;
  Tensor white_psqt, black_psqt;
  Tensor grad_white_psqt, grad_black_psqt;
  Tensor head_buckets;  ///< It is null where every position takes bucket 0.
  Tensor head_weight, head_bias, grad_head_weight, grad_head_bias;
  Scratch head_partials;  ///< head.cuh explains it.

  /// Unless `l0_steps` is 0, a product x becomes floor(x * l0_steps + l0_offset). It is then multiplied by
  /// `l0_unit`. Its gradient passes straight through the floor, and so is multiplied by `l0_scale`.
  float l0_steps, l0_offset, l0_unit, l0_scale;

  /// The clamp passes the gradient of a sum from `lowest_open` to `highest_open`, both included.
  float lowest_open, highest_open;
};

}  // namespace sparsesmith
