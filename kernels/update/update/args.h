#pragma once

#include "core/args.h"

namespace sparsesmith {

/// A launch's batch counts pieces of this many elements. Each tensor starts a new piece.
constexpr int piece_elements = 4096;

/// The tensors travel in the kernel's arguments, which hold 4 KB, so a launch uploads nothing.
constexpr int tensors_per_launch = 26;

/// The next three structs lie in device memory. They are laid out as those of sparsesmith/update.h, which
/// describes their fields.
struct UpdateGroup {
  double lr, beta1, beta2, eps, weight_decay, pnm_momentum, without_bias_correction;
  double lookahead_alpha, lookahead_period, lookahead_phase, low, high;
};

struct UpdateProgress {
  long long step;
  float variance_sum, gradient_squares;
};

struct UpdateTotals {
  float norm, gradient_squares, kept_variance, added_variance, elements;
};

struct UpdatedTensor {
  Tensor weight, gradient, moment, other_moment, variance, slow_weight, progress;
  Tensor touched_rows;  ///< It is null, or has a byte for each `row_elements` of the gradient.
  long long count;
  int first_piece;
  int group;
  int row_elements;
  int known_place;  ///< Its position in `known_squares`, from 1, or 0.
};

struct UpdateArgs : Args {
  Tensor groups, max_grad_norm, totals, known_squares;
  Scratch piece_squares;  ///< It holds each piece's sum of squared gradients.
  Scratch nonzero_runs;   ///< It has a word for each piece, with a bit for each run of 128 gradients.
  Scratch coefficients;
  int tensor_count;
  int adds_to_totals;  ///< Whether an earlier launch has measured other tensors of the same step.
  UpdatedTensor tensors[tensors_per_launch];

  /// The position in `tensors` of the one that has this piece.
  SPARSESMITH_SHARED int owner_of(int piece) const {
    int owner = 0;
    for (int stride = 16; stride > 0; stride /= 2) {
      if (owner + stride < tensor_count && tensors[owner + stride].first_piece <= piece) owner += stride;
    }
    return owner;
  }

  /// The sum of a tensor's squared gradients, or a negative number if the caller does not know it.
  SPARSESMITH_SHARED float known_squares_of(const UpdatedTensor& tensor) const {
    return tensor.known_place == 0 ? -1 : elements<const float>(known_squares)[tensor.known_place - 1];
  }

  SPARSESMITH_SHARED int end_piece(int tensor) const {
    return tensor + 1 < tensor_count ? tensors[tensor + 1].first_piece : rows;
  }
};

static_assert(sizeof(UpdateArgs) <= 4096 && tensors_per_launch <= 32);

}  // namespace sparsesmith
