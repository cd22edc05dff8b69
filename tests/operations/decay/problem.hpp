#pragma once

#include "core/family.hpp"

namespace sparsesmith {

struct DecayProblem : ProblemBase {
  std::int64_t columns = 0;
  bool squared = false;
};

}  // namespace sparsesmith
