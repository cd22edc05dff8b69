// The optimizers of table rows, in the terms of rules.h, for the host and the GPU.
#pragma once

#include "core/elements.h"
#include "kernels/common/rules.h"
#include "kernels/embedding/embedding_collection/args.h"

namespace sparsesmith {

/// MurmurHash3's finaliser.
SPARSESMITH_SHARED unsigned scrambled(unsigned bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bU;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
  return bits ^ bits >> 16;
}

struct StepScalars {
  rule::Coefficients c;
  unsigned noise;

  /// The random bits of an element depend only on the seed, the step and the element's place.
  SPARSESMITH_SHARED unsigned noise_at(unsigned key, unsigned column) const {
    return scrambled(scrambled(noise ^ key) + column * 0x9e3779b9U);
  }
};

/// Counts one step, and leaves its scalars in the workspace.
SPARSESMITH_SHARED void begin_step(const CollectionArgs& args, RowRule kind) {
  const RowSettings& settings = *elements<const RowSettings>(args.settings);
  const long long step = ++*elements<long long>(args.step), seed = *elements<const long long>(args.seed);
  const bool is_adam = kind == RowRule::adam;
  const auto correction = [&](double beta) {
    return is_adam ? static_cast<float>(1 - whole_power(beta, step)) : 1.0F;
  };
  rule::Coefficients c{};
  c.decay = static_cast<float>(kind == RowRule::sgd ? settings.weight_decay
                                                    : 1 - settings.lr * settings.weight_decay);
  c.moment_keep = is_adam ? static_cast<float>(settings.beta1) : 0;
  c.moment_gain = is_adam ? static_cast<float>(1 - settings.beta1) : 1;
  c.variance_keep = is_adam ? static_cast<float>(settings.beta2) : 1;
  // A row-wise variance has already taken the row's squares when the elements move.
  c.variance_gain = is_adam ? static_cast<float>(1 - settings.beta2) : kind == RowRule::adagrad ? 1.0F : 0.0F;
  c.step = -static_cast<float>(settings.lr) / correction(settings.beta1);
  c.root_scale = 1 / square_root(correction(settings.beta2));
  c.eps = static_cast<float>(settings.eps);
  const unsigned of_seed =
      scrambled(static_cast<unsigned>(seed) + scrambled(static_cast<unsigned>(seed >> 32)));
  *elements<StepScalars>(args.step_scalars) = {c, scrambled(of_seed + static_cast<unsigned>(step))};
}

SPARSESMITH_SHARED bool is_finite(float number) {
  return (element::bits_of(number) & 0x7f800000U) != 0x7f800000U;
}

/// A rule that keeps no moment is given 0 for it.
template <RowRule Kind>
SPARSESMITH_SHARED float moved_element(const StepScalars& scalars, float weight, float gradient,
                                       float& moment, float& variance) {
  return rule::moved<Kind == RowRule::sgd ? rule::sgd : rule::adamw>(scalars.c, weight, gradient, moment, 0,
                                                                     variance);
}

/// Gives one of the two 16-bit numbers around `value`, with odds that make their mean equal to it.
SPARSESMITH_SHARED unsigned short narrow_at_random(int type, float value, unsigned noise) {
  const unsigned short nearest = element::narrow(type, value);
  const auto size = [](float number) { return element::from_bits(element::bits_of(number) & 0x7fffffffU); };
  const float near = size(element::widen(type, nearest)), miss = size(value) - near;
  const auto other = static_cast<unsigned short>(miss > 0 ? nearest + 1 : nearest - 1);
  const float gap = size(size(element::widen(type, other)) - near);
  // An infinite value keeps its infinity, and so does one that has overflowed.
  return is_finite(near) && static_cast<float>(noise >> 8) * 0x1p-24F * gap < size(miss) ? other : nearest;
}

}  // namespace sparsesmith
