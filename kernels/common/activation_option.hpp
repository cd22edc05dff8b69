// The activation as an option of a problem, and in float64.
#pragma once

#include "core/option.hpp"
#include "kernels/common/exact.h"

namespace sparsesmith {

enum class Activation : std::uint8_t { none, relu, clipped_relu, squared_clipped_relu };

/// The operations share one flag for it, so they all declare it with this.
template <class Options>
Option activation_option(Activation Options::* member) {
  return Option::word("activation", member, {"none", "relu", "clipped-relu", "squared-clipped-relu"},
                      {{"identity", "none"}, {"crelu", "clipped-relu"}, {"screlu", "squared-clipped-relu"}})
      .with_help("none, relu, clipped-relu or squared-clipped-relu");
}

inline ExactActivation exact_activation(Activation activation, double top) {
  return {activation == Activation::none   ? 0
          : activation == Activation::relu ? __builtin_huge_val()
                                           : top,
          activation == Activation::squared_clipped_relu};
}

}  // namespace sparsesmith
