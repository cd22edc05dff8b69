#pragma once

#include "core/family.hpp"

namespace sparsesmith {

struct SetBitsProblem : ProblemBase {
  std::int64_t position_bytes = 0;
};

const Operation& set_bits_operation();

}  // namespace sparsesmith
