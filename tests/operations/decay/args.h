#pragma once

#include "core/args.h"

namespace sparsesmith {

struct DecayArgs : Args {
  Tensor state;  ///< A launch both reads and writes it.
  Tensor input;
  float rate;
};

}  // namespace sparsesmith
