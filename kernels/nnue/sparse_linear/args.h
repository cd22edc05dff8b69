#pragma once

#include "kernels/nnue/layer/args.h"

namespace sparsesmith {

/// sparse-linear needs only what all NNUE layers have. A field added here changes no other operation's
/// kernels.
struct SparseLinearArgs : LayerArgs {};

}  // namespace sparsesmith
