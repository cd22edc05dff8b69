// The tensors of the sparse layers, as positions in Args.
#pragma once

#include "core/args.h"

namespace sparsesmith::slot {

enum : int {
  saved = saved_slot,
  indices,         // With two views, White's.
  second_indices,  // Black's.
  values,
  weight,
  bias,
  out,
  grad_out,
  grad_weight,
  grad_bias,
  us,
  them,
  psqt_indices,
  white_psqt,
  black_psqt,
  grad_white_psqt,
  grad_black_psqt,
  count,
};

static_assert(count <= max_slots);

/// The scratch region of an output gradient that was worked out apart. Families use the later regions.
constexpr int stored_gradient_region = 0;

}  // namespace sparsesmith::slot
