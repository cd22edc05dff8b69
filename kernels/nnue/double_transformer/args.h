#pragma once

#include "kernels/nnue/args.h"

namespace sparsesmith {

/// A PSQT index was not one of the PSQT columns.
constexpr unsigned psqt_fault = fault_kind<'p', 's', 'q', 't'>;

/// `out` is l0. Each tensor here has one element for each position.
struct DoubleTransformerArgs : LayerArgs {
  Tensor us, them, psqt_indices;
  Tensor white_psqt, black_psqt;
  Tensor grad_white_psqt, grad_black_psqt;
};

}  // namespace sparsesmith
